"""Brute force over dependency trees, from the definitions alone. It uses nothing of semiparse."""

import math
from functools import cache
from itertools import pairwise, product

import torch

RANKS = {"arc": 2, "left": 2, "right": 2, "sib": 3, "span": 3}


def subtrees(heads):
    """The words under each word, or None if there is a cycle."""
    below = {d: {d} for d in range(1, len(heads))}
    for d in below:
        ancestor = heads[d]
        while ancestor != 0:
            if d in below[ancestor]:
                return None
            below[ancestor].add(d)
            ancestor = heads[ancestor]
    return below


def is_tree(heads, multiroot):
    if not multiroot and heads.count(0) != 1:
        return False
    below = subtrees(heads)
    return below is not None and all(max(words) - min(words) + 1 == len(words) for words in below.values())


@cache
def all_trees(n, multiroot):
    choices = [[h for h in range(n + 1) if h != d] for d in range(1, n + 1)]
    return [heads for heads in product([-1], *choices) if is_tree(heads, multiroot)]


@cache
def parts_of(heads):
    below, words = subtrees(heads), range(1, len(heads))
    sides = [
        (h, [d for d in order if heads[d] == h])
        for h in range(len(heads))
        for order in (words[h:], words[: max(h - 1, 0)][::-1])
    ]
    return {
        "arc": [(heads[d], d) for d in words],
        "sib": [(h, s, d) for h, outward in sides for s, d in pairwise(outward)],
        "span": [(min(below[h]), max(below[h]), h) for h in words],
        "left": [(h, min(below[h])) for h in words],
        "right": [(h, max(below[h])) for h in words],
    }


@cache
def indicators(n, multiroot, name, size):
    """(trees, N, ...) bool."""
    trees = all_trees(n, multiroot)
    rows = [(t, *entry) for t, heads in enumerate(trees) for entry in parts_of(heads)[name]]
    dense = torch.zeros(len(trees), *[size] * RANKS[name], dtype=torch.bool)
    dense[tuple(torch.tensor(rows, dtype=torch.int64).view(-1, 1 + RANKS[name]).T)] = True
    return dense


class Sentence:
    """Every tree of one sentence, with its score and its probability."""

    def __init__(self, scores, n, multiroot):
        size = len(next(iter(scores.values())))
        self.heads = torch.tensor([heads + (-1,) * (size - n - 1) for heads in all_trees(n, multiroot)])
        self.parts = {name: indicators(n, multiroot, name, size) for name in {*scores, "arc"}}
        self.names = list(scores)
        self.scores = sum(part.where(self.parts[name], 0).flatten(1).sum(1) for name, part in scores.items())
        self.allowed = self.scores > -math.inf
        self.log_partition = self.scores.logsumexp(0)
        self.log_probs = (self.scores - self.log_partition).where(self.allowed, -math.inf)
        self.probs = self.log_probs.exp()

    def marginal(self, name):
        return torch.tensordot(self.probs, self.parts[name].to(self.probs), dims=1)

    def index(self, heads):
        ((position,),) = (self.heads == heads).all(1).nonzero().tolist()
        return position

    def costs(self, gold, cost):
        gold = self.index(gold)
        wrong = {
            name: (self.parts[name] & ~self.parts[name][gold]).flatten(1).sum(1).double()
            for name in self.names
        }
        return sum(cost.get(name, 1.0) * counts for name, counts in wrong.items())

    def agrees_with(self, heads):
        return ((self.heads == heads) | (heads == -2)).all(1)

    def surprise_at(self, other):
        return -(self.probs * other.log_probs).where(self.allowed, 0).sum()


def sentences(scores, lengths, multiroot):
    return [
        Sentence({name: part[b] for name, part in scores.items()}, n, multiroot)
        for b, n in enumerate(lengths)
    ]


def random_scores(structure, batch_size, size, dtype=torch.float64):
    return {
        name: torch.randn(batch_size, *[size] * RANKS[name], dtype=dtype) for name in structure.part_names
    }


def poisoned(scores, lengths, multiroot):
    """NaN in every entry that no tree contains."""
    size = next(iter(scores.values())).shape[1]
    used = {
        name: torch.stack([indicators(n, multiroot, name, size).any(0) for n in lengths]) for name in scores
    }
    return {name: part.where(used[name], math.nan) for name, part in scores.items()}
