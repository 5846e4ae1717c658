"""Structures whose trees are dependency trees."""

from __future__ import annotations

from typing import Any, ClassVar, Self, TypeVar

from torch import Tensor

from semiparse.backends.entries import Entries
from semiparse.backends.precision import WordPart
from semiparse.deduction.labelling import with_labels
from semiparse.deduction.reading import parts_of, per_class, rules_of, without_rules
from semiparse.distribution.attributes import OfTheClass, lazy, query
from semiparse.distribution.codecs.heads import Heads, HeadsAndLabels
from semiparse.distribution.partial import WordByWord
from semiparse.distribution.state import Known
from semiparse.parts import labelled_arc

Dependency = TypeVar("Dependency", bound="DependencyStructure")


def labelled(cls: type[Dependency]) -> type[Dependency]:
    """A subclass whose `arc` is (B, N, N, L), with a label on each arc. Its trees are `LabelledTrees`."""
    if not (isinstance(cls, type) and issubclass(cls, DependencyStructure)):
        raise TypeError(f"labelled takes a class of dependency structure, such as Eisner, not {cls!r}")
    if without_rules(cls):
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
def _codec_of(rule_class: type) -> type[Heads]:
    arc = parts_of(rule_class).get("arc")
    return HeadsAndLabels if arc and arc.label_axes else Heads


class DependencyStructure(WordByWord):
    """A `Structure` over dependency trees. Those that rules derive are projective.

    A tree is `heads`, int64 (B, N), where `heads[b, d]` is the head of word d. It holds -1 at the
    root and in padding, and all -1 means "no tree". If arcs have labels, a tree is `LabelledTrees`.

    A subclass declared with `exhaustive=True` promises that its rules derive every projective
    tree, which spares parsing each tree that it is given.
    """

    _with_arcs: ClassVar[type | None] = None  # For rules without arcs: a class that derives the same trees.
    _word_parts = WordPart("arc", word_axis=1), WordPart("span", word_axis=2)
    _labelled = OfTheClass[Any](_with_labelled_arcs)
    _codec_type: ClassVar[Any] = OfTheClass(_codec_of)

    @property
    @query("arcs")
    @lazy
    def arc_marginals(self) -> Tensor:
        """(B, N, N) the probability that h is the head of d, by any label."""
        state = self._arc_level()._state
        arcs = state.policy().marginals(state.problem()).results["arc"]
        return state.result(arcs.sum(dim=3) if arcs.ndim > 3 else arcs)

    @property
    @query("trees")
    def mbr(self) -> Any:
        """The allowed tree with the most expected correct arcs."""
        return self._arc_level()._codec.write(self._mbr_entries(), (self._state.batch_size,))

    @lazy
    def _mbr_entries(self) -> Entries:
        return self._arc_level()._with_most_expected(["arc"])

    def _restricted(self, masks: tuple[Known, ...]) -> Self:
        return self._arc_level()._changed(masks=(*self._state.masks, *masks))

    def _arc_level(self) -> Self:
        """This distribution, by rules that read arcs. If need be they are hidden, and score 0."""
        if "arc" in parts_of(self._state.rule_class):
            return self
        declared = next(base for base in type(self).__mro__ if "_with_arcs" in vars(base))
        own, inherited = (repr(rules_of(each, self.multiroot)) for each in (type(self), declared))
        if self._with_arcs is None or own != inherited:
            raise ValueError(
                f"this query needs arcs, but the rules of {type(self).__name__} read none, and no rules "
                "with arcs are known to match them: subclass EisnerSatta instead"
            )
        return self._changed(rule_class=self._with_arcs)
