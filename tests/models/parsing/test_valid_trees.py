"""At most one subject and one object for each head, against a search of all labelled trees."""

import math
from collections import Counter
from functools import cache
from itertools import product

import conllu
import pytest
import torch

from semiparse_models import Parser
from semiparse_models.parsing import decoding
from semiparse_models.recipes import PROJECTIVE_SYSTEMS, SYSTEMS
from semiparse_models.recipes.loading import load_recipe
from semiparse_models.training.examples import make_examples
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.label_groups import groups_of
from tests.models.support import is_projective, is_tree, random_model, read, toy_treebank, with_heads

WORDS = ["the", "dog", "sees", "a"]
TREES = [heads for heads in ((-1, *rest) for rest in product(range(5), repeat=4)) if is_tree(heads)]
SUBJECTS, OBJECTS = load_recipe("tiny").at_most_one


@cache
def fond_of_arguments(system, lowers=False):
    """A parser whose best label for nearly every arc is `nsubj` or `obj`."""
    model, _ = random_model(f"system={system}")
    labels = model.vocabulary.labels
    with torch.no_grad():
        model.labeller.weight[-1, [labels.index("nsubj"), labels.index("obj")], -1] += 6
        model.labeller.weight[-1, len(labels), -1] = 0 if lowers else 1000
    return model


def is_valid(heads, labels):
    counts = Counter(pair for pair in zip(heads[1:], labels, strict=True) if pair[1] in ("nsubj", "obj"))
    return all(count == 1 for count in counts.values())


def analysis(tokens):
    return (-1, *(token["head"] for token in tokens)), tuple(token["deprel"] for token in tokens)


@torch.no_grad()
def best_labels(model, heads, kept=None):
    """The best valid labels for these heads, and how far they are below the best labels of all."""
    encoded = model.encoder(read(with_heads([0, 1, 1, 1])))
    arcs = torch.tensor([(0, heads[word], word) for word in range(1, 5)])
    scores = model.label_scores(encoded, arcs)[0]
    options = [
        {
            label: score
            for label, score in zip(model.vocabulary.classes, row, strict=True)
            if score > -math.inf
        }
        for row in (scores - scores.amax(1, keepdim=True)).tolist()
    ]
    for word, label in (kept or {}).items():
        options[word - 1] = {label: 0.0}
    valid = [labels for labels in product(*options) if is_valid(heads, labels)]
    totals = {labels: sum(map(dict.get, options, labels)) for labels in valid}
    return max(totals.items(), key=lambda pair: pair[1], default=(None, -math.inf))


def ranking(model, allowed=lambda heads: True, kept=None):
    """(score, heads, labels) of each projective tree that has valid labels, best first."""
    trees = [heads for heads in TREES if is_projective(heads) and allowed(heads)]
    scores = Parser(model).distribution([WORDS]).score(torch.tensor(trees)[:, None])[:, 0].tolist()
    labelled = [best_labels(model, heads, kept) for heads in trees]
    ranked = [
        (score + gain, heads, labels)
        for score, heads, (labels, gain) in zip(scores, trees, labelled, strict=True)
    ]
    return sorted((each for each in ranked if each[2]), reverse=True)


def assert_ranked(found, expected):
    assert [analysis(tree) for tree in found] == [(heads, labels) for _, heads, labels in expected]
    scores = [float(tree.metadata["score"]) for tree in found]
    assert scores == pytest.approx([score for score, *_ in expected], abs=2e-3)


@pytest.mark.parametrize("system", PROJECTIVE_SYSTEMS)
def test_the_best_trees_are_the_best_valid_ones(system):
    model = fond_of_arguments(system)
    parser, expected = Parser(model), ranking(model)
    unconstrained = parser.distribution([WORDS]).topk(30)[:, 0].tolist()
    assert [heads for _, heads, _ in expected] != list(map(tuple, unconstrained))
    longer = ["a", "small", "old", "cat", "sees", "the", "bird"]  # It pads the batch.
    assert analysis(parser.parse([longer, WORDS])[1]) == expected[0][1:]
    for k in (2, 7, 40):
        assert_ranked(parser.kbest([longer, WORDS], k)[1], expected[:k])


@pytest.mark.parametrize("system", ["span", "biaffine", "2o-span-headsplit"])
def test_kept_heads_and_labels_count_towards_the_constraints(system):
    model = fond_of_arguments(system)
    given = conllu.parse(with_heads([3, "_", "_", "_"], ["nsubj", "_", "_", "obj"]))
    (found,) = Parser(model).kbest(given, 40, keep_heads=True, confidence=True)
    roots = {analysis(tree)[0].index(0) for tree in found}  # A word that is labelled `obj` is no root.
    assert roots <= {2, 3}
    assert_ranked(
        found, ranking(model, lambda heads: heads[1] == 3 and heads.index(0) in roots, {1: "nsubj", 4: "obj"})
    )
    assert {tree[0]["misc"]["HeadProb"] for tree in found} == {"1.0000"}


