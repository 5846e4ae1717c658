"""Pictures of trees, marginals, charts, derivations and rules, as SVG and as text."""

import math
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import torch
from IPython.core.formatters import DisplayFormatter

from semiparse import PCFG, Eisner, EisnerSatta, HeadedSpan, HeadSplitEisner2O, LinearChain, NonProjective
from semiparse.drawing import Picture, draw_chart, draw_derivation, draw_marginals, draw_rules, draw_tree
from semiparse.semirings import CountingSemiring, KBestSemiring
from tests.manual import documented_class
from tests.support.brute_force import random_scores

ODD_WORDS = ["<script>&", "\x1b[31m", "a\x00\u202eb", "猫が座った"]


def texts(picture):
    return list(ElementTree.fromstring(picture.svg).iterfind(".//{*}text"))


def test_a_tree_prints_with_its_arcs():
    assert str(
        draw_tree([-1, 2, 3, 0, 3], ["The", "cat", "sat", "."], ["det", "nsubj", "root", "punct"])
    ).splitlines() == [
        " ┌─>  1  The  2  det",
        " ├─>  2  cat  3  nsubj",
        "─┼─>  3  sat  0  root",
        " └─>  4  .    3  punct",
    ]


def test_words_stay_text_in_every_picture(tmp_path):
    dist = Eisner(torch.randn(1, 5, 5))
    pictures = [
        draw_tree(dist.argmax[0], ODD_WORDS, ODD_WORDS),
        draw_marginals(dist, ODD_WORDS),
        draw_chart(dist, "link_r", words=ODD_WORDS),
        draw_derivation(dist, ODD_WORDS),
    ]
    for picture in pictures:
        shown = " ".join(each.text or "" for each in texts(picture))
        assert all(word in shown for word in ["<script>&", r"\x1b[31m", r"a\x00\u202eb", "猫が座った"])
        assert "\x1b" not in str(picture)
    Picture.stack(pictures).save(tmp_path / "all.html")
    assert "<script" not in (tmp_path / "all.html").read_text(encoding="utf-8")


def test_wide_characters_get_enough_space():
    words = ["座" * 12, "座" * 12, "x"]
    middles = [float(each.get("x")) for each in texts(draw_tree([-1, 0, 1, 1], words))]
    assert [b - a > least for (a, b), least in zip(pairwise(middles), [12 * 14, 6 * 14], strict=True)] == [
        True,
        True,
    ]


def test_crossing_arcs_cycles_and_missing_heads_can_be_drawn():
    for heads in ([-1, 0, 4, 1, 1], [-1, 2, 1, 3, -1]):
        assert [each.text for each in texts(draw_tree(heads, list("abcd")))] == list("abcd")


def test_in_the_terminal_a_crossing_does_not_look_like_a_fork():
    assert str(draw_tree([-1, 3, 4, 0, 3], list("abcd"))).splitlines() == [
        "   ┌─>  1  a  3",
        " ┌─│─>  2  b  4",
        "─│─┼─>  3  c  0",
        " └─┴─>  4  d  3",
    ]


@pytest.mark.parametrize("words", [list("abcdefghi"), list("אבגדהוזחט")])
@pytest.mark.parametrize("seed", range(10))
def test_no_label_hides_an_arc_that_crosses_its_own(words, seed):
    (heads,) = NonProjective(torch.zeros(1, 10, 10)).sample(generator=torch.Generator().manual_seed(seed))
    svg = draw_tree(heads, words, ["advmod:emph"] * 9).svg
    legs = []  # Each with its x and its top.
    for start, top, end, bend in re.findall(r'd="M(\S+) \S+V(\S+)q[^H]+H(\S+)q(\S+) ', svg):
        legs += [(float(start), float(top)), (float(end) + float(bend), float(top))]
    legs += [(float(x), float(top)) for x, top in re.findall(r'd="M(\S+) (\S+)L\1 ', svg)]
    boxes = re.findall(r'<rect x="(\S+)" y="(\S+)" width="(\S+)" height="14.0"', svg)
    assert (len(legs), len(boxes)) == (17, 9)
    for left, y, width in (map(float, box) for box in boxes):
        assert not [x for x, top in legs if left < x < left + width and top < y]


