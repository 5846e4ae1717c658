"""A whole training run: checks the inputs and the output folder, then trains the segmenter and the parser."""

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
from torch import Tensor, nn

from semiparse_models.errors import InputError
from semiparse_models.evaluation.attachment import check_convention
from semiparse_models.files.lock import lock_folder
from semiparse_models.network.devices import usable_device
from semiparse_models.network.model import Model, check_size, untrained_model
from semiparse_models.network.vocabulary import require_known_tagset, require_tags
from semiparse_models.recipes.loading import flatten
from semiparse_models.recipes.schema import Recipe
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.storage.folder import CHECKPOINT, CONFIG, SEGMENTER, TEACHER_PARSES, WEIGHTS
from semiparse_models.storage.serialization import Config, load_config, save_config, save_weights
from semiparse_models.training.distillation import Teacher
from semiparse_models.training.examples import Example, make_examples
from semiparse_models.training.fine_tuning import SourceModel
from semiparse_models.training.model_card import write_card
from semiparse_models.training.output_folder import (
    check_no_foreign_files,
    check_outside,
    has_model_files,
    preserve_permissions,
    remove_model_files,
    remove_partial_model_files,
    write_manifest,
)
from semiparse_models.training.parser_trainer import ParserTrainer
from semiparse_models.training.segmenter_examples import learn_conventions
from semiparse_models.training.segmenter_trainer import SegmenterTrainer
from semiparse_models.training.trainer import Trainer, TrainingState, load_checkpoint
from semiparse_models.training.vocabulary import make_vocabulary
from semiparse_models.treebank.conll import require_treebank
from semiparse_models.treebank.sentence import UPOS, Sentence
from semiparse_models.treebank.tokens import tokens_of
from semiparse_models.treebank.trees import read_tree

logger = logging.getLogger(__name__)

_UD_FILE = re.compile(r"([a-z]{2,3})_[a-z\d]+-ud-")  # As in wo_wtb-ud-train.conllu.


def train(
    recipe: Recipe,
    train_paths: Sequence[Path],
    dev_paths: Sequence[Path],
    folder: Path,
    *,
    source: SourceModel | None = None,
    teacher: Teacher | None = None,
    resume: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
    device: str | None = None,
) -> None:
    """Train a model into `folder`. No model there changes until every input has been checked."""
    accelerator = _start_accelerator(device)
    for read in [*([source.folder] if source else []), *(teacher.folders if teacher else [])]:
        check_outside(folder, read)
    with ExitStack() as stack:
        if accelerator.is_main_process:
            stack.enter_context(lock_folder(folder, "training"))
            stack.enter_context(preserve_permissions(folder))
        has_checkpoint, has_weights = (folder / CHECKPOINT).exists(), (folder / WEIGHTS).exists()
        check_no_foreign_files(folder, keep_encoder=resume and (has_checkpoint or has_weights))
        resumed = None
        if resume and (folder / CONFIG).exists():
            config = load_config(folder)
            _check_same_recipe(folder, config.recipe, recipe)
            if has_checkpoint:
                resumed = config
            elif has_weights and teacher and (folder / TEACHER_PARSES).exists():
                raise InputError(
                    f"the run stopped before it replaced the model in {folder}: give --overwrite again, "
                    "and the teacher goes on where it stopped"
                )
            elif has_weights:
                logger.info("the run in %s has already finished", folder)
                return
        elif not overwrite and has_model_files(folder):
            advice = "" if resume else ", or --resume to continue training"
            raise InputError(
                f"{folder} already holds a model's files: give --overwrite to replace them{advice}"
            )
        sentences, dev = (_read_treebanks(paths, encoding, recipe) for paths in (train_paths, dev_paths))
        run = _Run(
            accelerator,
            resumed.recipe if resumed else recipe,
            source,
            teacher,
            sentences,
            dev,
            folder,
            resumed,
        )
        if teacher:
            run.distil(teacher)
        trainer = run.train()
        if accelerator.is_main_process:
            trainer.finish(source.temperatures_to_undo(trainer.recipe) if source else {})
            write_card(folder, trainer.model, trainer.state.metrics, train_paths, source, teacher)
            (folder / TEACHER_PARSES).unlink(missing_ok=True)
            (folder / CHECKPOINT).unlink()
        accelerator.wait_for_everyone()
    accelerator.end_training()


