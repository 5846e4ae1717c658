"""`DependencyStructure`, whose trees are heads, and `labelled`, which adds labels to its arcs."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from torch import Tensor
from typing_extensions import TypeVar

from semiparse.backends.entries import TreeEntries
from semiparse.deduction.labelling import with_labels
from semiparse.deduction.language import PerWordPart
from semiparse.deduction.reading import parts_of, per_class, rules_of, spanning_spec
from semiparse.distribution.base import ClassProperty, cached, never_waits, query
from semiparse.distribution.codecs.heads import HeadsCodec, LabelledHeadsCodec
from semiparse.distribution.partial import PartialStructure
from semiparse.distribution.state import Constraint
from semiparse.parts import labelled_arc
from semiparse.trees import LabelledTrees

Heads = TypeVar("Heads", bound=Tensor | LabelledTrees, default=Tensor)


def labelled(cls: type[DependencyStructure]) -> type[DependencyStructure[LabelledTrees]]:
    """A subclass whose `arc` is (B, N, N, L), with a label on each arc. Its trees are `LabelledTrees`."""
    if not (isinstance(cls, type) and issubclass(cls, DependencyStructure)):
        raise TypeError(f"labelled takes a class of dependency structure, such as Eisner, not {cls!r}")
    if spanning_spec(cls):
        raise ValueError(
            f"{cls.__name__} cannot be labelled, as it has no rules to rewrite: give it arc.logsumexp(3) or, "
            "for the best tree, arc.amax(3), and then choose the label of each arc"
        )
    if cls._labelled is None:
        fault = (
            "has labels on its arcs already"
            if "arc" in cls.part_names
            else "has no arcs: use one that has, such as EisnerSatta"
        )
        raise ValueError(f"{cls.__name__} cannot be labelled, as it {fault}")
    return cls._labelled


@per_class
def _with_labelled_arcs(cls: Any) -> type | None:
    has_rules = rules_of(cls, False) or rules_of(cls, True)
    arc = parts_of(cls).get("arc") if has_rules else None
    if arc is None or arc.label_axes:
        return None
    # By this name, `pickle` finds the class again in another process.
    names = {
        "__module__": cls.__module__,
        "__qualname__": f"{cls.__qualname__}._labelled",
        "__doc__": cls.__doc__,
    }
    members = with_labels(cls, arc, labelled_arc) | names
    return type(cls)(f"Labelled{cls.__name__}", (cls,), members, exhaustive=cls._exhaustive)


@per_class
def _codec_of(rule_class: type) -> type[HeadsCodec]:
    arc = parts_of(rule_class).get("arc")
    return LabelledHeadsCodec if arc and arc.label_axes else HeadsCodec


class DependencyStructure(PartialStructure[Heads]):
    """A `Structure` over dependency trees. Those that rules derive are projective.

    A tree is `heads`, int64 (B, N), where `heads[b, d]` is the head of word d. It holds -1 at the
    root and in padding, and all -1 means "no tree". If arcs have labels, a tree is `LabelledTrees`.

    A subclass declared with `exhaustive=True` promises that its rules derive every projective
    tree, which spares parsing each tree that it is given.
    """

    _with_arcs: ClassVar[type | None] = None  # If the rules read no arcs: an equivalent class that does.
    _word_parts = PerWordPart("arc", word_axis=1), PerWordPart("span", word_axis=2)
    _labelled = ClassProperty[Any](_with_labelled_arcs)
    _codec_type: ClassVar[Any] = ClassProperty(_codec_of)

    @property
    @query("arcs")
    @never_waits
    @cached
    def arc_marginals(self) -> Tensor:
        """(B, N, N) the probability that h is the head of d, summed over any labels."""
        state = self._arc_level()._state
        arcs = state.policy().marginals(state.problem()).results["arc"]
        return state.result(arcs.sum(dim=3) if arcs.ndim > 3 else arcs)

    @property
    @query("trees")
    def mbr(self) -> Heads:
        """(B, N) the minimum Bayes risk tree: the allowed one with the most expected correct arcs."""
        return self._arc_level()._codec.write(self._mbr_entries(), (self._state.batch_size,))

    @cached
    def _mbr_entries(self) -> TreeEntries:
        return self._arc_level()._most_expected_entries(["arc"])

    def _restricted(self, constraints: tuple[Constraint, ...]) -> Self:
        return self._arc_level()._replace_state(constraints=(*self._state.constraints, *constraints))

    def _arc_level(self) -> Self:
        """The same distribution under rules that read arcs. Arcs that this adds are hidden, and score 0."""
        if "arc" in parts_of(self._state.rule_class):
            return self
        declared = next(base for base in type(self).__mro__ if "_with_arcs" in vars(base))
        own, inherited = (repr(rules_of(each, self.multiroot)) for each in (type(self), declared))
        if self._with_arcs is None or own != inherited:
            raise ValueError(
                f"this query needs arcs, but the rules of {type(self).__name__} read none, and no rules "
                "with arcs are known to match them: subclass EisnerSatta instead"
            )
        return self._replace_state(rule_class=self._with_arcs)
