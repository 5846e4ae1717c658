"""Comparing parses with those that the release gave."""

import conllu
import pytest

from tests.released.artefacts import PIPELINE, STORED

# Kernels may round differently. Every recorded choice is won by at least ten times as much.
TOLERANCE = 1e-3


def read(path):
    return conllu.parse(path.read_text(encoding="utf-8"))


def recorded(model, mode, stored=STORED):
    return read(stored / "parses" / model / f"{mode}.conllu")


def recorded_text(name):
    return read(PIPELINE / "parses/texts" / name)


def assert_same_parses(found, expected, from_text=False):
    """The output for raw text may gain comments and keys in MISC, and number its sentences otherwise."""
    same_notes = assert_promised_notes if from_text else assert_same_notes
    for sentence, original in zip(found, expected, strict=True):
        same_notes(sentence.metadata, original.metadata)
        for word, original_word in zip(sentence, original, strict=True):
            assert {**word, "misc": None} == {**original_word, "misc": None}
            same_notes(word["misc"] or {}, original_word["misc"] or {})


def assert_promised_notes(found, expected):
    promised = {"text", "tree_prob", "SpaceAfter", "HeadProb", "LabelProb"}
    assert_same_notes(*({key: notes[key] for key in promised & notes.keys()} for notes in (found, expected)))


def assert_same_notes(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if key == "tree_prob":  # It may be tiny, and is written to four significant digits.
            assert float(found[key]) == pytest.approx(float(value), rel=2 * TOLERANCE)
        elif key in ("HeadProb", "LabelProb", "score"):
            assert float(found[key]) == pytest.approx(float(value), abs=TOLERANCE)
        else:
            assert found[key] == value
