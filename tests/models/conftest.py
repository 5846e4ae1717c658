import os
import sys
from dataclasses import dataclass

import pytest

from semiparse_models.cli import main
from tests.models.support import toy_treebank, train_arguments

os.environ["HF_HUB_OFFLINE"] = "1"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def run_command(*arguments):
    """Run the command in this process, and return its exit status. A traceback fails the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["semiparse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
    return stop.value.code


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


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.conllu"
    path.write_text(toy_treebank(80))
    return path


@pytest.fixture(scope="session")
def toy_model(treebank):
    """A folder with a margin-trained model that has learnt the toy grammar."""
    folder = treebank.parent / "model"
    assert run_command(*train_arguments(treebank, folder, "epochs=15")) == 0
    return folder
