"""The Python examples of the release's manual still run."""

import pytest

from tests.manual import run_examples
from tests.released.examples import EXAMPLES


@pytest.mark.parametrize("page", sorted(EXAMPLES.iterdir()), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some save pictures.
    run_examples(page)
