"""Fixtures for the parser's tests: the command, run in this process, and toy models that tests share."""

import gc
import os
from dataclasses import dataclass
from functools import cache

import pytest
import typer.main

from semiparse_models.storage import serialization
from semiparse_models.storage.folder import CHECKPOINT, DEFAULT_MODEL
from semiparse_models.training import trainer
from tests.models.support import run_command, toy_treebank, train_arguments

os.environ["HF_HUB_OFFLINE"] = "1"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(scope="package", autouse=True)
def _built_once():
    """Hundreds of tests run a command. They share its option parser, and the built-in model's networks."""

    def sharing_the_built_in(load):
        built_in = cache(lambda: load(DEFAULT_MODEL))
        return lambda folder: built_in() if folder == DEFAULT_MODEL else load(folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        for name in ("load_model", "load_segmenter"):
            patch.setattr(serialization, name, sharing_the_built_in(getattr(serialization, name)))
        gc.freeze()  # Or each full collection would scan the objects of every imported library.
        yield


@pytest.fixture
def command(capfd):
    def run(*arguments, status=0):
        capfd.readouterr()
        outcome = Outcome(run_command(*arguments), *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="input.conllu"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


@pytest.fixture
def without_checkpoints(monkeypatch):
    """For fine-tuning the built-in model, where writing a checkpoint takes longer than a toy epoch."""
    monkeypatch.setattr(trainer, "save_checkpoint", lambda folder, *_: (folder / CHECKPOINT).touch())


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.conllu"
    path.write_text(toy_treebank(80))
    return path


@pytest.fixture(scope="session")
def few(treebank):
    """A treebank for a test that trains, but does not care what the model learns."""
    path = treebank.with_name("few.conllu")
    path.write_text(toy_treebank(10))
    return path


@pytest.fixture(scope="session")
def toy_model(treebank):
    """A folder with a margin-trained model that has learnt the toy grammar."""
    folder = treebank.parent / "model"
    (dev := treebank.with_name("dev.conllu")).write_text(toy_treebank(20))
    assert run_command(*train_arguments(treebank, folder, "epochs=15", dev=dev)) == 0
    return folder
