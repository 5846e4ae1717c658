"""`semiparse show`."""

import re
from xml.etree import ElementTree

import pytest

from semiparse.drawing import draw_tree
from tests.models.support import CASES, CLEAN, with_heads

ODD = CASES / "accept/odd-words.conllu"


GOLD = with_heads([2, 3, 0, 6, 6, 3], ["det", "nsubj", "root", "det", "amod", "obj:x"]) + with_heads(
    [0] + [1] * 10, ["root"] + ["flat"] * 10
)
GUESS = with_heads([2, 3, 0, 5, 6, 3], ["det", "obj", "root", "det", "nmod", "obj"]) + with_heads(
    [0] + [1] * 9 + ["_"], ["root"] + ["flat"] * 9 + ["_"]
)


def test_each_sentence_is_drawn_in_the_terminal(command):
    first = draw_tree([-1, 2, 0, 2, 2], ["Zoë", "bakes", "bread", "."], ["nsubj", "root", "obj", "punct"])
    second = draw_tree([-1, 0], ["Thanks"], ["root"])
    assert command("show", CLEAN).out == f"{first}\n\n{second}\n\n"


def test_words_stay_text(command, write, tmp_path):
    assert {"<b>&", "[bold]"} <= set(command("show", ODD).out.split())
    assert "\x1b" not in command("show", write(with_heads([0]).replace("the", "\x1b[2J"))).out
    command("show", ODD, "--output", tmp_path / "trees.svg")
    assert {"<b>&", "[bold]"} <= set(ElementTree.parse(tmp_path / "trees.svg").getroot().itertext())
    command("show", ODD, "--output", tmp_path / "trees.html")
    page = (tmp_path / "trees.html").read_text("utf-8")
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page


def test_crossing_and_missing_arcs_are_drawn(command):
    assert "nmod" in command("show", CASES / "accept/crossing.conllu").out
    headless = draw_tree([-1, -1, -1], ["Rain", "fell"])
    assert command("show", CASES / "accept/unannotated.conllu").out == f"{headless}\n\n"


def test_a_refusal_leaves_the_old_picture(command, write):
    old = write("old", "trees.svg")
    assert "line 1" in command("show", CASES / "refuse-as-gold/cycle.conllu", "--output", old, status=1).err
    assert old.read_text() == "old"
    assert ".svg or .html" in command("show", CLEAN, "--output", old.with_suffix(".png"), status=1).err


@pytest.fixture
def files(write):
    return write(GOLD, "gold"), write(GUESS, "guess")


def test_wrong_arcs_are_marked_with_what_they_should_be(command, files, tmp_path):
    gold, guess = files
    expected = ["✗ 3 nsubj", "✗ 6 det", "✗ 6 amod", "✗ 3 obj:x", "✗ 1 flat"]
    assert re.findall("✗.*", command("show", guess, "--against", gold).out) == expected
    command("show", guess, "--against", gold, "--output", tmp_path / "trees.svg")
    elements = list(ElementTree.parse(tmp_path / "trees.svg").iter())
    assert [each.text for each in elements if "✗" in (each.text or "")] == expected
    assert [each.text for each in elements if (each.text or "").isdecimal()] == [
        str(number) for length in (6, 11) for number in range(1, length + 1)
    ]
    assert sum(each.get("class") == "stroke-red" for each in elements) == 4  # One word has no arc.
    assert command("show", gold, "--against", gold).out == command("show", gold).out
    assert "the words differ" in command("show", guess, "--against", CLEAN, status=1).err


def test_what_gold_leaves_blank_is_not_wrong(command, write):
    out = command(
        "show",
        write(with_heads([0, 1, 1], "abc"), "guess"),
        "--against",
        write(with_heads(["_", 1, "_"], "__d")),
    ).out
    assert re.findall("✗.*", out) == ["✗ _ d"]
