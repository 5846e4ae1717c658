"""Trains the parser and its tagger, and scores them on the dev set."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.network.model import Model, make_batches
from semiparse_models.parsing.annotation import annotate
from semiparse_models.parsing.options import Options
from semiparse_models.recipes.schema import TrainingSettings
from semiparse_models.storage.folder import WEIGHTS
from semiparse_models.storage.serialization import load_weights, save_weights
from semiparse_models.training.distillation import share_of_epoch
from semiparse_models.training.examples import Example, make_example
from semiparse_models.training.loss import ParserLoss, calibrate
from semiparse_models.training.trainer import Trainer, TrainingState, plan_updates
from semiparse_models.treebank.characters import nfc
from semiparse_models.treebank.sentence import FORM, Sentence, column_of

logger = logging.getLogger(__name__)

_FIRST_CANDIDATE = 0.8  # With an anchor, epochs before this fraction of the run are not kept.


class ParserTrainer(Trainer[Example]):
    def __init__(
        self,
        accelerator: Accelerator,
        model: Model,
        examples: Sequence[Example],
        dev: Sequence[Sentence],
        folder: Path,
        state: TrainingState,
        distilled: Sequence[Example] = (),
    ) -> None:
        self.model, self.examples, self.distilled, self.dev = model, examples, distilled, dev
        self.baseline_scores: dict[str, Any] = {}  # The dev scores of the initial weights, if known.
        recipe, loss = model.recipe, ParserLoss(model).to(accelerator.device)
        rates = dict.fromkeys(loss.parameters(), recipe.training.learning_rate)
        if recipe.transformer:
            rates |= dict.fromkeys(model.encoder.embedder.parameters(), recipe.transformer.learning_rate)
        super().__init__(accelerator, recipe, loss, rates, folder, state)

    def plan(self, epoch: int) -> list[list[Example]]:
        recipe = self.recipe
        examples = [*self.examples, *share_of_epoch(self.distilled, epoch, recipe)]
        if recipe.variants and recipe.variants.for_parser:
            rng, rate = random.Random(f"{recipe.seed} {epoch}"), recipe.variants.capitals
            examples = [
                self._recased(example, rng) if rng.random() < rate else example for example in examples
            ]
        lengths = [self.model.encoder.embedder.length(example.sentence.words) for example in examples]
        generator = np.random.default_rng([recipe.seed, epoch])
        return plan_updates(examples, lengths, recipe.training.update_words, generator)

    def batches(self, items: Sequence[Example]) -> list[list[int]]:
        return make_batches([example.sentence for example in items], self.model)

    def validate(self, loss: float) -> None:
        """Keep the epoch with the best dev LAS, or without a dev set, the last."""
        state, scores = self.state, dev_scores(self.model, self.dev, self.recipe.training)
        result, las = {"epoch": state.epoch, **scores}, scores.get("dev_las", state.best_score)
        # An anchored run is noisy until its rate has fallen, and a small dev file would pick a lucky epoch.
        is_early = self.recipe.training.anchor > 0 and state.epoch < _FIRST_CANDIDATE * self.recipe.epochs
        is_best = state.best_score < 0 or (las >= state.best_score and not is_early)
        if is_best:
            state.best_score = las
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, result)
        self.record("epoch", **result, loss=loss, saved=is_best)
        scored = f"{describe_scores(scores)}, " if scores else ""
        logger.info(
            f"epoch {state.epoch}/{self.recipe.epochs}: loss {loss:.3f}, {scored}"
            f"{state.seconds:.0f} s{', saved' if is_best else ''}"
        )

    def save_baseline(self) -> None:
        scores = self.baseline_scores or dev_scores(self.model, self.dev, self.recipe.training)
        self.state.best_score = scores["dev_las"]
        save_weights(self.model, self.recipe, self.folder / WEIGHTS, {"epoch": 0, **scores})

    def finish(self, inherited: Mapping[str, float]) -> None:
        """Reload the kept weights and calibrate them. With no dev set, use the `inherited` temperatures."""
        note = load_weights(self.model, self.folder / WEIGHTS)
        if (self.dev or inherited) and "tree_temperature" not in note:
            if self.dev:
                examples = [make_example(sentence, self.recipe.is_projective) for sentence in self.dev]
                note |= calibrate(self.model, examples)
                vocabulary = self.model.vocabulary
                if vocabulary.at_most_one or vocabulary.label_tags:  # Temperatures then affect the parses.
                    note |= dev_scores(self.model, self.dev, self.recipe.training)
            else:
                self.model.apply_temperatures(*inherited.values())
                note |= inherited
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, note)
        self.record("finished", **note)
        if note["epoch"]:
            logger.info("kept the model of epoch %d in %s", note["epoch"], self.folder)
        else:
            logger.warning(
                "no epoch beat the dev LAS before fine-tuning, so %s has the old weights", self.folder
            )

    def _recased(self, example: Example, rng: random.Random) -> Example:
        casing = self.model.vocabulary.casing
        words = list(map(rng.choice([casing.upper, casing.lower, casing.capitalize]), example.sentence.words))
        return replace(example, sentence=example.sentence.with_columns({FORM: words}))


def dev_scores(model: Model, dev: Sequence[Sentence], settings: TrainingSettings) -> dict[str, Any]:
    """Parse the dev sentences, and return the scores under their keys in `metrics.jsonl`."""
    if not dev:
        return {}
    predicted = [parses[0] for parses in annotate(model, dev, Options(tag=True))]
    scores = evaluate(dev, predicted, settings.convention, partial=True)
    result = {
        "convention": scores.convention,
        "dev_uas": scores.percent("uas"),
        "dev_las": scores.percent("las_without_subtypes" if settings.ignore_subtypes else "las"),
    }
    return result | {
        f"dev_{name.lower()}": _accuracy(dev, predicted, name) for name in model.vocabulary.columns
    }


def by_metric(scores: Mapping[str, Any]) -> dict[str, float]:
    """The dev scores in a line of `metrics.jsonl`, by display name: UAS, LAS, UPOS and so on."""
    return {
        key.removeprefix("dev_").upper(): value for key, value in scores.items() if key.startswith("dev_")
    }


def describe_scores(scores: Mapping[str, Any]) -> str:
    uas, las, *tagged = (f"{name} {value:.2f}" for name, value in by_metric(scores).items())
    return ", ".join([f"dev {uas}", f"{las} ({scores['convention']})", *tagged])


def _accuracy(gold: Sequence[Sentence], predicted: Sequence[Sentence], name: str) -> float:
    expected, found = (list(map(nfc, column_of(file, name))) for file in (gold, predicted))
    return 100 * sum(map(str.__eq__, expected, found)) / len(expected)
