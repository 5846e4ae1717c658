from xml.etree import ElementTree

from semiparse.drawing import draw_tree
from tests.models.support import CASES, CLEAN, with_heads

ODD = CASES / "accept/odd-words.conllu"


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
