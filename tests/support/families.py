"""Each kind of structure's trees, listed from the definitions. Of semiparse it uses only the types of tree.

Tests compare trees as rows of integers, whatever their type.
"""

import math
from functools import cache, cached_property
from itertools import combinations, pairwise, product

import torch

from semiparse import Scores
from semiparse.trees import LabelledTrees
from tests.support import brute_force


class Family:
    """A subclass gives `shapes` and `listed`. By default a tree is the counts of its entries."""

    lengths = (4, 1, 3, 2, 4, 3)
    root_modes = (False,)
    shareable = ()
    optional = ()
    no_tree = 0
    has_rules = True
    sampled_words = 3  # Few enough that every pair of trees is drawn.
    long_lengths = (40, 21)

    def __init__(self, structure):
        self.structure = structure

    def dist(self, scores, lengths=None, multiroot=False, backend="auto"):
        return self.structure(scores, lengths, multiroot, backend)

    @property
    def size(self):
        """N, one more than any sentence needs."""
        return max(self.lengths) + 2

    @cached_property
    def repeatable(self):
        """The parts of which a tree can use one entry twice."""
        n = max(*self.lengths, 4)  # Fewer words leave no room for some repeats.
        return [name for name, counts in self.table(n, False, n + 2)[1].items() if counts.max() > 1]

    def random_scores(self, batch_size, size):
        shapes = self.shapes(size)
        return {name: torch.randn(batch_size, *shapes[name]).double() for name in self.structure.part_names}

    def sentences(self, scores, lengths, multiroot, size):
        return [
            brute_force.Sentence(
                {name: part[b] for name, part in scores.items()}, *self.table(n, multiroot, size)
            )
            for b, n in enumerate(lengths)
        ]

    def usable(self, n, multiroot, size):
        return {name: part.any(0) for name, part in self.table(n, multiroot, size)[1].items()}

    @cache  # noqa: B019
    def table(self, n, multiroot, size):
        """Each tree's row, and how often it contains each entry of each part."""
        listed, parts = self.listed(n, multiroot), {}
        for name, shape in self.shapes(size).items():
            at = [(number, *entry) for number, tree in enumerate(listed) for entry in tree[name]]
            indices = tuple(torch.tensor(at, dtype=torch.int64).view(len(at), 1 + len(shape)).T)
            counts = torch.zeros(len(listed), *shape, dtype=torch.int8)
            parts[name] = counts.index_put_(indices, counts.new_ones(()), accumulate=True)
        return self.rows_of_parts(parts), parts

    def rows_of_parts(self, parts):
        return self.rows(parts)

    def rows(self, trees):
        flat = [trees[name][..., None].flatten(-1 - len(shape)) for name, shape in self.shapes(1).items()]
        return torch.cat(flat, dim=-1).long()

    def trees(self, rows, size):
        shapes = self.shapes(size)
        pieces = rows.split([math.prod(shape) for shape in shapes.values()], dim=-1)
        return Scores(
            {name: x.view((*x.shape[:-1], *shapes[name])) for name, x in zip(shapes, pieces, strict=True)}
        )

    def mbr_parts(self):
        return [name for name in self.structure.part_names if name not in self.shareable]


def column(is_chosen):
    """(trees, words) from (trees, words, choices)."""
    return is_chosen.argmax(2).where(is_chosen.any(2) > 0, -1)


class Dependencies(Family):
    root_modes = (False, True)
    no_tree = -1

    def __init__(self, structure, lengths=(6, 1, 4, 2, 5, 3, 3), long_lengths=(40, 21)):
        self.structure, self.lengths, self.long_lengths = structure, lengths, long_lengths

    def shapes(self, size):
        return {name: brute_force.shape_of(name, size) for name in ("arc", *self.structure.part_names)}

    def listed(self, n, multiroot):
        return [brute_force.parts_of(heads) for heads in brute_force.all_trees(n, multiroot)]

    def count(self, n, multiroot):
        return math.comb(3 * n, n) // (2 * n + 1) if multiroot else math.comb(3 * n - 2, n - 1) // n

    def rows_of_parts(self, parts):
        return column(parts["arc"].mT)

    def rows(self, trees):
        return trees

    def trees(self, rows, size):
        return rows

    def mbr_parts(self):
        return ["arc"]


class Spanning(Dependencies):
    has_rules = False

    def listed(self, n, multiroot):
        trees = brute_force.spanning_trees(n, multiroot)
        return [{"arc": [(heads[d], d) for d in range(1, n + 1)]} for heads in trees]

    def count(self, n, multiroot):
        return (n + multiroot) ** (n - 1)


