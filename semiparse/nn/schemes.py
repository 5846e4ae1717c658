"""Tagging schemes: which sequences of labels such as B-PER and I-PER spell out entities."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from semiparse.backends.problem import ByPart
from semiparse.nn.arguments import check_choice
from semiparse.trees import UNKNOWN

# An entity begins with B and goes on with I. These add a prefix for its last word, and one for an only word.
_LAST_AND_ONLY = {"BIO": (), "BIOES": ("E", "S"), "BILOU": ("L", "U")}


class Scheme(NamedTuple):
    name: str
    labels: tuple[str, ...]
    # By part of `LinearChain`. They are not buffers, which `from_pretrained` would leave uninitialised.
    allowed: ByPart

    @staticmethod
    def of(name: str, labels: Iterable[str] | Mapping[int, str]) -> Scheme:
        check_choice("scheme", name, _LAST_AND_ONLY)
        labels = _in_order(labels)
        _check_labels(name, labels)
        prefix, entity = np.array([[label[0], label[2:]] for label in labels]).T
        is_open, continues = np.isin(prefix, ["B", "I"]), np.isin(prefix, ["I", "E", "L"])
        may_stop = ~is_open | (name == "BIO")
        extends = is_open[:, None] & (entity[:, None] == entity)
        transition = np.where(continues, extends, may_stop[:, None])
        allowed = {"start": ~continues, "transition": transition, "end": may_stop}
        return Scheme(name, labels, {part: torch.from_numpy(each) for part, each in allowed.items()})

    def on(self, device: torch.device) -> Scheme:
        return _on_device(self.name, self.labels, device)

    def restrict(self, scores: ByPart) -> ByPart:
        """The scores, with -inf for what the scheme forbids."""
        return {name: x.where(self.allowed[name].to(x.device), -math.inf) for name, x in scores.items()}

    def check(self, row: int, tags: Mapping[int, int]) -> None:
        """Raise at the first position after which no valid sequence agrees with a row's tags."""
        allowed, last = {name: each.numpy() for name, each in self.allowed.items()}, max(tags)
        possible, fault = allowed["start"], "begin a sequence"
        for position, tag in tags.items():
            label = "UNKNOWN" if tag == UNKNOWN else repr(self.labels[tag])
            here = possible & ((np.arange(len(self.labels)) == tag) | (tag == UNKNOWN))
            if position == last and here.any():
                here, fault = here & allowed["end"], "end a sequence"
            if not here.any():
                raise ValueError(
                    f"tags break the {self.name} scheme in row {row} at position {position}: "
                    f"{label} cannot {fault}"
                )
            possible = allowed["transition"][here].any(axis=0)
            fault = "follow the tags before it" if tag == UNKNOWN else f"follow {label}"


@cache
def _on_device(name: str, labels: tuple[str, ...], device: torch.device) -> Scheme:
    """Copied once and kept for good, as a CUDA graph may read it."""
    with torch.inference_mode(False):
        scheme = Scheme.of(name, labels)
        return scheme._replace(allowed={part: each.to(device) for part, each in scheme.allowed.items()})


def _in_order(labels: Any) -> tuple[str, ...]:
    """A set is refused, as its order would differ in the process that loads a checkpoint."""
    if isinstance(labels, Mapping):
        by_id = {str(key): label for key, label in labels.items()}  # JSON has strings for keys.
        labels = [by_id.get(str(number)) for number in range(len(labels))]
    is_ordered = isinstance(labels, Iterable) and not isinstance(labels, str | set | frozenset)
    ordered = tuple(labels) if is_ordered else ()
    if not ordered or not all(isinstance(label, str) for label in ordered):
        raise ValueError(
            "labels must be a list of the tags' names, such as ['O', 'B-PER', 'I-PER'], or a mapping from "
            "the numbers 0, 1, ... to those names, such as `config.id2label`"
        )
    return tuple(map(str, ordered))


def _check_labels(scheme: str, labels: tuple[str, ...]) -> None:
    last, counts = _LAST_AND_ONLY[scheme][:1], Counter(labels)
    prefixes = "B", "I", *_LAST_AND_ONLY[scheme]
    for label, count in counts.items():
        if count > 1:
            raise ValueError(f"labels has {label!r} {count} times")
        if label != "O" and label.partition("-")[0] not in prefixes:
            raise ValueError(
                f"labels has {label!r}, but in the scheme {scheme} a label is 'O' or begins with one of "
                f"{', '.join(f'{each}-' for each in prefixes)}. The schemes are {', '.join(_LAST_AND_ONLY)}"
            )
    for label in (each for each in labels if each[0] in ("B", "I", *last)):
        for prefix in ("B", *last):
            if (needed := prefix + label[1:]) not in counts:
                raise ValueError(
                    f"labels has {label!r} but not {needed!r}, so the scheme {scheme} could never use it"
                )
