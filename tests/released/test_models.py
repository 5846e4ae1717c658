"""The release's model folders parse as they did."""

import pytest

from semiparse_models import Parser
from tests.released.artefacts import MODELS, MODES, RUNS, STORED, parse
from tests.released.parses import assert_same_parses, read, recorded

pytestmark = pytest.mark.parametrize("model", [*MODELS, *RUNS])


@pytest.mark.parametrize("mode", MODES)
def test_the_command_gives_the_recorded_parses(model, mode, tmp_path):
    parse(STORED / "models" / model, mode, tmp_path / "parsed.conllu")
    assert_same_parses(read(tmp_path / "parsed.conllu"), recorded(model, mode))


def test_the_parser_gives_the_recorded_parses(model):
    parses = Parser.load(STORED / "models" / model).parse(read(STORED / "input.conllu"), confidence=True)
    assert_same_parses(parses, recorded(model, "confidence"))
