"""Confidence, k-best lists, MBR and kept heads, through `Parser` and the command."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import product

import conllu
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from semiparse import HeadSplitEisner2O
from semiparse_models import InputError, Parser
from semiparse_models.recipes import SYSTEMS
from semiparse_models.storage.folder import DEFAULT_MODEL
from semiparse_models.storage.serialization import load_segmenter
from semiparse_models.treebank.trees import read_tree
from tests.models.support import (
    CASES,
    CLEAN,
    is_projective,
    is_tree,
    random_model,
    read,
    seeded,
    toy_treebank,
    trees,
    with_heads,
    words_of,
)
from tests.released.artefacts import STORED

WORDS = ["the", "dog", "sees", "a"]
TREES = [heads for heads in ([-1, *rest] for rest in product(range(5), repeat=4)) if is_tree(heads)]


def heads_of(tokens):
    return [-1, *(token["head"] for token in tokens)]


def never_lowering(system):
    model, _ = random_model(f"system={system}", "at_most_one=[]")
    with torch.no_grad():
        model.labeller.weight[-1, len(model.vocabulary.labels), -1] = 1000
    return Parser(model)


def enumerated(parser, system):
    """The probability of each of the system's trees over `WORDS`, from the scores of all of them."""
    allowed = [heads for heads in TREES if system == "biaffine-mst" or is_projective(heads)]
    scores = parser.distribution([WORDS]).score(torch.tensor(allowed)[:, None])[:, 0]
    return dict(zip(map(tuple, allowed), scores.softmax(0).tolist(), strict=True))


def marginal(probabilities, word, head):
    return sum(probability for heads, probability in probabilities.items() if heads[word] == head)


@pytest.fixture(scope="module", params=["span", "2o-span-headsplit", "biaffine-mst"])
def untrained(request):
    """A parser that lowers arcs, or makes them cross, at random."""
    return Parser(random_model(f"system={request.param}")[0])


@pytest.mark.parametrize("system", SYSTEMS)
def test_confidence_kbest_and_mbr_equal_brute_force(system):
    parser = never_lowering(system)
    probabilities = enumerated(parser, system)
    (ranked,) = parser.kbest([WORDS], 70, confidence=True)
    assert [tuple(heads_of(tree)) for tree in ranked] == sorted(probabilities, key=probabilities.get)[::-1]
    for tree in ranked:
        assert float(tree.metadata["tree_prob"]) == pytest.approx(
            probabilities[tuple(heads_of(tree))], rel=2e-3
        )
        for token in tree:
            expected = marginal(probabilities, token["id"], token["head"])
            assert float(token["misc"]["HeadProb"]) == pytest.approx(expected, abs=1e-4)
            assert 0 < float(token["misc"]["LabelProb"]) <= 1
    best = max(
        probabilities, key=lambda heads: sum(marginal(probabilities, *arc) for arc in enumerate(heads))
    )
    assert heads_of(parser.parse([WORDS], mbr=True)[0]) == list(best)


@pytest.mark.parametrize("system", SYSTEMS)
def test_kept_heads_condition_the_rest(system):
    parser = never_lowering(system)
    probabilities = {heads: p for heads, p in enumerated(parser, system).items() if heads[2] == 4}
    (parsed,) = parser.parse(conllu.parse(with_heads(["_", 4, "_", "_"])), keep_heads=True, confidence=True)
    best = max(probabilities, key=probabilities.get)
    assert tuple(heads_of(parsed)) == best
    expected = probabilities[best] / sum(probabilities.values())
    assert float(parsed.metadata["tree_prob"]) == pytest.approx(expected, rel=2e-3)


