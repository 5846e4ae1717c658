"""The release's half-finished output folder is taken up where it was left."""

from pathlib import Path

import pytest

from tests.released.artefacts import FINISHED_TEXTS, UNFINISHED_TEXTS, parse_text
from tests.released.parses import assert_same_parses, read, recorded_text

pytestmark = pytest.mark.usefixtures("in_a_copy_of_the_pipeline")

OUTPUT = Path("interrupted/texts")


def resume(status=0):
    parse_text("models/pipeline", "texts", OUTPUT, status)


def states(names):
    """With the time, as a file that is parsed anew may get the same bytes."""
    return [((OUTPUT / name).read_bytes(), (OUTPUT / name).stat().st_mtime_ns) for name in names]


def assert_parsed(name, text):
    assert_same_parses(read(OUTPUT / name), recorded_text(text), from_text=True)


def test_finished_files_are_untouched_and_the_rest_are_written():
    with (OUTPUT / FINISHED_TEXTS[0]).open("a") as file:
        file.write("# Checked by hand.\n")
    before = states(FINISHED_TEXTS)
    assert not any((OUTPUT / name).exists() for name in UNFINISHED_TEXTS)
    resume()
    assert states(FINISHED_TEXTS) == before
    for name in UNFINISHED_TEXTS:
        assert_parsed(name, name)


def test_a_changed_input_is_parsed_anew_unless_its_output_was_edited():
    edited, unedited = FINISHED_TEXTS
    for name in FINISHED_TEXTS:
        Path("texts", name).write_bytes(Path("texts/odd.txt").read_bytes())
    (OUTPUT / edited).write_text("# Checked by hand.\n")
    before = states([edited])
    resume(status=1)
    assert states([edited]) == before
    assert_parsed(unedited, "odd.txt")
