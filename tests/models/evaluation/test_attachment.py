"""Attachment scores, scores of non-projective arcs, and the bootstrap."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from semiparse_models.evaluation.attachment import Evaluation, paired_bootstrap
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.sentence import DEPREL, DEPS, HEAD
from tests.models.support import CASES, CLEAN, TREEBANKS, conll, needs_treebanks, toy_treebank, with_heads

GOLD = [
    ("Ann", "NR", 2, "nmod:poss"),
    ("$", "PU", 0, "root"),
    ("«…»", "``", 2, "punct"),
    ("%", "NN", 2, "dep"),
]
GUESS = [("Ann", "X", 2, "nmod"), ("$", "X", 0, "root"), ("«…»", "X", 1, "punct"), ("%", "X", 2, "unseen")]


def assert_agrees_with_udeval(command, gold, predicted):
    udeval = Path(sys.executable).with_name("udeval")
    table = subprocess.run([udeval, "--counts", gold, predicted], capture_output=True, text=True, check=True)
    ours = json.loads(command("evaluate", gold, predicted, "--json").out)
    for metric in ("UAS", "LAS"):
        correct, words = map(int, re.search(rf"^{metric} *\| *(\d+) *\| *(\d+)", table.stdout, re.M).groups())
        assert (ours[metric.lower()], ours["words"]) == (pytest.approx(100 * correct / words), words)
    return ours


@pytest.mark.parametrize(
    ("convention", "words", "attached", "labelled", "without_subtypes"),
    [("conll18", 4, 3, 2, 2), ("ud-nopunct", 2, 2, 1, 2), ("ptb", 3, 3, 1, 2), ("ctb", 3, 2, 0, 1)],
)
def test_conventions(command, write, convention, words, attached, labelled, without_subtypes):
    arguments = "evaluate", write(conll(*GOLD), "gold"), write(conll(*GUESS)), "--convention", convention
    report = json.loads(command(*arguments, "--json").out)
    assert (report["convention"], report["words"]) == (convention, words)
    assert (report["uas"], report["las"]) == (100 * attached / words, 100 * labelled / words)
    assert report["las_without_subtypes"] == 100 * without_subtypes / words
    outcome = command(*arguments)
    assert all(convention in line for line in outcome.out.splitlines())
    assert outcome.err == ""


def test_ptb_scores_brackets_and_warns_on_a_ud_file(command):
    path = CASES / "accept/ptb-style.conllx"
    assert json.loads(command("evaluate", path, path, "--convention", "ptb", "--json").out)["words"] == 5
    assert "left no word out" in command("evaluate", CLEAN, CLEAN, "--convention", "ptb").err


def test_scores_equal_the_official_scorers(command, write):
    gold = toy_treebank(40)
    predicted = gold.replace("obl:near", "obl").replace("amod", "det").replace("3\tpunct", "1\tpunct")
    scores = assert_agrees_with_udeval(command, write(gold, "gold.conllu"), write(predicted))
    assert 0 < scores["las_with_subtypes"] < scores["las"] < scores["uas"] < 100


@needs_treebanks
@pytest.mark.parametrize("name", ["en_ewt_latest", "nl_alpino", "vi_vtb", "wo_wtb", "zh_gsdsimp"])
def test_real_files_come_back_intact_and_score_as_in_udeval(command, write, tmp_path, name):
    blocks = (TREEBANKS / name / "dev.conllu").read_text("utf-8").split("\n\n")[:-1]
    gold = write("".join(block + "\n\n" for block in random.Random(0).sample(blocks, 40)))
    command("parse", gold, "--output", parsed := tmp_path / "parsed.conllu")
    assert_agrees_with_udeval(command, gold, parsed)
    pairs = zip(read_treebank(gold), read_treebank(parsed), strict=True)
    restored = (
        new.with_columns({name: old.column(name) for name in (HEAD, DEPREL, DEPS)}) for old, new in pairs
    )
    assert "".join(map(str, restored)) == gold.read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("accept/unannotated", "line 1: the word has no head"),
        ("refuse-as-gold/cycle", "line 1: the heads form a cycle"),
        ("refuse-as-gold/head-out-of-range", "line 1: head 9 is out of range"),
    ],
)
def test_faulty_gold_is_refused(command, name, message):
    path = CASES / f"{name}.conllu"
    assert f"{path}, {message}" in command("evaluate", path, path, status=1).err


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (
            with_heads([0]) + with_heads([0, 1]).replace("dog", "[b]"),
            r"line 4 has 'dog', but .*line 4 has '\[b\]'",
        ),
        (with_heads([0]) * 2, "gold, line 4 has 'dog', but .*line 3 ends the sentence"),
        (with_heads([0]), "gold, line 3: the other file ends before this sentence"),
    ],
)
def test_the_first_difference_in_words_is_named(command, write, predicted, message):
    gold = write(with_heads([0]) + with_heads([0, 1]), "gold")
    assert re.search(message, command("evaluate", gold, write(predicted), status=1).err)


def test_unparsed_words_are_errors(command, write):
    gold = write(with_heads([0, 1], ["root", "dep"]), "gold")
    outcome = command("evaluate", gold, write(with_heads([0, "_"], ["root", "_"])), "--json")
    assert json.loads(outcome.out)["uas"] == 50
    assert "count as errors" in outcome.err


def test_the_bootstrap_agrees_with_the_normal_approximation():
    words = np.full(400, 10)
    gains = np.array([1] * 220 + [-1] * 180)  # Mean 0.1, standard error 0.05: two standard errors.
    first, second = (Evaluation("conll18", words, {"las": 5 + gain}) for gain in (gains, 0 * gains))
    test = paired_bootstrap(first, second, "las")
    assert test["difference"] == pytest.approx(1)
    assert test["p_value"] == pytest.approx(0.046, abs=0.012)
    assert (test["low"], test["high"]) == pytest.approx((0.02, 1.98), abs=0.08)


def test_against_compares_two_outputs(command, write):
    gold, guess = write(conll(*GOLD) * 30, "gold"), write(conll(*GUESS) * 30)
    better = json.loads(command("evaluate", gold, gold, "--against", guess, "--json").out)["against"]["las"]
    assert (better["other"], better["difference"]) == (50, 50)
    assert better["p_value"] < 0.001
    assert "p = 1.0000" in command("evaluate", gold, guess, "--against", guess).out


def crossing_scores(command, gold, predicted, *options):
    return json.loads(command("evaluate", gold, predicted, "--json", *options).out)["crossing"]


def test_precision_and_recall_count_each_files_own_crossing_arcs(command, write):
    # Gold's are those of words 2, 1 and 4. The last is predicted too, but there it crosses nothing.
    gold = write(with_heads([3, 4, 0, 3]) + with_heads([3, 0, 2]) + with_heads([0, 1, 1, 2]), "gold")
    predicted = write(with_heads([3, 4, 0, 3]) + with_heads([2, 0, 1]) + with_heads([0, 1, 2, 2]))
    expected = {"gold": 3, "predicted": 2, "precision": 50, "recall": pytest.approx(200 / 3)}
    assert crossing_scores(command, gold, predicted) == expected
    assert command("evaluate", gold, predicted).out.splitlines()[2:] == [
        "crossing precision  50.00  (conll18, 2 predicted arcs)",
        "crossing recall  66.67  (conll18, 3 gold arcs)",
    ]


def test_crossing_scores_follow_the_convention_and_are_null_without_arcs(command, write):
    nothing = {"gold": 0, "predicted": 0, "precision": None, "recall": None}
    assert crossing_scores(command, CLEAN, CLEAN) == nothing
    assert "crossing" not in command("evaluate", CLEAN, CLEAN).out
    gold = write(with_heads([3, 4, 0, 3]).replace("dog", ","))
    assert crossing_scores(command, gold, gold)["gold"] == 1
    assert crossing_scores(command, gold, gold, "--convention", "ud-nopunct") == nothing


@pytest.mark.parametrize("heads", [[3, "_", 0, 3], [3, 2, 0, 3], [3, 99, 0, 3], [2, 1, 4, 3]])
def test_a_prediction_that_is_no_tree_has_no_arc_cross_its_loose_words(command, write, heads):
    scores = crossing_scores(command, write(with_heads([3, 4, 0, 3]), "gold"), write(with_heads(heads)))
    assert scores == {"gold": 1, "predicted": 0, "precision": None, "recall": 0}
