"""What the commands share: starting, devices, and options given twice."""

import subprocess
import sys
from importlib import metadata

import pytest

from semiparse_models import InputError, Parser
from tests.models.support import CASES, CLEAN, metrics, read, toy_treebank, train_arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["--version"],
        ["train", "--help"],
        ["evaluate", CLEAN, CLEAN],
        ["show", CLEAN],
        ["select", CASES / "dialects/stale-probabilities.conllu"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_that_needs_no_tensor_imports_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "semiparse_models", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert imported & {"typer", "torch"} == {"typer"}


def test_the_version_is_the_packages(command):
    assert command("--version").out == f"semiparse {metadata.version('semiparse')}\n"


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", "xla", ""])
def test_an_absent_device_is_named(command, treebank, tmp_path, device):
    message = f"the device '{device}' is not available: PyTorch finds cpu"
    assert message in command("parse", CLEAN, "--device", device, status=1).err
    assert message in command(*train_arguments(treebank, tmp_path), "--device", device, status=1).err
    with pytest.raises(InputError, match=message):
        Parser.load(device=device)


def test_the_cpu_can_be_chosen(command, treebank, tmp_path):
    command(*train_arguments(treebank, tmp_path, "epochs=1"), "--device", "cpu")
    assert len(read(command("parse", CLEAN, "--model", tmp_path, "--device", "cpu").out)) == 2


def test_repeated_treebanks_are_joined(command, write, tmp_path):
    first, second = toy_treebank(5), toy_treebank(7, seed=1)
    more = ["--train", write(second, "b"), "--dev", tmp_path / "b"]
    command(*train_arguments(write(first.rstrip(), "a"), tmp_path / "apart", "epochs=1"), *more)
    command(*train_arguments(write(first + second), tmp_path / "joined", "epochs=1"))
    assert metrics(tmp_path / "apart")[0]["sentences"] == 12
    apart, joined = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("apart", "joined"))
    assert apart == joined  # Their headers hold the dev scores too.


def test_repeated_texts_are_all_parsed(command):
    parsed = read(command("parse", "--text", "Rain fell", "--text", "Dogs bark").out)
    assert [sentence.words for sentence in parsed] == [["Rain", "fell"], ["Dogs", "bark"]]
