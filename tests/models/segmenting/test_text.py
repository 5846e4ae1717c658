"""Raw text, whatever the segmenter makes of it: nothing is lost, and memory stays flat."""

import os
import textwrap
import unicodedata
from itertools import count, islice, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semiparse_models import Parser, limits
from semiparse_models.segmenting.decoding import split_text
from semiparse_models.segmenting.paragraphs import read_paragraphs
from semiparse_models.segmenting.pieces import pieces_of
from semiparse_models.treebank.sentence import MISC
from semiparse_models.treebank.tokens import tokens_of
from tests.models.processes import started
from tests.models.support import built_in_segmenter, read, seeded, segment, untrained_segmenter

ODD = [
    *"aB1 .?!\"'-(_#\t\n\r\f\x1c\x85\xa0\u2028\u2029\u200b\u0600。你ก🙂",
    "e\u0301",
    "a\xadb",
    "👩\u200d💻",
    "\n- ",
    "\nA",
    "www.a.org/",
]


def texts(text):
    return [sentence.comment("text") for sentence in segment(text.split("\n"))]


def squeezed(text):
    return unicodedata.normalize("NFC", "".join(text.replace("\u200b", " ").split()))


def test_text_is_split_as_in_the_english_treebanks():
    first, second, third = segment(["Dr. Lee can't", 'come. "Why?"', "", "A heading"])
    assert first.words == ["Dr.", "Lee", "ca", "n't", "come", "."]
    assert [token.space for token in tokens_of(first)] == [True, True, True, False, True]
    assert first.comment("text") == "Dr. Lee can't come."
    assert second.words == ['"', "Why", "?", '"']
    assert [sentence.first_line for sentence in (first, second, third)] == [1, 2, 4]
    assert [sentence.comment("sent_id") for sentence in (first, second, third)] == ["1", "2", "3"]


@pytest.mark.parametrize("segmenter", [built_in_segmenter, untrained_segmenter])
@settings(seeded, max_examples=60)
@given(st.lists(st.sampled_from(ODD), max_size=40).map("".join), st.sampled_from([1, 1, 30]))
def test_no_character_is_lost_and_offsets_and_spaces_are_right(segmenter, text, times):
    text *= times
    found = read("".join(map(str, segment(text.split("\n"), segmenter()))))
    assert "".join(squeezed(word) for sentence in found for word in sentence.words) == squeezed(text)
    for sentence, in_python in zip(found, split_text(segmenter(), text), strict=True):
        pairs = zip(sentence.words, sentence.column(MISC), strict=True)
        assert "".join(
            word + " " * ("SpaceAfter=No" not in misc) for word, misc in pairs
        ).strip() == sentence.comment("text")
        typed = [text[word["misc"]["start_char"] : word["misc"]["end_char"]] for word in in_python]
        assert list(map(squeezed, typed)) == list(map(squeezed, sentence.words))
        assert all(word and word == word.strip() for word in typed)
        assert in_python.serialize().removeprefix("# newdoc\n") == str(sentence)


def test_no_cut_falls_inside_a_character():
    characters = ["e\u0323\u0301", "👨\u200d👩\u200d👧", "🇫🇷", "🇮🇹", "1\ufe0f\u20e3", "한", "n\xad", "o"]
    (sentence,) = segment(
        [unicodedata.normalize("NFD", "".join(characters))], untrained_segmenter((0, 99, 0))
    )
    assert sentence.words == [unicodedata.normalize("NFC", each) for each in characters]


def test_a_long_run_without_spaces_is_read_in_slices_that_cut_no_character():
    characters = ["🇫🇷", "e\u0301", "🇮🇹", "你"] * 5000
    assert [each for piece in pieces_of("".join(characters)) for each in piece.characters] == characters
    assert max(len(each) for piece in pieces_of("a" + "\u0301" * 10**5) for each in piece.characters) == 500


def test_line_breaks_and_wider_spaces_change_nothing():
    text = "The mill stood by the river. It closed in 1950. Nobody, said Mr. Gray, knew why. " * 40
    expected = texts(text)
    assert len(expected) == 120
    for width in (5, 23, 70):
        assert texts(textwrap.fill(text, width, break_long_words=False)) == expected
    assert texts(text.replace(" ", " \t\xa0")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("To do\n• wash\n•dry it\n  well\n* fold", ["To do", "• wash", "•dry it well", "* fold"]),
        ("Steps\n1. open it\n2) shut it", ["Steps", "1. open it", "2) shut it"]),
        ("Buy:\n- milk", ["Buy:", "- milk"]),
        ("Buy\n- fresh\n  milk", ["Buy", "- fresh milk"]),
        ("We met the man\n- a tall one - and\nleft", ["We met the man - a tall one - and left"]),
        ("We had to add\n+ 2", ["We had to add + 2"]),
        ("It fell to\n-5 last night", ["It fell to -5 last night"]),
        ("He was\n12. She was older.", ["He was 12.", "She was older."]),
        ("one\fand two\n \u200b\xad\nand three", ["one", "and two", "and three"]),
    ],
)
def test_list_items_and_paragraphs_start_sentences(text, expected):
    assert texts(text) == expected


