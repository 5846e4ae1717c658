"""The k best trees from any way of finding the best, by Lawler's (1972) partitions.

Once a class's best tree is taken, its other trees are sorted by the first word at which they differ from it.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.utils.arrays import IntArray, arange

Best = Callable[[Tensor], tuple[Tensor, Tensor]]  # From (B, N, N) scores to (B) best scores and (B, N) heads.


class _Class(NamedTuple):
    """A sentence's trees that have these heads before `word`, and none of the `banned` at it."""

    sentence: int
    heads: list[int]
    word: int
    banned: tuple[int, ...]


def ranked_heads(arc: Tensor, lengths: IntArray, k: int, best: Best, at_once: int) -> tuple[Tensor, Tensor]:
    """(k, B) scores, on the device, and (k, B, N) heads. `best` is given `at_once` sentences at most."""
    first_scores, first_heads = best(arc)
    scores = first_scores.masked_fill(first_scores < math.inf, -math.inf).repeat(k, 1).cpu()
    heads = torch.zeros(k, *arc.shape[:2], dtype=torch.int64)
    # For each sentence, a heap of classes by their best scores. Each has its best tree as its `heads`.
    offers = [
        [(-score, _Class(b, tree, 1, ()))] if math.isfinite(score) else []
        for b, (score, tree) in enumerate(zip(first_scores.tolist(), first_heads.tolist(), strict=True))
    ]
    for rank in range(k):
        classes = []
        for loss, taken in [heapq.heappop(heap) for heap in offers if heap]:
            b, tree = taken.sentence, taken.heads
            scores[rank, b], heads[rank, b] = -loss, torch.tensor(tree)
            for word in range(taken.word, lengths[b] + 1 if rank + 1 < k else 0):
                classes.append(_Class(b, tree, word, (*taken.banned * (word == taken.word), tree[word])))
        if not any(offers) and not classes:
            break
        for some in (classes[start : start + at_once] for start in range(0, len(classes), at_once)):
            found = (each.tolist() for each in best(_restricted(arc, some)))
            for each, score, tree in zip(some, *found, strict=True):
                if math.isfinite(score):
                    heapq.heappush(offers[each.sentence], (-score, each._replace(heads=tree)))
    return scores.cummin(dim=0).values.to(arc.device), heads  # Rounding must not put ties out of order.


def _restricted(arc: Tensor, classes: Sequence[_Class]) -> Tensor:
    sentences, heads, words, banned = zip(*classes, strict=True)
    own = arange(arc.shape[1])
    allowed = (own >= np.array(words)[:, None, None]) | (own[:, None] == np.array(heads)[:, None])
    for matrix, word, its_banned in zip(allowed, words, banned, strict=True):
        matrix[its_banned, word] = False
    return arc[list(sentences)].where(torch.from_numpy(allowed).to(arc.device), -math.inf)
