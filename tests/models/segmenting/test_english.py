"""The built-in model on the kinds of text that trip splitters. All are made up, and none was trained on."""

from functools import cache

import pytest

from semiparse_models import Parser
from tests.models.support import CASES, read, words_of

parser = cache(Parser.load)

# A bar ends a sentence. A tilde parts two words that have no space between them.
SPLITS = (CASES / "english-splits.txt").read_text("utf-8").splitlines()
KNOWN_MISSES = ("She has a 13", "We won the game")  # Each loses one end of a sentence.
FILES = {
    "abbreviations": (2, [", ed. (", "in Fig. 4"]),
    "apostrophes": (5, ["parents ' house"]),
    "bullets": (4, []),
    "caps": (4, ["DO N'T", "IT 'S", "CA N'T", "I 'M"]),
    "citations": (5, ["spring . [ 1 ]", "dam . [ 2 ] [ 3 ]", "[ citation needed ]"]),
    "decomposed": (2, ["caf\xe9 . |"]),
    "final-capital": (4, ["B . |", "R&D . |", "C . |"]),
    "heading": (4, ["Annual Report | The", "Results | Sales"]),
    "inch-marks": (5, []),
    "joined": (2, ["an e-mail to the co-founder !!! |", " 👨\u200d👩\u200d👧 "]),
    "paragraph-separator": (2, ["Title |"]),
    "parens": (4, []),
    "quoted-speech": (4, []),
    "rare-abbreviations": (5, ["( feat. Lena )", "remix feat. two", "a fig . |", "Fig. 2a for"]),
    "smiley": (5, []),
    "soft-hyphen": (2, ["neigh\xadbours"]),
    "speech-tag": (4, ['" Is it raining ? " Maria asked . |']),
    "urls": (
        3,
        [
            "( https://example.com/docs/index.html )",
            '" https://www.example.net "',
            "( https://example.org/guide )",
        ],
    ),
    "wed-id": (2, ["They wed in", "His id was"]),
    "zero-width-space": (4, ["sold the bread . | The miller bought flour . | Nobody complained . | The end"]),
}


def analysis(text):
    (sentence,) = parser().parse_text(text)
    return [[word[key] for key in ("lemma", "upos", "xpos", "feats", "head", "deprel")] for word in sentence]


def by_form(name):
    sentences = parser().parse_text((CASES / f"text/{name}.txt").read_text("utf-8"))
    return {word["form"]: word for sentence in sentences for word in sentence}


@pytest.mark.parametrize("name", FILES)
def test_a_hard_file(command, name):
    sentences = read(command("parse", CASES / f"text/{name}.txt", "--format", "text").out)
    found = " | ".join(" ".join(sentence.words) for sentence in sentences)
    count, parts = FILES[name]
    assert len(sentences) == count, found
    assert all(part in found for part in parts), found


def test_other_texts_of_the_same_kinds():
    misses = []
    for split in SPLITS:
        sentences = parser().parse_text(split.replace("~", "").replace(" | ", " "))
        found = " | ".join(" ".join(word["form"] for word in words_of(each)) for each in sentences)
        if found != split.replace("~", " ") and not found.startswith(KNOWN_MISSES):
            misses.append(found)
    assert (len(SPLITS), misses) == (77, [])


@pytest.mark.parametrize(
    ("plain", "typeset"),
    [
        (CASES / "text/soft-hyphen.txt").read_text("utf-8").strip().split("\n\n")[::-1],
        ('"I don\'t know," she said.', "“I don’t know,” she said."),
        ("We met at the caf\xe9.", "We met at the cafe\u0301."),
    ],
)
def test_typography_changes_no_analysis(plain, typeset):
    assert analysis(plain) == analysis(typeset)


def test_every_column_is_filled(command):
    (sentence,) = read(command("parse", "--text", "The children weren't sleeping.").out)
    assert (
        sentence.lines[5]
        == "2\tchildren\tchild\tNOUN\tNNS\tNumber=Plur\t5\tnsubj\t_\tstart_char=4|end_char=12"
    )
    assert sentence.column("LEMMA") == ["the", "child", "be", "not", "sleep", "."]


def test_a_verb_has_one_direct_object():
    words = by_form("two-objects")
    assert [words[form]["deprel"] for form in ("tenant", "drivers", "visitors")] == ["iobj"] * 3
    assert [words[form]["deprel"] for form in ("refund", "bonus", "garden")] == ["obj"] * 3


def test_lemmas_are_words_and_tags_agree():
    words = by_form("lemmas")
    assert [words[form]["lemma"] for form in ("Dogs", "viruses", "buses")] == ["dog", "virus", "bus"]
    assert (words["bark"]["upos"] == "VERB") == ("Tense" in (words["bark"]["feats"] or {}))


def test_a_word_that_only_ends_like_a_contraction_stays_whole():
    (sentence,) = parser().parse_text("I cannot tie these vans a knot.")
    assert " ".join(word["form"] for word in sentence) == "I cannot can not tie these vans a knot ."
