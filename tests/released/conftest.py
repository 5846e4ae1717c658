import shutil

import pytest

from tests.released.artefacts import STORED

pytest.register_assert_rewrite("tests.released.parses")


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    """Training writes beside the stored files, and finds the encoder by a relative path."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