def test_a_sentence_in_hebrew_runs_leftward_with_its_brackets_and_its_english():
    words = ["החתול", "(", "Tom", ")", "ישב"]
    drawn = texts(draw_tree([-1, 5, 3, 1, 3, 0], words))
    assert [each.text for each in sorted(drawn, key=lambda each: -float(each.get("x")))] == words
    assert [each.get("direction") for each in drawn] == ["rtl", "rtl", None, "rtl", "rtl"]
    quoted = texts(draw_tree([-1, 2, 0, 2], ["he", "said", "שלום!"]))
    assert float(quoted[0].get("x")) < float(quoted[2].get("x"))
    assert [each.get("direction") for each in quoted] == [None, None, "rtl"]


def test_words_that_run_leftward_cannot_reorder_a_terminals_columns():
    assert str(draw_tree([-1, 0, 1], ["ذهب", "2024"], ["root", "obl"])).splitlines() == [
        "─┬─>  1  0  root  \u2068ذهب\u2069",
        " └─>  2  1  obl   2024",
    ]
    header = str(draw_marginals(Eisner(torch.zeros(1, 3, 3)), ["על", "٣"])).splitlines()[1]
    assert header.split() == ["\u2068על\u2069", "\u2068٣\u2069"]


def test_the_rules_that_a_subclass_changes_are_highlighted():
    picture = draw_rules(HeadSplitEisner2O)
    assert [line.split()[1] for line in str(picture).splitlines()[:-1] if line[0] == "*"] == [
        "R-FINISH",
        "L-FINISH",
    ]
    assert "open_r[i,j]  right[i,j]" in [
        each.text for each in texts(picture) if each.get("class") == "fill-red"
    ]
    assert "O(n⁴) time, O(n³) space" in str(draw_rules(EisnerSatta))
    assert "*" not in str(draw_rules(Eisner))
    assert "link_r[i,j] += open_r[i,k] × done_l[k+1,j] × arc[i,j]   if i ≤ k < j" in str(Eisner.rules())


def test_grids_show_the_right_numbers():
    dist = Eisner(torch.zeros(2, 6, 6), [5, 3])
    assert str(draw_marginals(dist, sentence=1)).splitlines()[2].split() == ["root", "0.43", "0.14", "0.43"]
    assert str(draw_chart(dist, "done_r", CountingSemiring)).splitlines()[3].split() == [
        "1",
        ".",
        "1",
        "1",
        "3",
        "12",
        "55",
    ]
    assert str(draw_chart(EisnerSatta(random_scores(EisnerSatta, 1, 4)), "done")).count("done[l,r,") == 3


@pytest.mark.parametrize("structure", [HeadSplitEisner2O, HeadedSpan, EisnerSatta])
def test_the_derivation_is_that_of_argmax_even_among_ties(structure):
    dist = structure(
        {name: part.round() for name, part in random_scores(structure, 2, 7).items()}, [6, 5], True
    )
    text = str(draw_derivation(dist, sentence=1))
    assert float(text.splitlines()[-1].split()[1]) == dist.max[1]
    for name, rows in dist.entries(dist.argmax).items():
        assert all(f"{name}[{','.join(map(str, at))}]" in text for b, *at in rows.tolist() if b == 1)


def test_a_generic_structure_can_be_drawn():
    assert str(draw_derivation(documented_class("Bracketing")(torch.randn(1, 4, 4)))).count("COMBINE") == 2


def test_labels_name_the_columns_and_stay_text():
    emission = torch.tensor([[[1.0, 3, 0, 0], [0, 0, 1, 1], [9, 9, 9, 9]]]).log()
    dist = LinearChain({"emission": emission, "transition": torch.zeros(4, 4)}, [2])
    assert [line.split() for line in str(draw_marginals(dist, labels=list("abcd"))).splitlines()[1:]] == [
        ["a", "b", "c", "d"],
        ["0", "0.25", "0.75", ".", "."],
        ["1", ".", ".", "0.50", "0.50"],
    ]
    assert str(draw_marginals(dist, part="transition")).splitlines()[3].split() == [
        "1",
        ".",
        ".",
        "0.38",
        "0.38",
    ]
    assert str(draw_chart(dist, "prefix", CountingSemiring)).splitlines()[-1].split() == [
        "2",
        ".",
        ".",
        "2",
        "2",
    ]
    for picture in (draw_marginals(dist, labels=ODD_WORDS), draw_chart(dist, "prefix", labels=ODD_WORDS)):
        assert {"<script>&", r"\x1b[31m"} <= {each.text for each in texts(picture)}
        assert "\x1b" not in str(picture)
    with pytest.raises(ValueError, match=r"a string for each of emission\[i,y\]'s labels: \[4\]"):
        draw_marginals(dist, labels=["a"])
    with pytest.raises(ValueError, match="no part 'arc'"):
        draw_marginals(dist, part="arc")


