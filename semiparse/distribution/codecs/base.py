"""The interface of a codec, which converts one format of tree to part entries and back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.derivability import derivable
from semiparse.backends.entries import TreeEntries
from semiparse.backends.problem import Problem
from semiparse.distribution.state import Constraint, State
from semiparse.utils.arrays import BoolArray, IntArray, unravel_index
from semiparse.utils.tensors import CPU


class GivenTrees(NamedTuple):
    """Trees from the user, with their sample and batch axes flattened."""

    shape: tuple[int, ...]  # (*samples, B)
    entries: TreeEntries  # All -1 where not valid.
    valid: BoolArray  # The rules derive it.
    is_blank: BoolArray  # It is the marker for "no tree".


class PartialTrees(NamedTuple):
    shape: tuple[int, ...]  # (*samples, B)
    batches: list[tuple[Constraint, ...]]  # For each sample, what its trees rule out.


class Codec(ABC):
    """`structure` is the user's class. If it is `exhaustive`, its rules derive every well-formed tree."""

    error_hint = ""  # What to check in a tree that is rejected.

    def __init__(self, state: State, structure: type, exhaustive: bool) -> None:
        self.state, self.structure, self.exhaustive = state, structure, exhaustive

    def problem_for(self, trees: int) -> Problem:
        """The state's problem, with memory reserved for writing this many trees for each sentence."""
        return self.state.problem()

    @abstractmethod
    def write(self, entries: TreeEntries, shape: tuple[int, ...]) -> Any:
        """Trees in the user's format, with `shape` as their leading axes."""

    @abstractmethod
    def _decode(self, trees: Any) -> GivenTrees:
        """Like `read`, except that any well-formed tree counts as valid."""

    def in_range(self, trees: Any) -> Any:
        """The trees, with "no tree" for each that holds a value out of range."""
        return trees

    def read(self, trees: Any) -> GivenTrees:
        """Convert the user's trees, and mark those that the rules do not derive."""
        given = self._decode(trees)
        valid = given.valid if self.exhaustive else self._derivable(given)
        if valid.all():
            return given
        entries = {name: np.where(valid[:, None], flat, -1) for name, flat in given.entries.items()}
        return given._replace(entries=entries, valid=valid)

    def read_valid(self, trees: Any, allow_samples: bool, allow_blank: bool) -> GivenTrees:
        """Like `read`, but raises unless the rules derive every tree."""
        given = self.read(trees)
        if not allow_samples and len(given.shape) > 1:
            raise ValueError(f"there must be one gold tree for each sentence, not {given.shape[:-1]} of them")
        faulty = ~(given.valid | (given.is_blank & allow_blank))
        self.reject(faulty, f"is not one that {self.structure.__name__} derives{self.error_hint}")
        return given

    def unravel(self, trees: GivenTrees, part: str) -> tuple[IntArray, list[IntArray]]:
        """For each use of an entry of the part: the number of its tree, and its index on each axis."""
        tree, slot = np.nonzero(trees.entries[part] >= 0)
        return tree, unravel_index(trees.entries[part][tree, slot], self.state.shape(part))

    def reject(self, faulty: BoolArray, fault: str) -> None:
        if faulty.any():
            raise ValueError(f"the tree of sentence {int(faulty.argmax()) % self.state.batch_size} {fault}")

    def tensor(self, array: np.ndarray) -> Tensor:
        tensor, device = torch.from_numpy(array), self.state.batch.device
        return tensor if device == CPU else tensor.to(device)

    def _derivable(self, trees: GivenTrees) -> BoolArray:
        state = self.state
        problem = state.problem()._replace(
            sequences=state.batch.sequences.repeat(math.prod(trees.shape[:-1]))
        )
        return derivable(state.program, state.solver, problem, trees.entries, trees.valid)


class PartialCodec(Codec):
    """For a format in which a tree can be left partly open."""

    @abstractmethod
    def read_either(self, trees: Any) -> GivenTrees | PartialTrees:
        """`read_partial` if any of the trees may be partial, and otherwise `read`."""

    @abstractmethod
    def read_partial(self, trees: Any) -> PartialTrees:
        """The constraints that leave exactly the trees that agree with the given ones."""
