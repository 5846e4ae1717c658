"""Writes `stored/` from made-up sentences, whose trees are model-labelled.

Copy this package into a checkout of the release (257c421), and there run
`PYTHONPATH=models python -m tests.released.write_stored`.
"""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import conllu
import torch

from semiparse import Eisner
from semiparse_models import Parser
from semiparse_models.network.model import Model
from semiparse_models.training.trainer import Trainer
from tests.models.support import conll, toy_treebank
from tests.models.test_transformer import wordpiece
from tests.released.artefacts import MODELS, MODES, PARENTS, RUNS, STORED, K, parse, settings, train

MARGIN = 0.01
ODD_SENTENCES = [
    "Hello/INTJ",
    "The/DET Apollo-11/NOUN finds/VERB -LRB-/PUNCT a/DET cafe\u0301/NOUN -RRB-/PUNCT",
    f"a/DET {'long' * 20}est/ADJ bird/NOUN likes/VERB ``/PUNCT 猫/NOUN ''/PUNCT",
]
# No dropout and a smooth loss: a resumed run then depends on no random numbers, and rounding stays small.
RECIPE = """version = 1
extends = "{parent}"
loss = "crf"
epochs = 12

{embedder}

[network]
tag_size = 4
lstm_layers = 2
lstm_size = 8
arc_size = 12
span_size = 12
boundary_size = 12
sibling_size = 4
label_size = 12
dropout = 0.0

[training]
learning_rate = 0.02
update_words = 60
checkpoint_minutes = 0
"""
HASHED = "[hashed]\nbuckets = 256\nsize = 4\ndropout = 0.0"
TRANSFORMER = '[transformer]\nname = "encoder"'


def start(folder):
    torch.set_num_threads(1)
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "recipes").mkdir(parents=True)
    os.chdir(folder)  # The recipes name the encoder by a relative path.


def write_unparsed(treebank, odd_sentences):
    words = (each.filter(id=lambda number: isinstance(number, int)) for each in conllu.parse(treebank))
    toy = [[(word["form"], word["upos"]) for word in each] for each in words]
    odd = [[word.rsplit("/", 1) for word in sentence.split()] for sentence in odd_sentences]
    unparsed = (conll(*((word, tag, "_", "_") for word, tag in sentence)) for sentence in toy + odd)
    Path("input.conllu").write_text("".join(unparsed), "utf-8")


def write_inputs():
    Path("train.conllu").write_text(toy_treebank(40))
    Path("dev.conllu").write_text(toy_treebank(8, seed=1))
    write_unparsed(toy_treebank(5, seed=2), ODD_SENTENCES)
    torch.manual_seed(0)
    tokenizer, encoder = wordpiece(None)
    encoder.config.hidden_dropout_prob = encoder.config.attention_probs_dropout_prob = 0.0
    tokenizer.save_pretrained("encoder")
    encoder.save_pretrained("encoder")
    Path("recipes/hashed.toml").write_text(RECIPE.format(parent="tiny", embedder=HASHED))
    Path("recipes/transformer.toml").write_text(RECIPE.format(parent="small", embedder=TRANSFORMER))


def least_margin(model, more_sentences=()):
    """By how much the closest choice of a tree, a rank, a label or a mark is won."""
    gaps, label_scores = [], Model.label_scores

    def watched(*arguments):
        both = label_scores(*arguments)
        gaps.extend(-scores.topk(2).values.diff() for scores in both)
        return both

    parser, sentences = Parser.load(model), conllu.parse(Path("input.conllu").read_text("utf-8"))
    sentences += more_sentences
    with patch.object(Model, "label_scores", watched):
        parser.kbest(sentences, K)
        parser.parse(sentences, mbr=True)
    trees = parser.distribution(sentences)
    # Twice K, as two candidates may become one tree when their arcs are lowered.
    for best in (trees.kmax(2 * K + 1), Eisner(trees.arc_marginals, trees.lengths).kmax(2)):
        gaps.append(-best.diff(dim=0)[best[1:].isfinite()])
    return torch.cat([gap.flatten() for gap in gaps]).min().item()


def train_without_ties(recipe, model, *options, margin=least_margin):
    """Returns the first seed that gives no close choice."""
    for seed in range(1, 31):
        train(recipe, model, *options, "--seed", seed, "--overwrite")
        if margin(model) > MARGIN:
            return seed
    raise RuntimeError(f"every seed leaves {model} a close choice")


def write_parses(name, modes=MODES):
    Path("parses", name).mkdir(parents=True)
    for mode in modes:
        parse(f"models/{name}", mode, f"parses/{name}/{mode}.conllu", Path())


def write_model(system):
    changes = [part for change in MODELS[system] for part in ("--set", change)]
    train_without_ties("recipes/hashed.toml", f"models/{system}", "--system", system, *changes)
    write_parses(system)


def train_until_interrupted(recipe, folder, seed, loop=Trainer):
    """It stops within an epoch."""
    checkpoint = loop.checkpoint

    def interrupt(trainer):
        checkpoint(trainer)
        if (trainer.state.epoch, trainer.state.update) == (9, 2):
            raise KeyboardInterrupt

    with patch.object(loop, "checkpoint", interrupt):
        train(recipe, folder, "--seed", seed, status=130)


def write_run(name):
    """An interrupted run, and under `models/` the same run unbroken."""
    recipe = f"recipes/{name}.toml"
    seed = train_without_ties(recipe, f"models/{name}")
    write_parses(name)
    train_until_interrupted(recipe, f"interrupted/{name}", seed)


def write_recipe(parent):
    """It inherits all that it can without a download or a slow run."""
    recipe = Path(f"recipes/extends-{parent}.toml")
    embedder = "[hashed]\nbuckets = 256" if parent == "tiny" else TRANSFORMER
    network = "[network]\nlstm_size = 8\nsibling_size = 4"
    recipe.write_text(f'version = 1\nextends = "{parent}"\nepochs = 1\n\n{embedder}\n\n{network}\n')
    with TemporaryDirectory() as model:
        train(recipe, model)
        recipe.with_suffix(".json").write_text(json.dumps(settings(model), indent=2) + "\n")


if __name__ == "__main__":
    start(STORED)
    write_inputs()
    for system in MODELS:
        write_model(system)
    for name in RUNS:
        write_run(name)
    for parent in PARENTS:
        write_recipe(parent)
