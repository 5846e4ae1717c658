"""Finding errors: `evaluate --by`, `show --against` and `select`."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.evaluation.breakdown import By, breakdown
from tests.models.support import CLEAN, COMMAND, read, trees, with_heads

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


def doubted(*probabilities, word="w"):
    rows = (
        f"{n}\t{word}\t_\t_\t_\t_\t{n - 1}\tdep\t_\tA=b|HeadProb={head}|LabelProb={label}\n"
        for n, (head, label) in enumerate(probabilities, 1)
    )
    return "".join(rows) + "\n"


def test_confidences_are_drawn(command, write, tmp_path):
    file = write(doubted((0.625, 0.9), (1, 0.301)))
    assert re.findall(r"dep +(.*)", command("show", file).out) == ["0.62/0.90", "1.00/0.30"]
    command("show", file, "--output", tmp_path / "trees.svg")
    assert "1.00/0.30" in ElementTree.parse(tmp_path / "trees.svg").getroot().itertext()


def test_the_least_sure_are_chosen_and_nothing_is_lost(command, write):
    sure, fragment = doubted(*[(0.99, 1)] * 20, word="a"), doubted((0.5, 1), word="b")
    heads, labels = doubted(*[(0.7, 1)] * 5, word="c"), doubted(*[(1, 0.6)] * 5, word="d")
    pool = write(f"# a remark\n\n{sure}{fragment}{heads}{labels}{labels}{with_heads([0])}")
    assert command("select", pool, "--count", 99).out == labels + heads + fragment + sure
    assert command("select", pool, "--count", 2, "--rest", pool).out == labels + heads
    assert pool.read_text() == f"# a remark\n\n{sure}{fragment}{labels}{with_heads([0])}"


def test_unsure_arcs_can_be_blanked(command, write):
    (chosen,) = read(
        command("select", write(doubted((1, 1), (0.9, 0.8), (0.95, 0.9))), "--blank-below", 0.8).out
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
    assert "line 2: HeadProb is '0,5'" in command("select", write(doubted((1, 1), ("0,5", 1))), status=1).err
    pool = write(before := doubted((1, 1)))
    assert "the same file" in command("select", pool, "--output", pool, "--rest", pool, status=1).err
    assert "give --overwrite" in command("select", pool, "--output", pool, status=1).err
    command("select", pool, "--output", batch := write("old", "batch"), "--overwrite")
    assert batch.read_text() == before
    command("select", pool, "--output", tmp_path / "absent/chosen", "--rest", pool, status=1)
    assert pool.read_text() == before


def test_the_rest_replaces_only_the_input(command, write, tmp_path):
    pool, other = write(doubted((0.5, 1)) + doubted((1, 1), (1, 1))), write("corrections", "other")
    outcome = command("select", pool, "--count", 1, "--rest", other, "--output", tmp_path / "batch", status=1)
    assert "other is there already" in outcome.err
    assert (other.read_text(), (tmp_path / "batch").exists()) == ("corrections", False)
    command("select", pool, "--count", 1, "--rest", other, "--overwrite")
    with open(pool) as given:
        subprocess.run([*COMMAND, "select", "--count", "1", "--rest", pool], stdin=given, check=True)
    assert pool.read_text() == other.read_text() == doubted((1, 1), (1, 1))


def test_a_blanked_arc_is_not_left_in_deps(command, write):
    (sentence,) = read(doubted((1, 1), (0.5, 1)))
    pool = write(str(sentence.with_columns({"DEPS": ["0:root", "1:dep"]})))
    assert read(command("select", pool, "--blank-below", 0.8).out)[0].column("DEPS") == ["0:root", "_"]
