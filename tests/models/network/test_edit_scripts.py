"""Edit scripts, and the table that finds those that apply to a word."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from semiparse_models.network.edit_scripts import EditScript, EditTable, distinct_edits, edit_between
from tests.models.support import seeded

WORDS = st.text("abcé -", min_size=1, max_size=8)


def fits(edit, word):
    return (
        EditTable([EditScript(), edit]).mask_inapplicable(torch.zeros(1, 2), [word])[0, 1].isfinite().item()
    )


@seeded
@given(WORDS, WORDS)
def test_an_edit_turns_its_source_into_its_target(source, target):
    edit = edit_between(source, target)
    assert fits(edit, source)
    assert edit.apply(source) == target


@pytest.mark.parametrize(
    ("example", "word", "result"),
    [
        (("ponies", "pony"), "Cities", "City"),
        (("gemacht", "machen"), "gesagt", "sagen"),
        (("locumque", "locum\tque"), "suasque", "suas\tque"),
        (("İzmir'de", "İzmir"), "İznik’de", "İznik"),
    ],
)
def test_an_edit_carries_over(example, word, result):
    table = EditTable(distinct_edits([example]))
    assert table.mask_inapplicable(torch.zeros(1, 2), [word]).tolist() == [[0, 0]]
    assert table.edits[1].apply(word) == result


def test_an_edit_with_no_stem_is_for_one_word():
    assert [fits(edit_between("is", "be"), word) for word in ("is", "this")] == [True, False]


@seeded
@given(st.lists(st.tuples(WORDS, WORDS), max_size=20), WORDS)
def test_the_table_finds_the_edits_that_fit(pairs, word):
    edits = distinct_edits(pairs)
    scores = EditTable(edits).mask_inapplicable(torch.zeros(1, len(edits)), [word])
    assert edits[0] == EditScript()
    assert scores[0].isfinite().tolist() == [
        bool(re.fullmatch(f"{edit.old_start}{'.+' * edit.has_stem}{edit.old_end}", word)) for edit in edits
    ]
