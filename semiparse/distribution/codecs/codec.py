"""How one kind of tree passes in and out. Queries and solvers know a tree only as its part entries."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from semiparse.backends.derivability import derivable
from semiparse.backends.entries import Entries
from semiparse.backends.problem import Problem
from semiparse.backends.targets import target_of
from semiparse.distribution.state import State
from semiparse.utils.arrays import BoolArray, IntArray
from semiparse.utils.tensors import CPU


class GivenTrees(NamedTuple):
    """Trees from the user, with their sample and batch axes flattened."""

    shape: tuple[int, ...]  # (*samples, B)
    entries: Entries  # All -1 where not valid.
    valid: BoolArray  # The rules derive it.
    blank: BoolArray  # It is the marker for "no tree".


class Codec(ABC):
    """`structure` is the user's class. If it is `exhaustive`, its rules derive every well-formed tree."""

    hint = ""  # What to look for in a tree that is refused.

    def __init__(self, state: State, structure: type, exhaustive: bool) -> None:
        self.state, self.structure, self.exhaustive = state, structure, exhaustive

    def problem_for(self, trees: int) -> Problem:
        """The state's, with memory set aside to write so many trees for each sentence."""
        return self.state.problem()

    @abstractmethod
    def write(self, entries: Entries, shape: tuple[int, ...]) -> Any:
        """Trees as the user sees them, with `shape` as their leading axes."""

    @abstractmethod
    def _decode(self, trees: Any) -> GivenTrees:
        """As `read`, but any well-formed tree counts as valid."""

    def in_range(self, trees: Any) -> Any:
        """The trees, with "no tree" for each that holds a value out of range."""
        return trees

    def read(self, trees: Any) -> GivenTrees:
        given = self._decode(trees)
        valid = given.valid if self.exhaustive else self._derived(given)
        if valid.all():
            return given
        entries = {name: np.where(valid[:, None], flat, -1) for name, flat in given.entries.items()}
        return given._replace(entries=entries, valid=valid)

    def read_valid(self, trees: Any, samples: bool, blanks: bool) -> GivenTrees:
        given = self.read(trees)
        if not samples and len(given.shape) > 1:
            raise ValueError(f"there must be one gold tree for each sentence, not {given.shape[:-1]} of them")
        faulty = ~(given.valid | (given.blank & blanks))
        self.refuse(faulty, f"is not one that {self.structure.__name__} derives{self.hint}")
        return given

    def refuse(self, faulty: BoolArray, fault: str) -> None:
        if faulty.any():
            raise ValueError(f"the tree of sentence {int(faulty.argmax()) % self.state.batch_size} {fault}")

    def tensor(self, buffer: IntArray) -> Tensor:
        tensor, device = target_of(buffer).tensor(buffer), self.state.batch.device
        return tensor if device == CPU else tensor.to(device)

    def _derived(self, trees: GivenTrees) -> BoolArray:
        state = self.state
        lengths = np.tile(state.batch.lengths, math.prod(trees.shape[:-1]))
        problem = state.problem()._replace(lengths=lengths)
        return derivable(state.program, state.solver, problem, trees.entries, trees.valid)