class _Run:
    """The data, networks and state of a run. Constructing it validates the inputs, and writes nothing."""

    def __init__(
        self,
        accelerator: Accelerator,
        recipe: Recipe,
        source: SourceModel | None,
        teacher: Teacher | None,
        sentences: Sequence[Sentence],
        dev: Sequence[Sentence],
        folder: Path,
        resumed: Config | None,
    ) -> None:
        self.accelerator, self.recipe, self.source, self.folder = accelerator, recipe, source, folder
        self.examples, self.counts = make_examples(sentences, recipe)
        self.sentences, self.dev = sentences, dev and _usable_dev(dev, recipe)
        self.model = _initial_model(recipe, source, self.examples, resumed)
        if recipe.tags:
            require_known_tagset(self.dev, self.model.vocabulary)
        self.segmenter, trains_segmenter = _initial_segmenter(recipe, source, sentences, resumed)
        data = _data_digest([*sentences, *self.dev]) + (source.fingerprint if source else "")
        data += teacher.origin if teacher else ""
        fresh = TrainingState(data, "segmenter" if trains_segmenter else "parser")
        self.checkpoint: dict[str, Tensor] | None
        self.state, self.checkpoint = load_checkpoint(folder, data) if resumed else (fresh, None)
        self.source_scores: dict[str, Any] = {}
        self.distilled: list[Example] = []

    def distil(self, teacher: Teacher) -> None:
        """Add the teacher's parses. A run that is resumed finds them in the folder."""
        known = [*self.sentences, *self.dev]
        self.distilled = teacher.examples(
            self.recipe, self.model.vocabulary, known, self.folder, self.accelerator
        )
        self.counts["unlabelled_sentences"] = len(self.distilled)
        self.counts["unlabelled_words"] = sum(map(len, self.distilled))

    def train(self) -> ParserTrainer:
        """Train the segmenter, if that stage is still to do, and then the parser."""
        if self.segmenter and self.state.stage == "segmenter":
            self._train_segmenter(self.segmenter)
            trainer = self._parser_trainer(self.state.start_parser_stage())
        else:
            trainer = self._parser_trainer(self.state)
            self._start(trainer)
        vocabulary, known = self.model.vocabulary, self.source.model.vocabulary if self.source else None
        if known == vocabulary:  # With new classes, the initial model may score differently from its source.
            trainer.baseline_scores = self.source_scores
        # The initial weights are no baseline if the tagger has a new column, however good their LAS.
        trainer.run(with_baseline=bool(self.dev and known and known.columns == vocabulary.columns))
        return trainer

    def _train_segmenter(self, segmenter: Segmenter) -> None:
        with torch.random.fork_rng(devices=[]):  # The parser's random numbers must not depend on this stage.
            trainer = SegmenterTrainer(
                self.accelerator, segmenter, self.recipe, self.sentences, self.dev, self.folder, self.state
            )
            self._start(trainer)
            trainer.run(with_baseline=bool(self.dev and self.source and self.source.segmenter))
        self.accelerator.free_memory()

    def _parser_trainer(self, state: TrainingState) -> ParserTrainer:
        return ParserTrainer(
            self.accelerator, self.model, self.examples, self.dev, self.folder, state, self.distilled
        )

    def _start(self, trainer: Trainer[Any]) -> None:
        """Restore the checkpoint into the first stage's trainer, or else set up the folder for a new run."""
        if self.checkpoint is not None:
            trainer.resume(self.checkpoint)
        self.accelerator.wait_for_everyone()  # Every process has read the folder before one changes it.
        if not self.accelerator.is_main_process:
            return
        folder, recipe = self.folder, self.recipe
        remove_partial_model_files(folder)
        if self.checkpoint is not None:
            return
        remove_model_files(folder)
        save_config(self.model, folder, self.segmenter, _language(recipe, self.sentences, self.source))
        write_manifest(folder)
        if self.segmenter and self.state.stage == "parser":  # This segmenter is kept without training.
            save_weights(self.segmenter, recipe, folder / SEGMENTER, {})
        trainer.record("started", **self.counts, processes=self.accelerator.num_processes)
        if self.source and self.dev:
            self.source_scores = self.source.score(self.dev, recipe, self.accelerator.device)
            trainer.record("source", **self.source_scores)
        trainer.checkpoint()


