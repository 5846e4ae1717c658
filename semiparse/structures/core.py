"""What a structure holds, how it picks a back end, and how trees pass in and out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semiparse.backends import compiled, pytorch
from semiparse.backends.problem import Backend, Hamming, Problem, require_bytes
from semiparse.deduction import Rule
from semiparse.deduction.reading import Rules, parts_of, rules_of
from semiparse.deduction.schedule import Program, program_of
from semiparse.entries import Entries, from_indicators, to_indicators
from semiparse.scores import Scores
from semiparse.structures import inputs

Edit = Callable[[dict[str, Tensor]], dict[str, Tensor]]


class GivenTrees(NamedTuple):
    """Trees from the user, with their sample and batch axes flattened."""

    shape: tuple[int, ...]  # (*samples, B)
    entries: Entries  # None where not valid.
    valid: NDArray[np.bool_]  # The rules derive it.
    blank: NDArray[np.bool_]  # It is the marker for "no tree".


class _PartNames:
    def __get__(self, instance: object, owner: type) -> tuple[str, ...]:
        return tuple(parts_of(owner))


class StructureCore:
    """The state behind `Structure`'s queries."""

    part_names = _PartNames()
    """The names of the parts that the class scores."""

    _exhaustive: ClassVar[bool] = False

    def __init_subclass__(cls, exhaustive: bool = False) -> None:
        super().__init_subclass__()
        cls._exhaustive = exhaustive  # Not inherited: a subclass may well rule trees out.

    def __init__(
        self,
        scores: Mapping[str, Tensor] | Tensor,
        lengths: Tensor | Sequence[int] | None = None,
        multiroot: bool = False,
        backend: Literal["auto", "compiled", "torch"] = "auto",
        *,
        max_bytes: int = 8 * 2**30,
    ) -> None:
        if backend not in ("auto", "compiled", "torch"):
            raise ValueError(f"backend must be 'auto', 'compiled' or 'torch', not {backend!r}")
        self.multiroot, self.backend, self.max_bytes = bool(multiroot), backend, max_bytes
        self._rule_owner: type = type(self)
        self._given = inputs.checked_scores(type(self).__name__, self._program.parts, scores)
        like = next(iter(self._given.values()))
        self._batch_size, self._size, self._device = len(like), like.shape[1], like.device
        self._lengths = inputs.checked_lengths(lengths, self._batch_size, self._size)
        self._longest = int(self._lengths.max(initial=1))
        # Changes wait for a query, so that they are made in its autograd mode.
        self._edits: tuple[Edit, ...] = ()
        self._hamming: Hamming | None = None
        self._cache: dict[object, Any] = {}
        if backend == "compiled" and like.device.type != "cpu":
            raise ValueError(f"backend='compiled' runs on the CPU, but the scores are on {like.device}")

    @classmethod
    def rules(cls, multiroot: bool = False) -> dict[str, Rule]:
        """The rules in force, by name."""
        return Rules(rules_of(cls, multiroot))

    @property
    def lengths(self) -> Tensor:
        """(B) the number of words in each sentence."""
        return torch.tensor(self._lengths, device=self._device)

    @property
    def scores(self) -> Scores:
        """The scores in force, after any `condition` or `loss_augmented`."""
        return self._public(self._problem(parsing=False).with_cost_added().scores)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._public(self._given)}, multiroot={self.multiroot})"

    @property
    def _program(self) -> Program:
        return program_of(self._rule_owner, self.multiroot)

    @property
    def _engine(self) -> Backend:
        return cast(Backend, compiled if self.backend != "torch" and self._device.type == "cpu" else pytorch)

    def _problem(self, parsing: bool = True) -> Problem:
        """If it is for `parsing`, charts that cannot fit are refused before any score is copied."""
        program, dtype = self._program, inputs.working_dtype(self._given)
        if parsing:
            entries = self._engine.chart_entries(program, self._longest, self._batch_size)
            require_bytes(entries * dtype.itemsize, self.max_bytes, self._lengths)
        given = ((name, self._given[name]) for name in program.parts)
        scores = {name: part if part.dtype == dtype else part.to(dtype) for name, part in given}
        for edit in self._edits:
            scores = edit(scores)
        return Problem(program, scores, self._lengths, self.max_bytes, self._hamming)

    def _changed(self, **attributes: Any) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self) | attributes, _cache={})
        return twin

    def _public(self, by_part: Mapping[str, Any]) -> Scores:
        """Without the parts that a query added for its own use."""
        return Scores({name: by_part[name] for name in self.part_names})

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    def _indicators(self, entries: Entries, shape: tuple[int, ...]) -> Scores:
        dense = to_indicators(
            {name: entries[name] for name in self.part_names}, self._problem(parsing=False).scores
        )
        return Scores({name: part.view(*shape, *part.shape[1:]) for name, part in dense.items()})

    def _write_trees(self, entries: Entries, shape: tuple[int, ...]) -> Any:
        return self._indicators(entries, shape)

    def _read_trees(self, trees: Any) -> GivenTrees:
        parts, entries, shapes = self._program.parts, {}, set()
        for name, tensor in inputs.by_part(f"a tree of {type(self).__name__}", parts, trees).items():
            wanted = tuple(self._given[name].shape)
            if tensor.shape[-len(wanted) :] != wanted:
                raise ValueError(
                    f"the tree's part {name!r} has shape {tuple(tensor.shape)}, but must end in {wanted}"
                )
            if ((tensor < 0) | (tensor != tensor.long())).any():
                raise ValueError(f"the tree's part {name!r} must hold indicators, 0 or 1")
            shapes.add(tuple(tensor.shape[: -parts[name].rank]))
            entries[name] = from_indicators(tensor.flatten(0, -parts[name].rank - 1))
        if len(shapes) > 1:
            raise ValueError(f"the tree's parts differ in their leading axes: {sorted(shapes)}")
        blank = np.all([(flat < 0).all(axis=1) for flat in entries.values()], axis=0)
        return self._checked(GivenTrees(shapes.pop(), entries, ~blank, blank))

    def _checked(self, trees: GivenTrees) -> GivenTrees:
        """Keep only the trees that the rules derive: with its own entries alone, a tree must use them all."""
        valid = trees.valid
        if not self._exhaustive:
            problem = self._problem()
            own = {
                name: torch.where(part > 0, 1.0, -math.inf)
                for name, part in to_indicators(trees.entries, problem.scores).items()
            }
            alone = replace(
                problem.with_scores(own), lengths=np.tile(self._lengths, math.prod(trees.shape[:-1]))
            )
            used = self._engine.best_scores(alone, 1)[0].numpy(force=True)
            valid = valid & (used == sum((flat >= 0).sum(axis=1) for flat in trees.entries.values()))
        if valid.all():
            return trees
        entries = {name: np.where(valid[:, None], flat, -1) for name, flat in trees.entries.items()}
        return trees._replace(entries=entries, valid=valid)

    def _read_valid_trees(self, trees: Any, samples: bool, blanks: bool) -> GivenTrees:
        given = self._read_trees(trees)
        if not samples and len(given.shape) > 1:
            raise ValueError(f"there must be one gold tree for each sentence, not {given.shape[:-1]} of them")
        self._refuse(
            ~(given.valid | (given.blank & blanks)),
            f"is not one that {type(self).__name__} derives{self._tree_hint}",
        )
        return given

    _tree_hint = ""

    def _refuse(self, faulty: NDArray[np.bool_], fault: str) -> None:
        if faulty.any():
            raise ValueError(f"the tree of sentence {int(faulty.argmax()) % self._batch_size} {fault}")
