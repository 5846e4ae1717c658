"""The structures with labels, and their peers, on the same random scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch_struct
import torchcrf
from contenders import SUPAR, TORCH_STRUCT, Call
from supar.structs import ConstituencyCRF, LinearChainCRF
from torch import Tensor
from torch.testing import assert_close

from semiparse import CKY, PCFG, LinearChain, SemiMarkov, interop

OURS, PYTORCH_CRF, PLAIN_LOOP = "ours", "pytorch-crf", "a plain loop"


@dataclass
class Contest:
    """Calls by contender. Those for the sum take log Z and its gradient by every score."""

    name: str
    size: str
    sums: dict[str, Call]
    best: dict[str, Call] = field(default_factory=dict)


def scores_of(*shapes: tuple[int, ...], device: torch.device | str = "cpu") -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device).requires_grad_() for shape in shapes]


def with_gradients(log_partition: Callable[[], Tensor], *scores: Tensor) -> Call:
    return lambda: torch.autograd.grad(log_partition().sum(), scores)


def assert_same(ours: Any, theirs: Any) -> None:
    assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def linear_chain(sentences: int, words: int, tags: int) -> Contest:
    emission, transition, start, end = scores = scores_of(
        (sentences, words, tags), (tags, tags), (tags,), (tags,)
    )
    named = dict(zip(("emission", "transition", "start", "end"), scores, strict=True))
    crf, by_word = torchcrf.CRF(tags), emission.detach().transpose(0, 1).contiguous().requires_grad_()
    crf.load_state_dict({"transitions": transition, "start_transitions": start, "end_transitions": end})
    mask = torch.ones(words, sentences, dtype=torch.bool)
    bordered = torch.nn.functional.pad(
        transition.detach(), (0, 1, 0, 1)
    )  # SuPar's has the start and the end.
    bordered[-1, :-1], bordered[:-1, -1] = start.detach(), end.detach()
    bordered.requires_grad_()
    contest = Contest(
        "LinearChain",
        f"{sentences}×{words}, {tags} tags",
        sums={
            OURS: with_gradients(lambda: LinearChain(named).log_partition, *scores),
            SUPAR: with_gradients(
                lambda: LinearChainCRF(emission, bordered).log_partition, emission, bordered
            ),
            PYTORCH_CRF: with_gradients(
                lambda: crf._compute_normalizer(by_word, mask), by_word, *crf.parameters()
            ),
        },
        best={
            OURS: lambda: LinearChain(named).argmax,
            SUPAR: lambda: LinearChainCRF(emission, bordered).argmax,
            PYTORCH_CRF: torch.no_grad()(lambda: crf.decode(by_word, mask)),
        },
    )
    if tags <= 32:  # Its scan is cubic in the tags, and takes gigabytes at 100.
        edges = interop.chain_to_torch_struct(named).detach().requires_grad_()
        contest.sums[TORCH_STRUCT] = with_gradients(
            lambda: torch_struct.LinearChainCRF(edges).partition, edges
        )
        contest.best[TORCH_STRUCT] = lambda: torch_struct.LinearChainCRF(edges).argmax
    assert contest.best[OURS]().tolist() == contest.best[SUPAR]().tolist() == contest.best[PYTORCH_CRF]()
    of_emission, of_bordered = contest.sums[SUPAR]()
    assert_same(contest.sums[OURS]()[:2], (of_emission, of_bordered[:-1, :-1]))
    return contest


def semi_markov_loop(segment: Tensor, transition: Tensor, add: Callable[[Tensor], Tensor]) -> Tensor:
    """The forward algorithm, with two sums over axis 1 at each position. All sentences have one length."""
    sentences, words, lengths, tags = segment.shape
    by_length = (
        torch.nn.functional.pad(part, (0, 0, k, -k), value=-math.inf)
        for k, part in enumerate(segment.unbind(2))
    )
    entering = [segment.new_zeros(sentences, tags)]
    for j, ending_here in enumerate(torch.stack(list(by_length), dim=2).unbind(1), start=1):
        prefix = add(torch.stack(entering[: -lengths - 1 : -1], dim=1) + ending_here[:, :j])
        entering.append(add(prefix[:, :, None] + transition) if j < words else add(prefix))
    return entering[-1]


@torch.no_grad()
def semi_markov_viterbi(segment: Tensor, transition: Tensor) -> list[list[tuple[int, int, int]]]:
    """Each sentence's segments, as indices, from the last to the first."""
    pointers = []

    def add(terms: Tensor) -> Tensor:
        best, pointer = terms.max(dim=1)
        pointers.append(pointer.numpy())
        return best

    semi_markov_loop(segment, transition, add)
    segmentations = []
    for b, tag in enumerate(pointers[-1].tolist()):
        segmentations.append([])
        j = segment.shape[1]
        while j > 0:
            k = pointers[2 * j - 2].item(b, tag)
            j -= k + 1
            segmentations[-1].append((j, k, tag))
            tag = pointers[2 * j - 1].item(b, tag) if j else None
    return segmentations


