"""Comparing parses with those that the release gave."""

import conllu
import pytest

from tests.released.artefacts import STORED

# Kernels may round differently. Every recorded choice is won by at least ten times as much.
TOLERANCE = 1e-3


def read(path):
    return conllu.parse(path.read_text(encoding="utf-8"))


def recorded(model, mode):
    return read(STORED / "parses" / model / f"{mode}.conllu")


def assert_same_parses(found, expected):
    for sentence, original in zip(found, expected, strict=True):
        assert_same_notes(sentence.metadata, original.metadata)
        for word, original_word in zip(sentence, original, strict=True):
            assert {**word, "misc": None} == {**original_word, "misc": None}
            assert_same_notes(word["misc"] or {}, original_word["misc"] or {})


def assert_same_notes(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if key == "tree_prob":  # It may be tiny, and is written to four significant digits.
            assert float(found[key]) == pytest.approx(float(value), rel=2 * TOLERANCE)
        elif key in ("HeadProb", "LabelProb", "score"):
            assert float(found[key]) == pytest.approx(float(value), abs=TOLERANCE)
        else:
            assert found[key] == value
