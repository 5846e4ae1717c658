"""`make test-gpu`: the parser trains and parses on a GPU."""

import os
import subprocess

import pytest
import torch

from semiparse_models import Parser
from semiparse_models.network.layers import BiLSTMLayer
from tests.models import toy_language
from tests.models.support import CASES, COMMAND, metrics, train_arguments
from tests.released.artefacts import STORED
from tests.released.parses import assert_same_parses, read, recorded
from tests.support.parameters import ON_A_GPU

pytestmark = ON_A_GPU


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def test_bfloat16_autocast_does_not_run_the_lstms_in_float16():
    layer, inputs = BiLSTMLayer(8, 8).cuda(), torch.randn(2, 5, 8, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert layer(inputs, torch.tensor([5, 3], device="cuda")).dtype == torch.float32


@pytest.mark.parametrize("name", ["hashed", "span", "transformer"])
def test_a_released_model_parses_as_on_the_cpu(name):
    parses = Parser.load(STORED / "models" / name, "cuda").parse(
        read(STORED / "input.conllu"), confidence=True
    )
    assert_same_parses(parses, recorded(name, "confidence"))


def test_raw_text_parses_as_on_the_cpu():
    text = "\n\n".join(path.read_text("utf-8") for path in sorted(CASES.glob("text/*")))
    assert Parser.load(device="cuda").parse_text(text) == Parser.load().parse_text(text)


@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
@pytest.mark.parametrize("loss", ["margin", "crf"])
def test_a_pipeline_trains_and_is_fine_tuned(write, tmp_path, loss, precision):
    """In new processes, as Accelerate keeps its device and precision."""
    treebank, environment = (
        write(toy_language.treebank(150)),
        os.environ | {"ACCELERATE_MIXED_PRECISION": precision},
    )
    first = train_arguments(
        treebank,
        tmp_path / "a",
        "epochs=8",
        f"loss={loss}",
        recipe="pipeline",
        base=toy_language.SMALL_PIPELINE,
    )
    second = [
        "train",
        "--from",
        tmp_path / "a",
        "--train",
        treebank,
        "--dev",
        treebank,
        "--output",
        tmp_path / "b",
        "--epochs",
        "1",
    ]
    for arguments in (first, second):
        subprocess.run([*COMMAND, *arguments], env=environment, check=True)
    assert metrics(tmp_path / "b")[-1]["dev_las"] > 95