def test_a_kept_arc_that_crosses_leaves_the_list_in_order():
    given = conllu.parse(with_heads(["_", 4, 0, 3, 3, "_"]))
    (found,) = Parser(fond_of_arguments("biaffine")).kbest(given, 10, keep_heads=True)
    scores = [float(tree.metadata["score"]) for tree in found]
    assert scores == sorted(scores, reverse=True)
    assert len(found) > 3
    assert all(is_valid(*analysis(tree)) and tree[1]["head"] == 4 for tree in found)


def test_a_search_that_ends_early_is_filled_from_the_first_parse(monkeypatch):
    monkeypatch.setattr(decoding, "_AUTOMATON_FACTORS", [1])
    model = fond_of_arguments("biaffine")
    assert_ranked(Parser(model).kbest([WORDS], 30)[0], ranking(model))


def test_two_subjects_in_the_input_are_kept_and_get_no_third():
    given = conllu.parse(with_heads([3, 3, 0, 3], ["nsubj", "csubj:pass", "root", "_"]))
    model = fond_of_arguments("biaffine")
    *kept, last = analysis(Parser(model).parse(given, keep_heads=True)[0])[1]
    assert kept == ["nsubj", "csubj:pass", "root"]
    assert last == best_labels(model, (-1, 3, 4, 0, 3), {1: "nsubj"})[0][3] != "nsubj"


def test_kept_labels_that_allow_no_valid_tree_are_kept():
    given = conllu.parse(with_heads(["_", 0, "_"], ["obj", "root", "obj"]))
    (parsed,) = Parser(fond_of_arguments("biaffine")).parse(given, keep_heads=True)
    assert analysis(parsed) == ((-1, 2, 0, 2), ("obj", "root", "obj"))


def test_heads_from_elsewhere_get_their_best_valid_labels():
    spanning, projective = fond_of_arguments("biaffine-mst"), fond_of_arguments("biaffine-2o")
    found = [(spanning, tree) for tree in Parser(spanning).kbest([WORDS], 64)[0]]
    found.append((projective, Parser(projective).parse([WORDS], mbr=True)[0]))
    regrets = []
    for model, tree in found:
        heads, labels = analysis(tree)
        expected, gain = best_labels(model, heads)
        assert labels == expected
        regrets.append(-gain)
    assert max(regrets) > 0


@pytest.mark.parametrize("system", SYSTEMS)
def test_lowered_trees_are_valid(system):
    parser = Parser(fond_of_arguments(system, lowers=True))
    sentences = [sentence.words for sentence in read(toy_treebank(6))]
    ranked = parser.kbest(sentences, 4)
    assert [analysis(trees[0]) for trees in ranked] == list(map(analysis, parser.parse(sentences)))
    trees = [analysis(tree) for trees in ranked for tree in trees]
    assert all(is_tree(heads) and is_valid(heads, labels) for heads, labels in trees)
    assert not all(is_projective(heads) for heads, _ in trees)


def test_a_valid_tree_is_not_parsed_again(toy_model, monkeypatch):
    monkeypatch.delattr(decoding, "AutomatonEisner")
    parser = Parser.load(toy_model)
    assert analysis(parser.parse([["a", "dog", "sees", "a", "cat", "."]])[0])[1][1::3] == ("nsubj", "obj")
    with pytest.raises(NameError):
        Parser(fond_of_arguments("biaffine")).kbest([WORDS], 30)


@pytest.mark.parametrize(
    ("label", "groups"),
    {"nsubj": 1, "csubj:pass": 1, "nsubj:outer": 0, "obj": 2, "obj:lvc": 2, "iobj": 0, "object": 0}.items(),
)
def test_the_default_groups(label, groups):
    assert groups_of(label, [SUBJECTS, OBJECTS]) == groups


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["nsubj", "root", "nsubj:outer", "obj"], [SUBJECTS, OBJECTS]),
        (["nsubj", "root", "csubj", "obj"], [OBJECTS]),
        (["nsubj", "root", "obj", "obj:lvc"], [SUBJECTS]),
        (["nsubj", "root", "dobj", "dobj"], [SUBJECTS]),
    ],
)
def test_a_group_applies_only_if_the_training_set_obeys_it(labels, expected):
    examples, _ = make_examples(read(with_heads([2, 0, 2, 2], labels)), load_recipe("tiny"))
    vocabulary = make_vocabulary(examples, [SUBJECTS, OBJECTS])
    assert vocabulary.at_most_one == expected
    # A few sentences that obey a group are no evidence against the source model's treebank.
    few, _ = make_examples(read(toy_treebank(3)), load_recipe("tiny"))
    assert make_vocabulary(few, [SUBJECTS, OBJECTS], vocabulary).at_most_one == expected
