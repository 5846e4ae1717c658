"""Writes `stored_format_2/` from made-up sentences, whose trees are model-labelled.

Copy this package into a checkout of e7cb0d5, which brought in version 2 of the model folder, and there run
`PYTHONPATH=models python -m tests.released.write_format_2`. That commit also needs the package `sentencex`.
"""

from pathlib import Path

from tests.models.support import conll, toy_treebank
from tests.released.artefacts import FORMAT_2
from tests.released.write_stored import (
    HASHED,
    ODD_SENTENCES,
    RECIPE,
    start,
    train_without_ties,
    write_parses,
    write_unparsed,
)

# Version 2 has further labels for roots, and undoes backslashes. It does not yet straighten quotes.
OTHER_ROOT = conll(("Hello", "INTJ", 0, "greeting")) * 4
SPELT_ODDLY = [*ODD_SENTENCES, r"a/DET cat\/dog/NOUN sees/VERB the/DET bird’s/NOUN \*/PUNCT"]

if __name__ == "__main__":
    start(FORMAT_2)
    Path("train.conllu").write_text(toy_treebank(40) + OTHER_ROOT)
    Path("dev.conllu").write_text(toy_treebank(8, seed=1))
    write_unparsed(toy_treebank(5, seed=2), SPELT_ODDLY)
    Path("recipes/hashed.toml").write_text(RECIPE.format(parent="tiny", embedder=HASHED))
    train_without_ties("recipes/hashed.toml", "models/format-2")
    write_parses("format-2")
