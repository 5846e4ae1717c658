"""The calls under test, ours and the peers', on the same random scores."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch
from supar.structs import Dependency2oCRF, DependencyCRF
from torch_struct import DependencyCRF as TorchStructCRF

import semiparse
from semiparse import interop

warnings.filterwarnings("ignore", message=".*arg_constraints.*")  # torch-struct predates them.

FIRST_ORDER = [semiparse.Eisner, semiparse.HeadSplitEisner]
STRUCTURES = [
    *FIRST_ORDER,
    semiparse.Eisner2O,
    semiparse.HeadSplitEisner2O,
    semiparse.HeadedSpan,
    semiparse.EisnerSatta,
]
RANKS = {"arc": 2, "left": 2, "right": 2, "sib": 3, "span": 3}
SUPAR, SUPAR_2O, TORCH_STRUCT = "SuPar", "SuPar 2O", "torch-struct"
SUPAR_SIBLINGS = "SuPar 2O, siblings too"  # Its own `marginals` are those of arcs alone.
LTP = "LTP, in Rust"  # Optional. It has `argmax` alone.
TRACED = "ours, under torch.compile"

Call = Callable[[], Any]


class MinPlus(semiparse.semirings.Semiring):
    """A user's semiring: the cost of the cheapest tree."""

    zero, one = math.inf, 0.0

    def times(self, a, b):
        return a + b

    def sum(self, values):
        return values.amin(dim=0)


class Log(MinPlus):
    """A user's log semiring. The compiler recognises it."""

    zero = -math.inf

    def sum(self, values):
        return values.logsumexp(dim=0)


class LogByHand(Log):
    """The same, in a form that it does not recognise."""

    def sum(self, values):
        peak = values.detach().amax(dim=0).nan_to_num(neginf=0)
        return (values - peak).exp().sum(dim=0).log() + peak