@settings(seeded, max_examples=40)
@given(trees(), st.sets(st.integers(1, 9)), st.sets(st.integers(1, 9)), st.sampled_from([1, 3]))
def test_any_partial_tree_is_kept_and_completed(untrained, tree, no_head, no_label, k):
    heads = ["_" if word in no_head else head for word, head in enumerate(tree)][1:]
    labels = ["_" if word in no_label else "kept" if head else "root" for word, head in enumerate(tree)][1:]
    (ranked,) = untrained.kbest(conllu.parse(with_heads(heads, labels)), k, keep_heads=True)
    assert len({tuple(heads_of(parsed)) for parsed in ranked}) == len(ranked) > 0
    for parsed in ranked:
        assert is_tree(heads_of(parsed))
        for token, head, label in zip(parsed, heads, labels, strict=True):
            assert head in ("_", token["head"])
            assert label in ("_", token["deprel"])
            assert (token["head"] == 0) == (token["deprel"] == "root")


def test_lowered_trees_are_distinct_trees_with_plain_labels(untrained):
    sentences = [sentence.words for sentence in read(toy_treebank(10))]
    known = {label for sentence in read(toy_treebank(12)) for label in sentence.labels}
    for ranked in untrained.kbest(sentences, 5):
        assert len({tuple(heads_of(tree)) for tree in ranked}) == 5
        assert all(is_tree(heads_of(tree)) for tree in ranked)
        assert {token["deprel"] for tree in ranked for token in tree} <= known


def test_parsing_again_with_kept_heads_changes_nothing(command, toy_model, write):
    parsed = command("parse", write(toy_treebank(20, seed=2)), "--model", toy_model).out
    assert not all(is_projective(read_tree(sentence)) for sentence in read(parsed))
    assert command("parse", write(parsed), "--keep-heads").out == parsed


def test_a_lowered_arc_reports_the_marginal_of_its_lifted_form(toy_model):
    parser, words = Parser.load(toy_model), ["the", "dog", "sees", "a", "cat", "about", "a", "plan", "."]
    plan = parser.parse([words], confidence=True)[0][7]
    assert plan["head"] == 2
    lifted = parser.distribution([words]).arc_marginals[0, 3, 8].item()
    assert float(plan["misc"]["HeadProb"]) == pytest.approx(lifted, abs=1e-4)


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([2, 1, "_"], "line 1: the heads form a cycle"),
        ([0, "_", 0], "line 3: a second root"),
        (["_", 7], "line 2: head 7"),
    ],
)
def test_faults_in_kept_heads_are_named_by_line(command, write, heads, message):
    assert message in command("parse", write(with_heads(heads)), "--keep-heads", status=1).err


def test_kbest_output_is_conllu_with_ids_ranks_and_scores(command, write):
    path = write("# newdoc\n# sent_id = a\n" + with_heads([0, 1, 1]) + with_heads([0]))
    parsed = conllu.parse(command("parse", path, "--kbest", 3).out)
    assert [tree.metadata["sent_id"] for tree in parsed] == ["a-1", "a-2", "a-3", "2-1"]
    assert [tree.metadata["rank"] for tree in parsed] == ["1", "2", "3", "1"]
    assert ["newdoc" in tree.metadata for tree in parsed] == [True, False, False, False]
    scores = [float(tree.metadata["score"]) for tree in parsed[:3]]
    assert scores == sorted(scores, reverse=True)
    assert all(map(math.isfinite, scores))
    assert "cannot be combined" in command("parse", path, "--kbest", 2, "--mbr", status=1).err


def test_confidence_adds_to_misc_and_replaces_its_own_values(command, write):
    once = command("parse", CASES / "accept/comments-and-misc.conllu", "--confidence")
    assert "\tGloss=a=b|Flag|A=1|A=2|HeadProb=1.0000|LabelProb=1.0000\n" in once.out
    assert "# free text\n# tree_prob = 1\n" in once.out
    assert once.err == ""
    assert command("parse", write(once.out), "--confidence").out == once.out