@pytest.mark.parametrize(
    "heading",
    [
        "Results",
        "CHAPTER 1",
        "2. Related Work",
        "What we found",
        "Terms of use",
        "The Rise of the Machines",
        "## A long heading in Markdown, with a comma",
    ],
)
@pytest.mark.parametrize("before", ["", "The year ended well.\n"])
def test_a_heading_is_its_own_sentence(before, heading):
    body = "The company grew last year, and it opened two new shops in the north of the country."
    for width in (60, 200):
        assert texts(f"{before}{heading}\n{textwrap.fill(body, width)}")[-2:] == [heading, body]


@pytest.mark.parametrize(
    "text",
    [
        "第一章\n他走了很远的路，终于到了那个小镇。",
        "कहानी\nवह बहुत दूर तक चला और शहर पहुँचा।",
        "Cafe\u0301\nIt opens at nine each day.",
    ],
)
def test_a_short_line_is_seen_in_any_script(text):
    heading = next(filter(None, read_paragraphs(text.split("\n"))))
    assert heading.is_short or heading.is_sentence


def test_a_title_is_a_paragraph_in_any_model():
    found = segment(
        ["Annual Report", "Sales rose.", "Costs", "=====", "They fell."], untrained_segmenter((0, 99, -99))
    )
    assert ["".join(each.words) for each in found if each.comment("newpar") is not None] == [
        "AnnualReport",
        "Salesrose.",
        "Costs",
        "=====",
        "Theyfell.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "We flew to\nParis last spring and stayed for a week.",
        "The report was written by\nMary Smith and her long-standing colleagues at the institute.",
        "The Prime Minister\nsaid that the talks would go on until the end of the week.",
        "The United Nations High Commissioner For Refugees\nMary Smith said that the talks would go on.",
        "We booked the small room that is listed as\n# 5 in the plan of the ground floor.",
        "# We keep the old file\n# until the new one is whole.",
    ],
)
def test_a_line_that_the_sentence_goes_on_after_is_no_heading(text):
    assert texts(text) == texts(text.replace("\n", " "))


@seeded
@given(
    st.lists(st.sampled_from(["The", "US", "and", "Bank", "Of", "England", "met.", "1"]), max_size=60),
    st.integers(30, 80),
)
def test_greedy_wrapping_makes_no_heading(words, width):
    lines = list(read_paragraphs(textwrap.wrap(" ".join(words), width)))
    assert None not in lines[: len(list(filter(None, lines)))]
    assert not any(line and line.is_short for line in lines)


def test_a_long_run_of_invisible_characters_ends():
    text = "a" + "\xad" * 2000
    assert "".join(each for piece in pieces_of(text) for each in piece.characters) == text


def test_endless_text_without_blank_lines_streams():
    found = list(islice(segment(repeat("on the mat. The cat sat")), 1, 2000))
    assert {sentence.comment("text") for sentence in found} == {"The cat sat on the mat."}
    assert [sentence.first_line for sentence in found] == list(range(1, 2000))


def test_what_never_ends_is_cut_at_the_limits():
    read_so_far = count()
    lines = (f"word {next(read_so_far)}" for _ in count())
    assert len(next(segment(lines, untrained_segmenter((0, 99, -99))))) == limits.SENTENCE_TOKENS
    assert next(read_so_far) < 2 * limits.SENTENCE_TOKENS
    (sentence,) = segment(["x" * (limits.TOKEN_CHARACTERS + 5)], untrained_segmenter((99, 0, 0)))
    assert list(map(len, sentence.words)) == [limits.TOKEN_CHARACTERS, 5]


def test_a_paragraph_from_a_pipe_is_answered_before_the_next_comes(tmp_path):
    for name in ("in", "out"):
        os.mkfifo(tmp_path / name)
    with (
        started("parse", tmp_path / "in", "--format", "text", "--output", tmp_path / "out"),
        open(tmp_path / "out") as output,
        open(tmp_path / "in", "w") as text,
    ):
        print("Rain fell.\n", file=text, flush=True)
        assert "".join(islice(output, 4)) == "# newdoc\n# newpar\n# sent_id = 1\n# text = Rain fell.\n"


def test_odd_text_from_python():
    parser = Parser.load()
    assert parser.parse_text("") == parser.parse_text(" \n\u200b") == []
    assert "".join(word["form"] for each in parser.parse_text("a\0 \ud83d") for word in each) == "a\0\ud83d"
    with pytest.raises(TypeError, match="one string of running text"):
        parser.parse_text(["A list."])
