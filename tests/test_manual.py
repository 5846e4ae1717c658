"""The manual's examples, pictures and notebooks run, and the site builds."""

import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual import ROOT, python_blocks, run_examples

DOCS = ROOT / "docs"
PAGES = [page for page in [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))] if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    for picture in tmp_path.glob("*.svg"):
        stored = DOCS / "images" / picture.name
        assert picture.read_bytes() == stored.read_bytes(), f"{stored.name} is not what {page.name} draws"


class TestNotebooks:
    @pytest.mark.parametrize("path", sorted(DOCS.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
    def test_it_runs_and_is_stored_with_its_outputs(self, path, tmp_path):
        def kinds_of_output(notebook):
            return [
                {output.output_type for output in cell.get("outputs", [])} - {"stream"}
                for cell in notebook.cells
            ]

        stored = nbformat.read(path, as_version=4)
        fresh = NotebookClient(nbformat.read(path, as_version=4), timeout=300).execute(cwd=str(tmp_path))
        assert kinds_of_output(fresh) == kinds_of_output(stored)


def test_the_site_builds_in_strict_mode(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "margin_loss" in (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
