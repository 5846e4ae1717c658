"""A training run from start to end: checking the inputs, then training into the output folder."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import patch_environment

from semiparse_models.errors import InputError
from semiparse_models.evaluation.attachment import check_convention
from semiparse_models.network.building import untrained_model, untrained_segmenter
from semiparse_models.network.devices import usable_device
from semiparse_models.parsing.tags import require_own_tags, require_tags
from semiparse_models.recipes.loading import dotted
from semiparse_models.recipes.schema import Recipe
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.storage.folder import Config, load_config, save_description, save_weights
from semiparse_models.storage.layout import CONFIG, SEGMENTER, WEIGHTS
from semiparse_models.storage.lock import locked
from semiparse_models.training import claim
from semiparse_models.training.card import write_card
from semiparse_models.training.checkpoint import CHECKPOINT, State, load_checkpoint
from semiparse_models.training.examples import make_examples, make_vocabulary
from semiparse_models.training.loop import Loop
from semiparse_models.training.passages import conventions_of
from semiparse_models.training.segmenter_trainer import SegmenterTrainer
from semiparse_models.training.source import Source
from semiparse_models.training.trainer import Trainer
from semiparse_models.treebank.columns import UPOS
from semiparse_models.treebank.conll import require_treebank
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import tokens_of

logger = logging.getLogger(__name__)

_UD_FILE = re.compile(r"([a-z]{2,3})_[a-z\d]+-ud-")  # As in wo_wtb-ud-train.conllu.


def train(
    recipe: Recipe,
    train_paths: Sequence[Path],
    dev_paths: Sequence[Path],
    folder: Path,
    *,
    source: Source | None = None,
    resume: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
    device: str | None = None,
) -> None:
    """Train a model into `folder`. Nothing there changes until every input has been checked."""
    accelerator = _start_accelerator(device)
    if source:
        source.refuse_as_output(folder)
    with ExitStack() as stack:
        if accelerator.is_main_process:
            stack.enter_context(locked(folder, "training"))
            stack.enter_context(claim.keeping_access(folder))
        has_checkpoint, has_weights = (folder / CHECKPOINT).exists(), (folder / WEIGHTS).exists()
        claim.refuse_foreign_files(folder, keeping_encoder=resume and (has_checkpoint or has_weights))
        begun = None
        if resume and (folder / CONFIG).exists():
            config = load_config(folder)
            _check_same_recipe(folder, config.recipe, recipe)
            if has_checkpoint:
                begun = config
            elif has_weights:
                logger.info("the run in %s has already finished", folder)
                return
        elif not overwrite and claim.holds_a_run(folder):
            advice = "" if resume else ", or --resume to go on training it"
            raise InputError(
                f"{folder} already holds a model's files: give --overwrite to replace them{advice}"
            )
        sentences, dev = _read(train_paths, encoding, recipe), _read(dev_paths, encoding, recipe)
        trainer = _run(accelerator, begun.recipe if begun else recipe, source, sentences, dev, folder, begun)
        if accelerator.is_main_process:
            trainer.finish(source.undone_temperatures(trainer.recipe) if source else {})
            write_card(folder, trainer.model, trainer.state.metrics, train_paths, source)
            (folder / CHECKPOINT).unlink()
        accelerator.wait_for_everyone()
    accelerator.end_training()


def _run(
    accelerator: Accelerator,
    recipe: Recipe,
    source: Source | None,
    sentences: Sequence[Sentence],
    dev: Sequence[Sentence],
    folder: Path,
    begun: Config | None,
) -> Trainer:
    examples, counts = make_examples(sentences, recipe)
    dev = dev and _usable_dev(dev, recipe)
    torch.manual_seed(recipe.seed)
    known = source.model.vocabulary if source else None
    vocabulary = begun.vocabulary if begun else make_vocabulary(examples, known)
    if source:
        model = source.grown_model(recipe, vocabulary)
    else:
        model = untrained_model(recipe, vocabulary, begun.spelling if begun else None)
    if recipe.tags:
        require_own_tags(dev, model.vocabulary)
    segmenter, trains_segmenter = _segmenter(recipe, source, sentences, begun)
    data = _digest([*sentences, *dev]) + (source.fingerprint if source else "")
    fresh = State(data, "segmenter" if trains_segmenter else "parser")
    state, tensors = load_checkpoint(folder, data) if begun else (fresh, {})

    def begin(first: Loop[Any]) -> None:
        if begun:
            first.resume(tensors)
        accelerator.wait_for_everyone()  # All have looked at the folder before one changes it.
        if accelerator.is_main_process:
            claim.remove_leftovers(folder)
            if not begun:
                claim.remove_run(folder)
                save_description(model, folder, segmenter, _language(recipe, sentences, source))
                if segmenter and not trains_segmenter:
                    save_weights(segmenter, recipe, folder / SEGMENTER, {})
                first.record("started", **counts, processes=accelerator.num_processes)
                if source and dev:
                    first.record("source", **source.score(dev, recipe, accelerator.device))
                first.checkpoint()

    if segmenter and state.stage == "segmenter":
        with torch.random.fork_rng(devices=[]):  # The parser's random numbers do not depend on it.
            begin(first := SegmenterTrainer(accelerator, segmenter, recipe, sentences, dev, folder, state))
            first.run(start_competes=bool(dev and source and source.segmenter))
        accelerator.free_memory()
        trainer = Trainer(accelerator, model, examples, dev, folder, state.for_the_parser())
    else:
        begin(trainer := Trainer(accelerator, model, examples, dev, folder, state))
    # A column that the source lacks is not yet learnt, whatever the LAS.
    trainer.run(start_competes=bool(dev and known and known.columns == vocabulary.columns))
    return trainer


def _segmenter(
    recipe: Recipe, source: Source | None, sentences: Sequence[Sentence], begun: Config | None
) -> tuple[Segmenter | None, bool]:
    """As training starts from it, and whether it is to be trained."""
    if recipe.segmenter is None:
        return None, False
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        if not (source and source.segmenter):
            return untrained_segmenter(recipe.segmenter, conventions_of(sentences)), True
        if all(token.space for sentence in sentences for token in tokens_of(sentence)):
            logger.info("the segmenter stays as it is, as these sentences have a space after every token")
            return source.grown_segmenter(recipe.segmenter, source.segmenter.conventions), False
        conventions = (begun and begun.conventions) or conventions_of(sentences, source.segmenter.conventions)
        return source.grown_segmenter(recipe.segmenter, conventions), True


def _language(recipe: Recipe, sentences: Sequence[Sentence], source: Source | None) -> str | None:
    """The recipe's; or the one that the files' names give; or else that of the model that is fine-tuned."""
    names = (_UD_FILE.match(Path(name).name) for name in {sentence.source for sentence in sentences})
    if recipe.language or not (codes := {found[1] for found in names if found}):
        return recipe.language or (source.language if source else None)
    return codes.pop() if len(codes) == 1 else None


def _start_accelerator(name: str | None) -> Accelerator:
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several and name and (kind := name.partition(":")[0]) != "cpu":
        if kind != name:
            raise InputError(f"several processes each take their own device: give --device {kind}")
        name = f"{kind}:{os.environ.get('LOCAL_RANK', 0)}"  # Trying a device opens a context on it.
    device = usable_device(name)
    on_cpus = device.type == "cpu"
    choice = {} if on_cpus or several or device.index is None else {"ACCELERATE_TORCH_DEVICE": str(device)}
    # Some encoders have weights that no word vector depends on.
    options = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    with patch_environment(**choice):
        accelerator = Accelerator(cpu=on_cpus, kwargs_handlers=[options])
    if not accelerator.is_main_process:
        logging.getLogger("semiparse_models").setLevel(logging.ERROR)
    return accelerator


def _read(paths: Sequence[Path], encoding: str | None, recipe: Recipe) -> list[Sentence]:
    joined = [sentence for path in paths for sentence in require_treebank(path, encoding)]
    if recipe.tags:
        require_tags(joined)
        fine_only = [sentence for sentence in joined if sentence.lacks(UPOS)]
        if 0 < len(fine_only) < len(joined):
            logger.warning(
                "%s: XPOS is read here, as UPOS is empty, but elsewhere UPOS", fine_only[0].place()
            )
    return joined


def _usable_dev(dev: Sequence[Sentence], recipe: Recipe) -> list[Sentence]:
    trees = [read_tree(sentence, partial=recipe.loss == "crf", multiroot=True) for sentence in dev]
    usable = [
        sentence
        for sentence, heads in zip(dev, trees, strict=True)
        if max(heads) >= 0 and len(sentence) <= recipe.training.max_words
    ]
    if not usable:
        raise InputError(f"{dev[0].source}: no sentence has heads and is within training.max_words")
    if len(usable) < len(dev):
        logger.warning("%d dev sentences are left out: too long, or without heads", len(dev) - len(usable))
    check_convention(usable, recipe.training.convention)
    return usable


def _digest(sentences: Sequence[Sentence]) -> str:
    """Of the lines as they were read. Checkpoints hold it."""
    return hashlib.sha256("".join("\n".join(each.lines) + "\n\n" for each in sentences).encode()).hexdigest()


def _check_same_recipe(folder: Path, begun: Recipe, given: Recipe) -> None:
    """A key that did not exist when the run began keeps its default, which is what the run had."""
    stored = dotted(begun.model_dump(exclude_unset=True))
    before, now = dotted(begun.model_dump()), dotted(given.model_dump())
    changed = [key for key in before if before[key] != now.get(key, getattr(given, key, None))]
    if refused := [key for key in changed if key in stored]:
        raise InputError(
            f"cannot resume {folder}: the run began with other settings for {', '.join(refused)}"
        )
    for key in changed:
        logger.warning("%s stays %s, as it was when the run began", key, before[key])