def semi_markov(sentences: int, words: int, lengths: int, tags: int) -> Contest:
    segment, transition = scores = scores_of((sentences, words, lengths, tags), (tags, tags))
    named = {"segment": segment, "transition": transition}
    contest = Contest(
        "SemiMarkov",
        f"{sentences}×{words}, {lengths} lengths, {tags} tags",
        sums={
            OURS: with_gradients(lambda: SemiMarkov(named).log_partition, *scores),
            PLAIN_LOOP: with_gradients(
                lambda: semi_markov_loop(*scores, lambda terms: terms.logsumexp(1)), *scores
            ),
        },
        best={OURS: lambda: SemiMarkov(named).argmax, PLAIN_LOOP: lambda: semi_markov_viterbi(*scores)},
    )
    found = [list(map(tuple, tree.nonzero().tolist()))[::-1] for tree in contest.best[OURS]().segment]
    assert found == contest.best[PLAIN_LOOP]()
    assert_same(contest.sums[OURS](), contest.sums[PLAIN_LOOP]())
    return contest


def cky(sentences: int, words: int, labels: int) -> Contest:
    """SuPar has no labels, so they are reduced first, and it has boundaries where the others have words."""
    (bracket,) = scores_of((sentences, words, words, labels))
    plain = bracket.detach()
    by_boundary = torch.nn.functional.pad(plain, (0, 0, 1, 0, 0, 1)).requires_grad_()
    contest = Contest(
        "CKY",
        f"{sentences}×{words}, {labels} labels",
        sums={
            OURS: lambda: CKY(plain).marginals.bracket,
            SUPAR: with_gradients(
                lambda: ConstituencyCRF(by_boundary.logsumexp(3)).log_partition, by_boundary
            ),
            TORCH_STRUCT: lambda: torch_struct.TreeCRF(bracket).marginals,
        },
        best={
            OURS: lambda: CKY(plain).argmax.bracket,
            SUPAR: lambda: ConstituencyCRF(by_boundary.detach().max(dim=3).values).argmax,
            TORCH_STRUCT: lambda: torch_struct.TreeCRF(bracket).argmax,
        },
    )
    for calls in (contest.sums, contest.best):
        assert_same(calls[OURS](), calls[TORCH_STRUCT]())
    assert_same(contest.sums[OURS](), contest.sums[SUPAR]()[0][:, :-1, 1:])
    return contest


def pcfg(
    sentences: int, words: int, nonterminals: int, preterminals: int, device: torch.device | str = "cpu"
) -> Contest:
    """Each sentence has its own grammar, as torch-struct wants."""
    symbols = nonterminals + preterminals
    shapes = (words, preterminals), (nonterminals, symbols, symbols), (nonterminals,)
    scores = scores_of(*((sentences, *shape) for shape in shapes), device=device)
    contest = Contest(
        "PCFG",
        f"{sentences}×{words}, {nonterminals} nonterminals, {preterminals} preterminals",
        sums={
            OURS: with_gradients(
                lambda: PCFG(interop.grammar_from_torch_struct(scores), backend="compiled").log_partition,
                *scores,
            ),
            TORCH_STRUCT: with_gradients(lambda: torch_struct.SentCFG(scores).partition, *scores),
        },
    )
    assert_same(contest.sums[OURS](), contest.sums[TORCH_STRUCT]())
    return contest


def contests() -> list[Contest]:
    """Each has checked that its contenders agree."""
    chains = [linear_chain(32, 50, tags) for tags in (20, 100)]
    return [*chains, semi_markov(32, 50, 8, 20), cky(32, 40, 30), pcfg(4, 20, 30, 60)]
