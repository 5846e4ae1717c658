"""Hundreds or thousands of labels, against short PyTorch loops that multiply the whole batch at once."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from with_labels import OURS, PLAIN_LOOP, Contest, assert_same, scores_of, with_gradients

from semiparse import LinearChain

sys.path.append(str(Path(__file__).parents[1]))
from tests.manual import documented_class

Scores = dict[str, Tensor]


def times_matrix(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """x ↦ log(exp(x) @ exp(matrix)), with each shifted by its maximum."""
    peaks = matrix.detach().amax(0)
    weights = (matrix - peaks).exp()

    def product(x: Tensor) -> Tensor:
        peak = x.detach().amax(-1, keepdim=True)
        return ((x - peak).exp() @ weights).log() + peak + peaks

    return product


def hmm_loop(scores: Scores) -> Tensor:
    step, (prefix, *others) = times_matrix(scores["transition"]), scores["emission"].unbind(1)
    for emission in others:
        prefix = step(prefix) + emission
    return prefix.logsumexp(1)


def low_rank_loop(scores: Scores) -> Tensor:
    """Lists by width, of (B, starts, ranks)."""
    (_, words, preterminals), to_parent = scores["terminal"].shape, times_matrix(scores["parent"].T)
    sides = [scores[name].split([len(scores["root"]), preterminals]) for name in ("left", "right")]
    to_left, to_right = (times_matrix(of_phrases) for of_phrases, _ in sides)
    left, right = ([None, times_matrix(of_words)(scores["terminal"])] for _, of_words in sides)
    for width in range(2, words + 1):
        starts = words - width + 1
        splits = [left[k][:, :starts] + right[width - k][:, k : k + starts] for k in range(1, width)]
        phrase = to_parent(torch.stack(splits).logsumexp(0))
        if width < words:
            left.append(to_left(phrase))
            right.append(to_right(phrase))
    return (phrase[:, 0] + scores["root"]).logsumexp(1)


def bilexical_loop(scores: Scores) -> Tensor:
    """Lists by width, of (B, starts, heads, symbols). It multiplies weights in float64, and takes no logs."""
    weights, words = {name: part.double().exp() for name, part in scores.items()}, scores["word"].shape[1]
    headed, hooked = [None, torch.eye(words)[:, :, None] * weights["word"][:, None]], [None]
    for width in range(2, words + 1):
        starts, total = words - width + 1, 0
        hooked.append(torch.einsum("bidc,bhd->bihc", headed[-1], weights["link"]))
        for name, first, second in [("head_left", headed, hooked), ("head_right", hooked, headed)]:
            lefts = torch.stack([first[k][:, :starts] for k in range(1, width)])
            rights = torch.stack([second[width - k][:, k : k + starts] for k in range(1, width)])
            pairs = torch.einsum("kbihx,kbihy->bihxy", lefts, rights)
            total = total + torch.einsum("bihxy,bhaxy->biha", pairs, weights[name])
        headed.append(total)
    return (headed[-1][:, 0] * weights["top"]).sum((1, 2)).log()


def contest(
    structure: type, loop: Callable[[Scores], Tensor], size: str, **shapes: tuple[int, ...]
) -> Contest:
    scores = dict(zip(shapes, scores_of(*shapes.values()), strict=True))
    sums = {
        OURS: with_gradients(lambda: structure(scores).log_partition, *scores.values()),
        PLAIN_LOOP: with_gradients(lambda: loop(scores), *scores.values()),
    }
    assert_same(*(call() for call in sums.values()))
    return Contest(structure.__name__, size, sums)


def hmm(states: int) -> Contest:
    size = f"16×40, {states:,} states"
    return contest(LinearChain, hmm_loop, size, emission=(16, 40, states), transition=(states, states))


def low_rank_pcfg(symbols: int, rank: int) -> Contest:
    """A third of the symbols are nonterminals."""
    nonterminals, size = symbols // 3, f"4×20, {symbols:,} symbols, rank {rank}"
    shapes = {
        "terminal": (4, 20, symbols - nonterminals),
        "root": (nonterminals,),
        "parent": (nonterminals, rank),
    }
    shapes |= dict.fromkeys(["left", "right"], (symbols, rank))
    return contest(documented_class("LowRankPCFG"), low_rank_loop, size, **shapes)


def bilexical_cky(symbols: int) -> Contest:
    shapes = {"word": (4, 16, symbols), "top": (4, 16, symbols), "link": (4, 16, 16)}
    shapes |= dict.fromkeys(["head_left", "head_right"], (4, 16, symbols, symbols, symbols))
    return contest(documented_class("BilexicalCKY"), bilexical_loop, f"4×16, {symbols} symbols", **shapes)


def contests() -> list[Contest]:
    grammars = [low_rank_pcfg(750, 125), low_rank_pcfg(1500, 250), low_rank_pcfg(6000, 500)]
    return [*map(hmm, (256, 1000, 2048)), *grammars, bilexical_cky(16)]
