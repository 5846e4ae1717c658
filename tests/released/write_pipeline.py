"""Writes `stored_pipeline/` from made-up sentences, whose trees and tags are model-labelled.

Copy this package into a checkout of release 0.2.0 (329aef2), and there run
`PYTHONPATH=models python -m tests.released.write_pipeline`.
"""

# The imports name modules of that release, which the import sorter cannot find here.
# ruff: noqa: I001

from pathlib import Path
from unittest.mock import patch

import conllu
import torch

from semiparse_models import Parser
from semiparse_models.corpus.ledger import Ledger
from semiparse_models.network.tagger import Tagger
from semiparse_models.parsing import labelling
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.training.segmenter_trainer import SegmenterTrainer
from semiparse_models.training.trainer import Trainer
from tests.models import toy_language
from tests.models.support import toy_treebank
from tests.released.artefacts import PIPELINE, TAGGER_MODES, TEXTS, UNFINISHED_TEXTS, K, parse_text
from tests.released.write_format_2 import SPELT_ODDLY
from tests.released.write_stored import (
    HASHED,
    RECIPE,
    least_margin,
    start,
    train_until_interrupted,
    train_without_ties,
    write_parses,
    write_unparsed,
)

MODEL, RECIPE_FILE = "models/pipeline", "recipes/pipeline.toml"
TABLES = f"""{HASHED}

[tagger]
size = 12

[segmenter]
buckets = 512
size = 4
lstm_layers = 1
lstm_size = 8
dropout = 0.0
learning_rate = 0.02
passes = 1
update_words = 100"""
ODD_TEXT = (
    "Lumos gekaptt sol\nmare del cafe\u0301s. “Taru mir 12 holmske!”\n\n"
    "• Virna laud pes\u00adko\n• DAKRA MIR 猫.\n"
)


def both_languages(size, seed):
    """One has lemmas, features and multiword tokens, and the other has crossing arcs."""
    return toy_language.treebank(2 * size, seed) + toy_treebank(size, seed)


def write_inputs():
    Path("train.conllu").write_text(both_languages(16, seed=0))
    Path("dev.conllu").write_text(both_languages(4, seed=1))
    write_unparsed(both_languages(3, seed=2), SPELT_ODDLY)
    Path(RECIPE_FILE).write_text(RECIPE.format(parent="pipeline", embedder=TABLES))
    for seed, name in enumerate(TEXTS, 3):
        lines = [each.metadata["text"] for each in conllu.parse(toy_language.treebank(3, seed))]
        text = ODD_TEXT if name == "odd.txt" else "{} {}\n\n{}\n".format(*lines)
        Path("texts", name).parent.mkdir(parents=True, exist_ok=True)
        Path("texts", name).write_text(text, "utf-8")


def least_pipeline_margin(model):
    """It also covers each cut, expansion, tag and lemma, and where the pointer lowers an arc."""
    gaps = []

    def watching(owner, name, gaps_of):
        original = getattr(owner, name)

        def watched(*arguments):
            result = original(*arguments)
            gaps.extend(gaps_of(result, *arguments))
            return result

        return patch.object(owner, name, watched)

    def lead(scores):
        return -scores.topk(2).values.diff()

    def of_pointer(_, pointer, mark_scores, arcs):
        b, h, d = arcs.unbind(1)
        lifted = mark_scores[:, 1:].logsumexp(1) - mark_scores[:, 0]
        odds = pointer[b, :, d] + (lifted - pointer[b, h, d])[:, None]
        best = odds.sort().values
        return [odds.abs(), best.diff()[best[:, :-1] > 0]]

    parser = Parser.load(model)
    with (
        watching(Segmenter, "forward", lambda reading, *_: [lead(reading.chain.kmax(2).T)]),
        watching(Segmenter, "expansion_scores", lambda scores, *_: [lead(scores)]),
        watching(Tagger, "forward", lambda heads, *_: map(lead, heads.values())),
        watching(labelling, "_gains", of_pointer),
    ):
        split = [each for name in TEXTS for each in parser.parse_text(Path("texts", name).read_text("utf-8"))]
        given = conllu.parse(Path("input.conllu").read_text("utf-8"))
        parser.kbest(given, K, tag=True)
        parser.parse(given, mbr=True)
    return min(least_margin(model, split), torch.cat([gap.flatten() for gap in gaps]).min().item())


def write_corpus():
    """A folder that was stopped half-way, and under `parses/` the same folder unbroken."""
    add = Ledger.add

    def interrupt(ledger, name, *arguments):
        add(ledger, name, *arguments)
        if name == UNFINISHED_TEXTS[0]:  # The hardest case: it has its line in the ledger, and no file.
            raise KeyboardInterrupt

    parse_text(MODEL, "texts", "parses/texts")
    with patch.object(Ledger, "add", interrupt):
        parse_text(MODEL, "texts", "interrupted/texts", status=130)


if __name__ == "__main__":
    start(PIPELINE)
    write_inputs()
    seed = train_without_ties(RECIPE_FILE, MODEL, margin=least_pipeline_margin)
    write_parses("pipeline", TAGGER_MODES)
    train_until_interrupted(RECIPE_FILE, "interrupted/segmenter", seed, SegmenterTrainer)
    train_until_interrupted(RECIPE_FILE, "interrupted/parser", seed, Trainer)
    write_corpus()
