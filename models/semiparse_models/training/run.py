"""A training run from start to end: checking the inputs, and claiming the output folder."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from semiparse_models.errors import InputError
from semiparse_models.network.building import build_embedder
from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import require_tags
from semiparse_models.recipes import Recipe
from semiparse_models.storage.files import remove, remove_partials
from semiparse_models.storage.folder import CONFIG, ENCODER, WEIGHTS, load_config, save_description
from semiparse_models.training.checkpoint import CHECKPOINT, State
from semiparse_models.training.examples import make_examples, make_vocabulary
from semiparse_models.training.trainer import METRICS, Trainer
from semiparse_models.treebank.conll import read_treebank
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_RUN_FILES = (WEIGHTS, CHECKPOINT, CONFIG, ENCODER, METRICS)


def train(
    recipe: Recipe,
    train_path: Path,
    dev_path: Path,
    folder: Path,
    *,
    resume: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
) -> None:
    """Train a model into `folder`. Nothing there changes until every input has been checked."""
    accelerator = _start_accelerator()
    resuming = resume and (folder / CHECKPOINT).exists()
    if resume and (folder / CONFIG).exists():
        _check_same_recipe(folder, recipe)
        if not resuming and (folder / WEIGHTS).exists():
            logger.info("the run in %s has already finished", folder)
            return
    elif not overwrite and any((folder / name).exists() for name in _RUN_FILES):
        advice = "" if resume else ", or --resume to go on training it"
        raise InputError(f"{folder} already holds a model's files: give --overwrite to replace them{advice}")

    sentences, dev = _read(train_path, encoding, recipe), _read(dev_path, encoding, recipe)
    examples, counts = make_examples(sentences, recipe)
    dev = _usable_dev(dev, recipe)
    logger.info(
        "%(sentences)d sentences, %(words)d words; %(lifted_arcs)d non-projective arcs lifted; "
        "%(dropped_arcs)d arcs of partial trees treated as unknown, as no projective tree holds them",
        counts,
    )
    torch.manual_seed(recipe.seed)
    model = Model(build_embedder(recipe), recipe, make_vocabulary(examples))
    digest = hashlib.sha256("".join(map(str, [*sentences, *dev])).encode()).hexdigest()
    trainer = Trainer(accelerator, model, dev, folder, State(digest))
    if resuming:
        trainer.resume()
    accelerator.wait_for_everyone()  # All have looked at the folder before one changes it.
    if accelerator.is_main_process:
        for name in _RUN_FILES:
            remove_partials(folder / name)
        if not resuming:
            for name in _RUN_FILES:
                remove(folder / name)
            save_description(model, folder)
            trainer.record("started", **counts, processes=accelerator.num_processes)
            trainer.checkpoint()
    trainer.run(examples)
    accelerator.wait_for_everyone()
    accelerator.end_training()


def _start_accelerator() -> Accelerator:
    # Accelerate joins several CPU processes only when told that there is no GPU to wait for.
    on_cpus = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.accelerator.is_available()
    # Some encoders have weights that no word vector depends on.
    options = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    accelerator = Accelerator(cpu=on_cpus, kwargs_handlers=[options])
    if not accelerator.is_main_process:
        logging.getLogger("semiparse_models").setLevel(logging.ERROR)
    return accelerator


def _read(path: Path, encoding: str | None, recipe: Recipe) -> list[Sentence]:
    sentences = read_treebank(path, encoding)
    if not sentences:
        raise InputError(f"{path}: there are no sentences")
    if recipe.tags:
        require_tags(sentences)
    return sentences


def _usable_dev(dev: Sequence[Sentence], recipe: Recipe) -> list[Sentence]:
    trees = [read_tree(sentence, partial=recipe.loss == "crf") for sentence in dev]
    usable = [
        sentence
        for sentence, heads in zip(dev, trees, strict=True)
        if max(heads) >= 0 and len(sentence) <= recipe.training.max_words
    ]
    if not usable:
        raise InputError(f"{dev[0].source}: no sentence has heads and is within training.max_words")
    if len(usable) < len(dev):
        logger.warning("%d dev sentences are left out: too long, or without heads", len(dev) - len(usable))
    return usable


def _check_same_recipe(folder: Path, recipe: Recipe) -> None:
    before = load_config(folder).recipe
    if changed := [key for key, value in recipe if value != getattr(before, key)]:
        raise InputError(
            f"cannot resume {folder}: the run began with other settings for {', '.join(changed)}"
        )
