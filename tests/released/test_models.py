"""The releases' model folders parse as they did."""

import conllu
import pytest

from semiparse_models import Parser
from tests.released.artefacts import FORMAT_2, MODELS, MODES, PIPELINE, RUNS, STORED, TEXTS, parse, parse_text
from tests.released.parses import assert_same_parses, read, recorded, recorded_text

FOLDERS = dict.fromkeys([*MODELS, *RUNS], STORED) | {"format-2": FORMAT_2, "pipeline": PIPELINE}
CASES = [*((model, mode) for model in FOLDERS for mode in MODES), ("pipeline", "tag")]


@pytest.mark.parametrize(("model", "mode"), CASES)
def test_the_command_gives_the_recorded_parses(model, mode, tmp_path):
    stored = FOLDERS[model]
    parse(stored / "models" / model, mode, tmp_path / "parsed.conllu", stored)
    assert_same_parses(read(tmp_path / "parsed.conllu"), recorded(model, mode, stored))


@pytest.mark.parametrize("model", FOLDERS)
def test_the_parser_gives_the_recorded_parses(model):
    stored = FOLDERS[model]
    parses = Parser.load(stored / "models" / model).parse(read(stored / "input.conllu"), confidence=True)
    assert_same_parses(parses, recorded(model, "confidence", stored))


def test_the_parser_gives_the_recorded_tags():
    parser = Parser.load(PIPELINE / "models/pipeline")
    parses = parser.parse(read(PIPELINE / "input.conllu"), confidence=True, tag=True)
    assert_same_parses(parses, recorded("pipeline", "tag", PIPELINE))


@pytest.mark.parametrize("name", TEXTS)
def test_raw_text_gives_the_recorded_parses(name, tmp_path):
    model, source = PIPELINE / "models/pipeline", PIPELINE / "texts" / name
    parse_text(model, source, tmp_path / "parsed.conllu")
    assert_same_parses(read(tmp_path / "parsed.conllu"), recorded_text(name), from_text=True)
    parses = Parser.load(model).parse_text(source.read_text("utf-8"), confidence=True)
    # Read back, as a multiword token's empty columns are `None` in Python and `_` from a file.
    written = conllu.parse("".join(each.serialize() for each in parses))
    assert_same_parses(written, recorded_text(name), from_text=True)
