"""Dependency trees whose arcs may cross."""

from semiparse.deduction.reading import SpanningSpec
from semiparse.distribution.codecs.heads import NonProjectiveHeadsCodec
from semiparse.distribution.dependency import DependencyStructure
from semiparse.parts import arc


class NonProjective(DependencyStructure, exhaustive=True):
    """Every dependency tree, with crossing arcs or without: the spanning trees of the complete graph.

    It scores `arc`, and has `Eisner`'s conventions. The best tree takes n² steps, and the sums n³.
    No rules derive these trees, so it refuses `evaluate`, `gradient`, `chart` and `rules`.
    """

    _spanning_spec = SpanningSpec(
        (arc,),
        "a subtree with crossing arcs covers no span, so no chart of spans can build its trees, "
        "and their sum needs division, which a semiring lacks",
    )
    _codec_type = NonProjectiveHeadsCodec
