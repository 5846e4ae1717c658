"""`evaluate --by`."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.evaluation.breakdown import By, breakdown
from tests.models.support import read, trees, with_heads

GOLD = with_heads([2, 3, 0, 6, 6, 3], ["det", "nsubj", "root", "det", "amod", "obj:x"]) + with_heads(
    [0] + [1] * 10, ["root"] + ["flat"] * 10
)
GUESS = with_heads([2, 3, 0, 5, 6, 3], ["det", "obj", "root", "det", "nmod", "obj"]) + with_heads(
    [0] + [1] * 9 + ["_"], ["root"] + ["flat"] * 9 + ["_"]
)
ALL = ["--by", "label", "--by", "length", "--by", "distance"]


@pytest.fixture
def files(write):
    return write(GOLD, "gold"), write(GUESS, "guess")


def figures(rows):
    return {name: [round(value) for value in row.values()] for name, row in rows.items()}


def test_each_breakdown_has_the_counted_figures(command, files):
    report = json.loads(command("evaluate", *files, *ALL, "--json").out)
    assert list(report["by_label"]["det"]) == ["gold", "predicted", "precision", "recall", "f1"]
    assert figures(report["by_label"]) == {
        "flat": [10, 9, 100, 90, 95],
        "det": [2, 2, 50, 50, 50],
        "root": [2, 2, 100, 100, 100],
        "amod": [1, 0, 0, 0, 0],
        "nsubj": [1, 0, 0, 0, 0],
        "obj": [1, 2, 50, 100, 67],
        "nmod": [0, 1, 0, 0, 0],
    }
    assert figures(report["by_length"]) == {"1-10": [1, 6, 83, 50], "11-20": [1, 11, 91, 91]}
    assert figures(report["by_distance"]) == {
        "root": [2, 2, 100, 100, 100],
        "1": [4, 5, 40, 50, 44],
        "2": [2, 1, 100, 50, 67],
        "3-6": [5, 5, 100, 100, 100],
        "7+": [4, 3, 100, 75, 86],
    }
    assert [list(each.values()) for each in report["confusions"]] == [
        ["nsubj", "obj", 1, 1],
        ["amod", "nmod", 1, 1],
    ]


def test_the_convention_decides_on_subtypes(command, files):
    report = json.loads(
        command("evaluate", *files, "--by", "label", "--convention", "ud-nopunct", "--json").out
    )
    assert (report["by_label"]["obj:x"]["recall"], report["by_label"]["obj"]["gold"]) == (0, 0)
    assert "by_length" not in report


@given(st.data())
def test_each_breakdown_adds_up_to_the_whole_score(data):
    heads = data.draw(trees(max_words=15))[1:]
    labels = st.lists(st.sampled_from(["a", "a:b", "c"]), min_size=len(heads), max_size=len(heads))
    guessed = [data.draw(st.sampled_from([head, 0, 1, "_"])) for head in heads]
    scores = evaluate(
        read(with_heads(heads, data.draw(labels))), read(with_heads(guessed, data.draw(labels)))
    )
    for by, count, share in [
        (By.label, "gold", "recall"),
        (By.distance, "gold", "recall"),
        (By.length, "words", "las"),
    ]:
        total = sum(row[count] * row[share] for row in breakdown(scores, by).values())
        assert total / len(heads) == pytest.approx(scores.percent("las"))


def test_the_tables_are_printed_and_labels_stay_text(command, files, write):
    out = command("evaluate", files[0], write(GUESS.replace("nmod", "\x1b[2J")), *ALL).out
    assert re.search(r"^flat +10 +9 +100.00 +90.00 +94.74$", out, re.MULTILINE)
    assert re.search(r"^1-10 +1 +6 +83.33 +50.00$", out, re.MULTILINE)
    assert r"amod taken for \x1b[2J" in out
    assert "drop --against, --by" in command("evaluate", *files, "--align", *ALL, status=1).err