def test_only_a_margin_model_that_was_not_calibrated_says_so(command, toy_model, capfd):
    assert command("parse", CLEAN, "--confidence", "--model", toy_model).err == ""
    old = STORED / "models/biaffine"
    assert "not calibrated" in command("parse", CLEAN, "--confidence", "--model", old).err
    Parser.load(old).parse([["dog"]], confidence=True)
    assert "not calibrated" in capfd.readouterr().err


def test_the_three_kinds_of_sentence_parse_alike_and_are_left_unchanged():
    parser = Parser.load()
    (tokens,) = conllu.parse((CASES / "accept/ranges-and-empty-nodes.conllu").read_text())
    original = deepcopy(list(tokens))
    from_tokens, from_words, from_text = parser.parse(
        [tokens, ["ca", "n't", "work"], "can't work"], confidence=True
    )
    assert list(tokens) == original
    assert [token["id"] for token in from_tokens] == [token["id"] for token in tokens]
    assert heads_of(words_of(from_tokens)) == heads_of(from_words) == heads_of(words_of(from_text))
    assert (from_text[0]["id"], from_text[0]["form"]) == ((1, "-", 2), "can't")
    assert read(from_words.serialize())[0].words == ["ca", "n't", "work"]
    distribution = parser.distribution([["ca", "n't", "work"], "Hi"])
    assert isinstance(distribution, HeadSplitEisner2O)
    assert distribution.argmax.tolist() == [heads_of(from_words), [-1, 0, -1, -1]]


def test_odd_input_from_python():
    parser = Parser.load()
    assert parser.parse([]) == []
    assert [token["form"] for token in parser.parse([["a b", ""]])[0]] == ["a b", ""]
    assert heads_of(parser.parse([WORDS], max_words=3)[0]) == [-1, None, None, None, None]
    with pytest.raises(InputError, match="sentence 2 has no words"):
        parser.distribution(["Hi", " "])
    with pytest.raises(TypeError, match="list of sentences"):
        parser.parse("The cat sat.")
    with pytest.raises(TypeError, match="a sentence is a list of words"):
        parser.parse([[1, 2]])


def test_an_empty_sentence_comes_back_empty_in_its_place():
    parser, sentences = Parser.load(), ["", "Dogs bark", " \n", [], conllu.TokenList([], {"newdoc": None})]
    parsed = parser.parse(sentences, confidence=True)
    assert [heads_of(tokens) for tokens in parsed] == [[-1], [-1, 2, 0], [-1], [-1], [-1]]
    assert (parsed[0].metadata, parsed[-1].metadata) == ({}, {"newdoc": None})
    assert [list(map(len, trees)) for trees in parser.kbest(sentences, 2)] == [[0], [2, 2], [0], [0], [0]]


@pytest.mark.parametrize("word", ["a\tb", "a\nb", "a\r"])
def test_a_word_that_conllu_cannot_hold_is_refused_by_position(word):
    for sentence in (
        ["one", "two", word],
        conllu.TokenList([{"form": form} for form in ("one", "two", word)]),
    ):
        with pytest.raises(InputError, match=r"sentence 2, word 3: .* has a tab or a line break"):
            Parser.load().parse(["Hi", sentence])


def test_kbest_writes_the_comments_that_the_command_does(command, write):
    text = "# newdoc id = d\n# newpar\n# sent_id = a\n# text = x = y\n# tree_prob = 0.5\n" + with_heads(
        [0, 1]
    )
    (ranked,) = Parser.load().kbest(conllu.parse(text), 2)
    assert "".join(tree.serialize() for tree in ranked) == command("parse", write(text), "--kbest", 2).out
    assert list(ranked[1].metadata) == ["sent_id", "text", "rank", "score"]


def test_eight_threads_share_a_parser():
    parser = Parser(random_model()[0], load_segmenter(DEFAULT_MODEL))

    def parse(job):  # Words that are new to the caches.
        return parser.parse([" ".join(f"(dog{job}x{number})" for number in range(12))])[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(parse, range(16)))
    finally:
        sys.setswitchinterval(interval)
    assert found == [parse(job) for job in range(16)]
