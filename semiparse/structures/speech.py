"""A transcript of m labels, aligned to n frames. An item [t,u'] has spelt u labels in t frames."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from semiparse.deduction import GOAL, Index, Input, Item, Part, Rule, rule
from semiparse.distribution.inputs import Backend
from semiparse.distribution.partial import TaggingStructure
from semiparse.distribution.sequences import Lengths
from semiparse.distribution.structure import MAX_BYTES, Structure
from semiparse.scores import Scores

emission = Part("emission", "t:word c:class")
joint = Part("joint", "t:word u' c:class")
blank = Input("blank", kind="class")
targets = Input("targets", "u':word", kind="class", differs_from=blank)

on_blank, on_label = Item("on_blank", "t u'"), Item("on_label", "t u'")  # By the class of the last frame.
lattice = Item("lattice", "t u'")


class CTC(TaggingStructure):
    """Connectionist temporal classification, in O(nm) (Graves and others, 2006).

    A tree is the class of each frame, int64 (B, T), with -1 in padding. Merging its repeats and dropping its
    blanks gives the targets. The loss is `-log_partition`, and forced alignment is `argmax`.

    Args:
        emission: (B, T, C) the score of each class in each frame, usually a log-probability.
        targets: (B, U) integers, none of which is the blank.
        lengths: A pair: the (B) numbers of frames, and the (B) numbers of targets.
        blank: The class that spells nothing.
    """

    def __init__(
        self,
        emission: Tensor | Mapping[str, Tensor],
        targets: Any,
        lengths: tuple[Lengths, Lengths] | None = None,
        blank: int = 0,
        backend: Backend = "auto",
        *,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        super().__init__(
            _given("emission", emission, targets, blank), lengths, False, backend, max_bytes=max_bytes
        )

    @rule
    def start(self) -> Rule:
        return Rule(on_blank[0, 0])

    @rule
    def pause(self, t: Index, u: Index) -> Rule:
        return Rule(on_blank[t + 1, u], (on_blank[t, u] + on_label[t, u]) * emission[t, blank])

    @rule
    def label(self, t: Index, u: Index) -> Rule:
        return Rule(on_label[t + 1, u + 1], (on_label[t, u + 1] + on_blank[t, u]) * emission[t, targets[u]])

    @rule
    def skip(self, t: Index, u: Index) -> Rule:
        return Rule(
            on_label[t + 1, u + 1], on_label[t, u] * emission[t, targets[u]], targets[u] != targets[u - 1]
        )

    @rule
    def goal(self, n: Index, m: Index) -> Rule:
        return Rule(GOAL, on_blank[n, m] + on_label[n, m])


class Transducer(Structure[Scores]):
    """The lattice of a recurrent neural network transducer, RNN-T, in O(nm) (Graves, 2012).

    A blank moves to the next frame, and a label to the next target. The loss is `-log_partition`.

    Args:
        joint: (B, T, U + 1, C) the log-probability of each class in frame t, after u targets.
        targets: (B, U) integers, none of which is the blank.
        lengths: A pair: the (B) numbers of frames, and the (B) numbers of targets.
        blank: The class that spells nothing.
    """

    def __init__(
        self,
        joint: Tensor | Mapping[str, Tensor],
        targets: Any,
        lengths: tuple[Lengths, Lengths] | None = None,
        blank: int = 0,
        backend: Backend = "auto",
        *,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        super().__init__(_given("joint", joint, targets, blank), lengths, False, backend, max_bytes=max_bytes)

    @rule
    def start(self) -> Rule:
        return Rule(lattice[0, 0])

    @rule
    def pause(self, t: Index, u: Index) -> Rule:
        return Rule(lattice[t + 1, u], lattice[t, u] * joint[t, u, blank])

    @rule
    def label(self, t: Index, u: Index) -> Rule:
        return Rule(lattice[t, u + 1], lattice[t, u] * joint[t, u, targets[u]])

    @rule
    def goal(self, n: Index, m: Index) -> Rule:
        return Rule(GOAL, lattice[n, m])


def _given(part: str, scores: Tensor | Mapping[str, Tensor], targets: Any, blank: int) -> dict[str, Any]:
    """A subclass with further parts takes them all in a mapping."""
    by_part = dict(scores.items()) if isinstance(scores, Mapping) else {part: scores}
    return {**by_part, "targets": targets, "blank": blank}
