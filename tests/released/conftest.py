import shutil

import pytest

from tests.released.artefacts import PIPELINE, STORED


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    """Training writes beside the stored files, and finds the encoder by a relative path."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.fixture
def in_a_copy_of_the_pipeline(tmp_path, monkeypatch):
    """Its paths and times are new, as after a user has moved their work to another disk."""
    monkeypatch.chdir(shutil.copytree(PIPELINE, tmp_path / "stored", copy_function=shutil.copyfile))