@dataclass
class Batch:
    name: str
    lengths: list[int]
    device: torch.device | str = "cpu"

    @staticmethod
    def full(sentences: int, words: int, device: torch.device | str = "cpu") -> Batch:
        return Batch(f"{sentences}×{words}", [words] * sentences, device)

    @cached_property
    def scores(self) -> dict[str, torch.Tensor]:
        generator, size = torch.Generator().manual_seed(0), max(self.lengths) + 1
        return {
            name: torch.randn(len(self.lengths), *[size] * rank, generator=generator).to(self.device)
            for name, rank in RANKS.items()
        }

    def ours(self, structure: type, query: str, backend: str = "compiled") -> Call:
        scores, lengths = (
            {name: self.scores[name] for name in structure.part_names},
            torch.tensor(self.lengths, device=self.device),
        )
        if query == "margin_loss":
            gold = semiparse.Eisner(-self.scores["arc"], lengths).argmax
            return lambda: structure(scores, lengths, backend=backend).margin_loss(gold)
        return lambda: getattr(structure(scores, lengths, backend=backend), query)

    def peers(self, query: str) -> dict[str, Call]:
        """Each peer gets its own layout, made beforehand. SuPar's is [b, d, h] and [b, d, h, s]."""
        lengths = torch.tensor(self.lengths, device=self.device)
        arc, sib = self.scores["arc"].mT.contiguous(), self.scores["sib"].permute(0, 3, 1, 2).contiguous()
        potentials = interop.arcs_to_torch_struct(self.scores["arc"]).requires_grad_()

        def both_marginals() -> tuple[torch.Tensor, ...]:
            crf = Dependency2oCRF([arc, sib], lengths)
            return torch.autograd.grad(crf.log_partition.sum(), crf.scores)

        return ({SUPAR_SIBLINGS: both_marginals} if query == "marginals" else {}) | {
            SUPAR: lambda: getattr(DependencyCRF(arc, lengths), query),
            SUPAR_2O: lambda: getattr(Dependency2oCRF([arc, sib], lengths), query),
            TORCH_STRUCT: lambda: getattr(TorchStructCRF(potentials, lengths, multiroot=False), query),
        }

    def native_peers(self) -> dict[str, Call]:
        """LTP takes [b, d, h] as a flat list, made beforehand, and counts the root among the words."""
        if not find_spec("ltp_extension"):
            return {}
        from ltp_extension.algorithms import eisner

        flat, sizes = self.scores["arc"].mT.flatten().tolist(), [n + 1 for n in self.lengths]
        return {LTP: lambda: eisner(flat, sizes, True)}

    def entropy_gradients(self) -> dict[Any, Call]:
        lengths = torch.tensor(self.lengths)
        arc, transposed, potentials = (
            layout(self.scores["arc"]).contiguous().clone().requires_grad_()
            for layout in (lambda arc: arc, lambda arc: arc.mT, interop.arcs_to_torch_struct)
        )
        return {
            semiparse.Eisner: lambda: semiparse.Eisner(arc, lengths).entropy.sum().backward(),
            SUPAR: lambda: DependencyCRF(transposed, lengths).entropy.sum().backward(),
            TORCH_STRUCT: lambda: (
                TorchStructCRF(potentials, lengths, multiroot=False).entropy.sum().backward()
            ),
        }

    def attention_gradients(self) -> dict[Any, Call]:
        """Marginals, a loss on them, and its backward pass. Each call returns the gradient, in our layout."""
        lengths = torch.tensor(self.lengths)

        def contender(marginals: Callable, to_own: Callable, to_ours: Callable) -> Call:
            arc, target = (to_own(self.scores[name]).contiguous().clone() for name in ("arc", "left"))
            arc.requires_grad_()
            return lambda: to_ours(torch.autograd.grad((marginals(arc) - target).square().sum(), arc)[0])

        def ours(arc: torch.Tensor) -> torch.Tensor:
            return semiparse.Eisner(arc, lengths).marginals.arc

        return {
            semiparse.Eisner: contender(ours, lambda arc: arc, lambda arc: arc),
            TRACED: contender(torch.compile(ours, fullgraph=True), lambda arc: arc, lambda arc: arc),
            SUPAR: contender(
                lambda arc: DependencyCRF(arc, lengths).marginals, lambda arc: arc.mT, lambda arc: arc.mT
            ),
            TORCH_STRUCT: contender(
                lambda arc: TorchStructCRF(arc, lengths, multiroot=False).marginals,
                interop.arcs_to_torch_struct,
                interop.arcs_from_torch_struct,
            ),
        }

    def margin_gradients(self) -> dict[Any, Call]:
        structure, lengths = semiparse.HeadSplitEisner2O, torch.tensor(self.lengths)
        scores = {name: self.scores[name].clone().requires_grad_() for name in structure.part_names}
        gold = semiparse.Eisner(-self.scores["arc"], lengths).argmax
        theirs = [self.scores["arc"].mT, self.scores["sib"].permute(0, 3, 1, 2)]
        theirs = [part.contiguous().requires_grad_() for part in theirs]
        return {
            structure: lambda: torch.autograd.grad(
                structure(scores, lengths).margin_loss(gold).sum(), list(scores.values())
            ),
            SUPAR_2O: lambda: torch.autograd.grad(Dependency2oCRF(theirs, lengths).max.sum(), theirs),
        }

    def gradient_in(self, semiring: type) -> Call:
        lengths = torch.tensor(self.lengths)
        return lambda: semiparse.Eisner(self.scores["arc"], lengths).gradient(semiring)

    def min_plus(self, backend: str) -> Call:
        lengths = torch.tensor(self.lengths)
        return lambda: semiparse.Eisner(self.scores["arc"], lengths, backend=backend).evaluate(MinPlus)

    def check_agreement(self, backends: tuple[str, ...] = ("compiled", "torch")) -> None:
        """Wherever a peer computes what we do, on each backend, the answers must match."""
        trees, marginals = (
            {name: call() for name, call in self.peers(query).items()} for query in ("argmax", "marginals")
        )
        expected = [
            (semiparse.Eisner, trees[SUPAR], marginals[SUPAR].mT),
            (semiparse.Eisner2O, trees[SUPAR_2O], marginals[SUPAR_2O].mT),
            (
                semiparse.Eisner,
                interop.heads_from_torch_struct(trees[TORCH_STRUCT]),
                interop.arcs_from_torch_struct(marginals[TORCH_STRUCT]),
            ),
        ]
        for call in self.native_peers().values():
            assert call() == [
                heads[1 : n + 1] for heads, n in zip(trees[SUPAR].tolist(), self.lengths, strict=True)
            ]
        siblings = marginals[SUPAR_SIBLINGS][1].permute(0, 2, 3, 1)
        for backend in backends:
            torch.testing.assert_close(
                self.ours(semiparse.Eisner2O, "marginals", backend)().sib, siblings, atol=1e-3, rtol=0
            )
            for structure, heads, arcs in expected:
                torch.testing.assert_close(
                    self.ours(structure, "argmax", backend)().clamp(min=0), heads.clamp(min=0)
                )
                torch.testing.assert_close(
                    self.ours(structure, "marginals", backend)().arc, arcs, atol=1e-3, rtol=0
                )


def peer_of(structure: type, seconds: dict[Any, float]) -> float:
    """The faster first-order peer, or else SuPar's sibling model."""
    return min(seconds[SUPAR], seconds[TORCH_STRUCT]) if structure in FIRST_ORDER else seconds[SUPAR_2O]