class Labelled(Dependencies):
    sampled_words = 2

    def __init__(self, structure, labels, lengths):
        super().__init__(structure, lengths, long_lengths=(30, 17))
        self.labels = labels

    def shapes(self, size):
        return super().shapes(size) | {"arc": (size, size, self.labels)}

    def listed(self, n, multiroot):
        return [
            tree | {"arc": [(*arc, label) for arc, label in zip(tree["arc"], labels, strict=True)]}
            for tree in super().listed(n, multiroot)
            for labels in product(range(self.labels), repeat=n)
        ]

    def count(self, n, multiroot):
        return super().count(n, multiroot) * self.labels**n

    def rows_of_parts(self, parts):
        return torch.cat([column(parts["arc"].sum(3).mT), column(parts["arc"].sum(1))], dim=1)

    def rows(self, trees):
        return torch.cat([trees.heads, trees.labels], dim=-1)

    def trees(self, rows, size):
        return LabelledTrees(*rows.chunk(2, dim=-1))


class Tags(Family):
    shareable = ("transition", "start", "end")
    optional = ("start", "end")
    no_tree = -1
    sampled_words = 1

    def __init__(self, structure, tags):
        self.structure, self.tags = structure, tags

    def shapes(self, size):
        t = self.tags
        return {"emission": (size - 1, t), "transition": (t, t), "start": (t,), "end": (t,)}

    def listed(self, n, multiroot):
        return [
            {
                "emission": list(enumerate(y)),
                "transition": list(pairwise(y)),
                "start": [y[:1]],
                "end": [y[-1:]],
            }
            for y in product(range(self.tags), repeat=n)
        ]

    def count(self, n, multiroot):
        return self.tags**n

    def rows_of_parts(self, parts):
        return column(parts["emission"])

    def rows(self, trees):
        return trees

    def trees(self, rows, size):
        return rows


class Segments(Family):
    lengths = (5, 1, 4, 2, 3, 5)
    shareable = ("transition",)
    sampled_words = 2

    def __init__(self, structure, longest, tags):
        self.structure, self.longest, self.tags = structure, longest, tags

    def shapes(self, size):
        return {"segment": (size - 1, self.longest, self.tags), "transition": (self.tags, self.tags)}

    def listed(self, n, multiroot):
        cuts = ((0, *inner, n) for count in range(n) for inner in combinations(range(1, n), count))
        spans = ([(i, j - i - 1) for i, j in pairwise(each)] for each in cuts)
        return [
            {
                "segment": [(*s, y) for s, y in zip(some, tags, strict=True)],
                "transition": list(pairwise(tags)),
            }
            for some in spans
            if all(k < self.longest for _, k in some)
            for tags in product(range(self.tags), repeat=len(some))
        ]

    def spans(self, tree):
        return sorted((i, i + k, y) for i, k, y in tree["segment"])

    def count(self, n, multiroot):
        return self.tags * sum(self.count(i, multiroot) for i in range(n)[-self.longest :]) if n else 1


def catalan(n):
    return math.comb(2 * n, n) // (n + 1)


class Brackets(Family):
    sampled_words = 2

    def __init__(self, structure, labels):
        self.structure, self.labels = structure, labels

    def shapes(self, size):
        return {"bracket": (size - 1, size - 1, self.labels)}

    def listed(self, n, multiroot):
        def over(i, j):
            below = [a + b for k in range(i, j) for a in over(i, k) for b in over(k + 1, j)] or [[]]
            return [[(i, j, label), *rest] for label in range(self.labels) for rest in below]

        return [{"bracket": tree} for tree in over(0, n - 1)]

    def spans(self, tree):
        return sorted(tree["bracket"])

    def count(self, n, multiroot):
        return catalan(n - 1) * self.labels ** (2 * n - 1)


class Grammar(Family):
    shareable = ("binary", "root")
    optional = ("bracket",)
    sampled_words = 2
    long_lengths = (14, 9)

    def __init__(self, structure, nonterminals, preterminals, lengths=Family.lengths):
        self.structure, self.lengths = structure, lengths
        self.nonterminals, self.preterminals = nonterminals, preterminals

    def shapes(self, size):
        a, p, n = self.nonterminals, self.preterminals, size - 1
        return {"terminal": (n, p), "binary": (a, a + p, a + p), "root": (a,), "bracket": (n, n, a)}

    def listed(self, n, multiroot):
        def over(i, j):
            """Each subtree's top symbol, and its entries."""
            if i == j:
                return [(self.nonterminals + t, [("terminal", (i, t))]) for t in range(self.preterminals)]
            return [
                (a, [("bracket", (i, j, a)), ("binary", (a, b, c)), *left, *right])
                for k in range(i, j)
                for (b, left), (c, right) in product(over(i, k), over(k + 1, j))
                for a in range(self.nonterminals)
            ]

        trees = ([("root", (a,)), *entries] for a, entries in over(0, n - 1) if a < self.nonterminals)
        return [
            {name: [at for part, at in tree if part == name] for name in self.shapes(1)} for tree in trees
        ]

    def spans(self, tree):
        return sorted([*tree["bracket"], *((i, i, t) for i, t in tree["terminal"])])

    def count(self, n, multiroot):
        return (n > 1) * catalan(n - 1) * self.nonterminals ** (n - 1) * self.preterminals**n