def _initial_model(
    recipe: Recipe, source: SourceModel | None, examples: Sequence[Example], resumed: Config | None
) -> Model:
    torch.manual_seed(recipe.seed)
    known = source.model.vocabulary if source else None
    vocabulary = resumed.vocabulary if resumed else make_vocabulary(examples, recipe.at_most_one, known)
    if source:
        return source.extended_model(recipe, vocabulary)
    return untrained_model(recipe, vocabulary, resumed.spelling if resumed else None)


def _initial_segmenter(
    recipe: Recipe, source: SourceModel | None, sentences: Sequence[Sentence], resumed: Config | None
) -> tuple[Segmenter | None, bool]:
    """The segmenter at the start of training, and whether it is to be trained."""
    if recipe.segmenter is None:
        return None, False
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        if not (source and source.segmenter):
            conventions = learn_conventions(sentences)
            with torch.device("meta"):
                check_size(nn.ModuleDict({"segmenter": Segmenter(recipe.segmenter, conventions)}))
            return Segmenter(recipe.segmenter, conventions), True
        if all(token.space for sentence in sentences for token in tokens_of(sentence)):
            logger.info(
                "the segmenter stays unchanged, because these sentences have a space after every token"
            )
            return source.extended_segmenter(recipe.segmenter, source.segmenter.conventions), False
        conventions = (resumed and resumed.conventions) or learn_conventions(
            sentences, source.segmenter.conventions
        )
        return source.extended_segmenter(recipe.segmenter, conventions), True


def _language(recipe: Recipe, sentences: Sequence[Sentence], source: SourceModel | None) -> str | None:
    """The model's language: from the recipe, or else from UD file names, or else from the source model."""
    names = (_UD_FILE.match(Path(name).name) for name in {sentence.source for sentence in sentences})
    if recipe.language or not (codes := {match[1] for match in names if match}):
        return recipe.language or (source.language if source else None)
    return codes.pop() if len(codes) == 1 else None


def _start_accelerator(name: str | None) -> Accelerator:
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if is_distributed and name and (kind := name.partition(":")[0]) != "cpu":
        if kind != name:
            raise InputError(f"several processes each take their own device: give --device {kind}")
        name = f"{kind}:{os.environ.get('LOCAL_RANK', 0)}"  # Trying a device opens a context on it.
    device = usable_device(name)
    on_cpus = device.type == "cpu"
    environment = (
        {} if on_cpus or is_distributed or device.index is None else {"ACCELERATE_TORCH_DEVICE": str(device)}
    )
    # Some encoders have weights that no word vector depends on.
    options = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    with patch_environment(**environment):
        accelerator = Accelerator(cpu=on_cpus, kwargs_handlers=[options])
    if not accelerator.is_main_process:
        logging.getLogger("semiparse_models").setLevel(logging.ERROR)
    return accelerator


def _read_treebanks(paths: Sequence[Path], encoding: str | None, recipe: Recipe) -> list[Sentence]:
    sentences = [sentence for path in paths for sentence in require_treebank(path, encoding)]
    if recipe.tags:
        require_tags(sentences)
        fine_only = [sentence for sentence in sentences if sentence.is_blank(UPOS)]
        if 0 < len(fine_only) < len(sentences):
            logger.warning(
                "%s: XPOS is read here because UPOS is empty, but other sentences use UPOS",
                fine_only[0].location(),
            )
    return sentences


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


def _data_digest(sentences: Sequence[Sentence]) -> str:
    """A digest of the sentences' original lines. Checkpoints store it, so it must not change."""
    return hashlib.sha256(
        "".join("\n".join(sentence.lines) + "\n\n" for sentence in sentences).encode()
    ).hexdigest()


def _check_same_recipe(folder: Path, resumed: Recipe, given: Recipe) -> None:
    """Raise `InputError` if a setting changed. Keys added since the run began keep their defaults."""
    stored = flatten(resumed.model_dump(exclude_unset=True))
    before, now = flatten(resumed.model_dump()), flatten(given.model_dump())
    changed = [key for key in before if before[key] != now.get(key, getattr(given, key, None))]
    if refused := [key for key in changed if key in stored]:
        raise InputError(
            f"cannot resume {folder}: the run began with other settings for {', '.join(refused)}"
        )
    for key in changed:
        logger.warning("%s stays %s, its value when the run began", key, before[key])
