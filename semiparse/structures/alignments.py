"""Alignments of a sequence of n elements with one of m. A primed axis is in the second."""

from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.deduction.language import PerWordPart
from semiparse.distribution.structure import Structure
from semiparse.scores import Scores

match = Part("match", "i:word j':word")
delete, insert = Part("delete", "i:word", optional=True), Part("insert", "j':word", optional=True)
gap_open = Part("open", optional=True)

# The first i and the first j elements are aligned, and the last step was this.
matched, deleted, inserted = (Item(name, "i j'") for name in ("matched", "deleted", "inserted"))
path = Item("path", "i:word j':word")  # It ends by matching i with j.


class Alignment(Structure[Scores]):
    """Global alignment with affine gaps, in O(nm) (Needleman and Wunsch, 1970; Gotoh, 1982).

    Scores `match` (B, n, m) and, if they are given, `delete` (B, n) and `insert` (B, m) for an unmatched
    element, and the scalar `open` for each run of deletions and each run of insertions. Between two matches
    the deletions come first, so each set of matched pairs is derived once.
    """

    @rule
    def start(self) -> Rule:
        return Rule(matched[0, 0])

    @rule
    def pair(self, i: Index, j: Index) -> Rule:
        return Rule(matched[i + 1, j + 1], (matched[i, j] + deleted[i, j] + inserted[i, j]) * match[i, j])

    @rule
    def deletion(self, i: Index, j: Index) -> Rule:
        return Rule(deleted[i + 1, j], (matched[i, j] * gap_open + deleted[i, j]) * delete[i])

    @rule
    def insertion(self, i: Index, j: Index) -> Rule:
        return Rule(
            inserted[i, j + 1], ((matched[i, j] + deleted[i, j]) * gap_open + inserted[i, j]) * insert[j]
        )

    @rule
    def goal(self, n: Index, m: Index) -> Rule:
        return Rule(GOAL, matched[n, m] + deleted[n, m] + inserted[n, m])


class DTW(Structure[Scores]):
    """Dynamic time warping, in O(nm) (Sakoe and Chiba, 1978). Scores `match` (B, n, m).

    Soft-DTW (Cuturi and Blondel, 2017) is `-γ * DTW(-cost / γ).log_partition`.
    """

    @rule
    def start(self) -> Rule:
        return Rule(path[0, 0], match[0, 0])

    @rule
    def step(self, i: Index, j: Index) -> Rule:
        return Rule(path[i, j], (path[i - 1, j - 1] + path[i - 1, j] + path[i, j - 1]) * match[i, j])

    @rule
    def goal(self, n: Index, m: Index) -> Rule:
        return Rule(GOAL, path[n - 1, m - 1])


class MonotonicAlignment(Structure[Scores]):
    """Each of n frames takes one of m tokens, in order and skipping none, in O(nm) (Kim and others, 2020).

    Scores `match` (B, n, m). With more tokens than frames there is no tree.
    """

    _word_parts = (PerWordPart("match", word_axis=0),)

    @rule
    def start(self) -> Rule:
        return Rule(path[0, 0], match[0, 0])

    @rule
    def step(self, i: Index, j: Index) -> Rule:
        return Rule(path[i, j], (path[i - 1, j] + path[i - 1, j - 1]) * match[i, j])

    @rule
    def goal(self, n: Index, m: Index) -> Rule:
        return Rule(GOAL, path[n - 1, m - 1])
