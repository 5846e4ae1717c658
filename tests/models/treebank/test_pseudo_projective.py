"""Non-projective arcs, and the pseudo-projective transform."""

import tracemalloc
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from semiparse import UNKNOWN
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.pseudo_projective import (
    deprojectivize,
    deprojectivize_by_scores,
    projective_subset,
    projectivize,
)
from semiparse_models.treebank.trees import nonprojective_words, read_tree
from tests.models.support import (
    CASES,
    TREEBANKS,
    ancestors,
    is_projective,
    is_tree,
    needs_treebanks,
    seeded,
    trees,
)


def test_a_word_is_lowered_to_a_head_that_must_be_lowered_first():
    scores = {2: {3: 1.0}, 4: {5: 1.0}, 5: {2: 1.0}}  # Word 5 is below the head of 4 only once it has moved.
    assert deprojectivize_by_scores([-1, 0, 1, 1, 2, 3], scores) == [-1, 0, 3, 1, 5, 2]


def test_a_crossing_arc_is_lifted_and_restored():
    (sentence,) = read_treebank(CASES / "accept/crossing.conllu")
    heads = read_tree(sentence)
    lifted, marks = projectivize(heads, sentence.labels)
    assert (lifted, marks) == ([-1, 2, 3, 0, 3, 6, 3], {6: "nsubj"})
    assert deprojectivize(lifted, sentence.labels, marks) == heads


def test_the_shortest_arc_is_lifted_first():
    # 1 -> 3 goes first, which leaves word 5 under a head that now climbs straight to word 2.
    assert projectivize([-1, 2, 0, 1, 2, 3], "abcde") == ([-1, 2, 0, 2, 2, 2], {3: "a", 5: "c"})


def test_lowering_is_breadth_first_and_avoids_the_words_own_subtree():
    assert deprojectivize([-1, 2, 4, 4, 0, 4], ["x", "a", "x", "root", "b"], {5: "x"})[5] == 3
    assert deprojectivize([-1, 0, 1, 2], ["root", "a", "x"], {2: "x"}) == [-1, 0, 1, 2]


def test_a_word_is_lowered_to_the_head_in_reach_that_gains_most():
    heads = [-1, 2, 0, 2, 5, 3, 3, 6]
    out_of_reach = {1: 9.0, 7: 9.0, 0: 9.0}  # Not below its head, or below the word itself.
    assert deprojectivize_by_scores(heads, {6: {5: 1.0, 4: 2.0} | out_of_reach})[6] == 4
    assert deprojectivize_by_scores(heads, {6: out_of_reach, 2: {1: 1.0}}) == heads


@seeded
@given(trees())
def test_nonprojective_arcs_are_those_over_a_word_that_the_head_does_not_dominate(heads):
    expected = [
        word
        for word, head in enumerate(heads)
        if word and any(head not in ancestors(heads, w) for w in range(min(head, word) + 1, max(head, word)))
    ]
    assert nonprojective_words(heads) == expected


@seeded
@given(trees())
def test_lifting_gives_a_projective_tree_and_lowering_a_tree(heads):
    labels = [str(word % 3) for word in range(1, len(heads))]
    lifted, marks = projectivize(heads, labels)
    assert is_tree(lifted)
    assert is_projective(lifted)
    assert set(marks) == {word for word in range(len(heads)) if lifted[word] != heads[word]}
    assert all(lifted[word] in ancestors(heads, word) for word in marks)
    assert is_tree(deprojectivize(lifted, labels, marks))


@seeded
@given(trees(max_words=5), st.sets(st.integers(1, 5)))
def test_the_projective_subset_is_a_largest_one(tree, hidden):
    known = [UNKNOWN if word in hidden else head for word, head in enumerate(tree)]
    words = range(1, len(tree))
    choices = [[0] if known[word] == 0 else range(len(tree)) for word in words]
    candidates = [[-1, *heads] for heads in product(*choices) if heads.count(0) == 1]
    agreements = [
        {word for word in words if heads[word] == known[word]}
        for heads in candidates
        if is_tree(heads) and is_projective(heads)
    ]
    kept = {word for word, head in enumerate(projective_subset(known)) if head >= 0}
    assert kept in agreements
    assert len(kept) == max(map(len, agreements))


@needs_treebanks
def test_most_crossing_arcs_of_dutch_are_recovered():
    recovered = []
    for split in ("dev", "test"):
        for sentence in read_treebank(TREEBANKS / f"nl_alpino/{split}.conllu"):
            heads = read_tree(sentence)
            lifted, marks = projectivize(heads, sentence.labels)
            lowered = deprojectivize(lifted, sentence.labels, marks)
            recovered += [lowered[word] == heads[word] for word in nonprojective_words(heads)]
    assert len(recovered) == 209
    assert sum(recovered) >= 0.87 * 209


def test_crossing_arcs_are_found_in_memory_linear_in_the_length():
    def peak(words):
        heads = [-1, 0, *range(1, words)]
        heads[2], heads[3] = 3, 1
        heads[4] = 2
        tracemalloc.start()
        try:
            assert nonprojective_words(heads) == [4]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12_000) < 6 * peak(3_000)