def test_a_grammar_is_drawn_by_its_rules_as_written():
    dist = PCFG({"terminal": torch.randn(1, 5, 2), "binary": torch.randn(3, 5, 5), "root": torch.randn(3)})
    text = str(draw_derivation(dist))
    assert "_over_" not in text
    assert float(text.splitlines()[-1].split()[1]) == pytest.approx(dist.max.item(), abs=0.01)
    assert all(f"binary[{a},{b},{c}]" in text for _, a, b, c in dist.entries(dist.argmax)["binary"].tolist())
    # The whole sentence, by any label.
    assert str(draw_marginals(dist)).splitlines()[2].split()[-1] == "1.00"
    assert "O(n³·nonterminal² + n²·nonterminal³ + " in str(draw_rules(PCFG))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda dist: draw_tree(dist.argmax), "one sentence"),
        (lambda dist: draw_tree([2, 0], ["a", "b"]), "an entry for the root"),
        (lambda dist: draw_marginals(dist, ["a"]), "a list of 3 strings"),
        (lambda dist: draw_chart(dist, "pair"), "no item 'pair'"),
        (lambda dist: draw_chart(dist, "link_r", KBestSemiring(2)), "gives several"),
        (lambda dist: draw_derivation(Eisner(torch.full((1, 3, 3), -math.inf))), "no best tree"),
        (lambda dist: draw_rules(dist).save("rules.png"), ".svg or .html"),
    ],
)
def test_bad_requests(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(Eisner(torch.zeros(1, 4, 4)))


@pytest.mark.parametrize("word", ["猫", "👩\u200d👩\u200d👧", "❤\ufe0f", "🇳🇱", "e\u0301e\u0301"])
def test_a_word_two_cells_wide_lines_up_with_two_letters(word):
    assert str(draw_tree([-1, 0, 1], [word, "abcd"])) == str(draw_tree([-1, 0, 1], ["xx", "abcd"])).replace(
        "xx", word
    )


def shown(dist):
    """The words in the picture that a notebook is given."""
    formats, _ = DisplayFormatter().format(dist)
    assert formats["text/plain"] == repr(dist)
    return [each.text for each in ElementTree.fromstring(formats["image/svg+xml"]).iterfind(".//{*}text")]


def test_a_structure_shows_its_first_short_sentence():
    dist = Eisner(torch.randn(2, 51, 51), [50, 3])
    dist = dist.loss_augmented(dist.argmax)
    caption, which, *rest = shown(dist)
    assert (
        caption
        == "Eisner(Scores(arc=(2, 51, 51)), batch=2, lengths=[50, 3], multiroot=False, backend='auto')"
    )
    assert which == "sentence 1:"
    pictures = draw_tree(dist.argmax[1]), draw_marginals(dist, sentence=1)
    assert rest == [each.text for picture in pictures for each in texts(picture)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Eisner(torch.zeros(()).expand(500, 3001, 3001)),
        lambda: Eisner(torch.zeros(1, 9, 9), max_bytes=100),
        lambda: Eisner(torch.zeros(1, 9, 9, device="meta")),
        lambda: LinearChain({"emission": torch.zeros(1, 9, 500), "transition": torch.zeros(500, 500)}),
    ],
)
def test_what_cannot_be_drawn_shows_a_short_repr(make):
    assert shown(make()) == [repr(make())]
    assert len(repr(make())) < 250


@pytest.mark.parametrize("score", [math.nan, -math.inf])
def test_a_structure_with_no_tree_shows_its_marginals(score):
    assert "root" in shown(Eisner(torch.full((1, 4, 4), score)))
