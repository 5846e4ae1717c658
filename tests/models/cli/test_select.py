"""`semiparse select`, and confidences in `show`."""

import re
import subprocess
from xml.etree import ElementTree

from tests.models.support import CLEAN, COMMAND, read, with_heads


def with_confidences(*probabilities, word="w"):
    rows = (
        f"{n}\t{word}\t_\t_\t_\t_\t{n - 1}\tdep\t_\tA=b|HeadProb={head}|LabelProb={label}\n"
        for n, (head, label) in enumerate(probabilities, 1)
    )
    return "".join(rows) + "\n"


def test_confidences_are_drawn(command, write, tmp_path):
    file = write(with_confidences((0.625, 0.9), (1, 0.301)))
    assert re.findall(r"dep +(.*)", command("show", file).out) == ["0.62/0.90", "1.00/0.30"]
    command("show", file, "--output", tmp_path / "trees.svg")
    assert "1.00/0.30" in ElementTree.parse(tmp_path / "trees.svg").getroot().itertext()


def test_the_least_sure_are_chosen_and_nothing_is_lost(command, write):
    sure, fragment = with_confidences(*[(0.99, 1)] * 20, word="a"), with_confidences((0.5, 1), word="b")
    heads, labels = with_confidences(*[(0.7, 1)] * 5, word="c"), with_confidences(*[(1, 0.6)] * 5, word="d")
    pool = write(f"# a remark\n\n{sure}{fragment}{heads}{labels}{labels}{with_heads([0])}")
    assert command("select", pool, "--count", 99).out == labels + heads + fragment + sure
    assert command("select", pool, "--count", 2, "--rest", pool).out == labels + heads
    assert pool.read_text() == f"# a remark\n\n{sure}{fragment}{labels}{with_heads([0])}"


def test_unsure_arcs_can_be_blanked(command, write):
    (chosen,) = read(
        command("select", write(with_confidences((1, 1), (0.9, 0.8), (0.95, 0.9))), "--blank-below", 0.8).out
    )
    assert (chosen.column("HEAD"), chosen.labels) == (["0", "_", "2"], ["dep", "_", "dep"])
    assert chosen.column("MISC") == ["A=b"] * 3


def test_declared_columns_go_with_each_file(command, write, tmp_path):
    declaration = "# global.columns = FORM ID HEAD DEPREL MISC\n"
    first, second, third = (
        f"{word}\t1\t0\troot\tHeadProb={p}\n\n" for word, p in [("a", 0.5), ("b", 0.1), ("c", 1)]
    )
    outcome = command(
        "select", write(declaration + first + second + third), "--count", 2, "--rest", tmp_path / "rest"
    )
    assert [each.words for each in read(outcome.out)] == [["b"], ["a"]]
    assert (tmp_path / "rest").read_text() == declaration + third


def test_what_select_cannot_use_is_named(command, write, tmp_path):
    assert "parse --confidence" in command("select", CLEAN, status=1).err
    assert (
        "line 2: HeadProb is '0,5'"
        in command("select", write(with_confidences((1, 1), ("0,5", 1))), status=1).err
    )
    pool = write(before := with_confidences((1, 1)))
    assert "the same file" in command("select", pool, "--output", pool, "--rest", pool, status=1).err
    assert "give --overwrite" in command("select", pool, "--output", pool, status=1).err
    command("select", pool, "--output", batch := write("old", "batch"), "--overwrite")
    assert batch.read_text() == before
    command("select", pool, "--output", tmp_path / "absent/chosen", "--rest", pool, status=1)
    assert pool.read_text() == before


def test_the_rest_replaces_only_the_input(command, write, tmp_path):
    pool, other = (
        write(with_confidences((0.5, 1)) + with_confidences((1, 1), (1, 1))),
        write("corrections", "other"),
    )
    outcome = command("select", pool, "--count", 1, "--rest", other, "--output", tmp_path / "batch", status=1)
    assert "other already exists" in outcome.err
    assert (other.read_text(), (tmp_path / "batch").exists()) == ("corrections", False)
    command("select", pool, "--count", 1, "--rest", other, "--overwrite")
    with open(pool) as given:
        subprocess.run([*COMMAND, "select", "--count", "1", "--rest", pool], stdin=given, check=True)
    assert pool.read_text() == other.read_text() == with_confidences((1, 1), (1, 1))


def test_a_blanked_arc_is_not_left_in_deps(command, write):
    (sentence,) = read(with_confidences((1, 1), (0.5, 1)))
    pool = write(str(sentence.with_columns({"DEPS": ["0:root", "1:dep"]})))
    assert read(command("select", pool, "--blank-below", 0.8).out)[0].column("DEPS") == ["0:root", "_"]
