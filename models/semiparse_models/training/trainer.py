"""Training the parser, with its tagger if it has one."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from accelerate import Accelerator

from semiparse_models.network.batching import batches
from semiparse_models.network.model import Model
from semiparse_models.storage.folder import load_weights, save_weights
from semiparse_models.storage.layout import WEIGHTS
from semiparse_models.training.calibration import calibrate
from semiparse_models.training.checkpoint import State
from semiparse_models.training.dev_scores import describe_scores, dev_scores
from semiparse_models.training.examples import Example, make_example
from semiparse_models.training.loop import Loop, plan_updates
from semiparse_models.training.loss import Loss
from semiparse_models.treebank.columns import FORM
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_SETTLED = 0.8  # Of the epochs.


class Trainer(Loop[Example]):
    def __init__(
        self,
        accelerator: Accelerator,
        model: Model,
        examples: Sequence[Example],
        dev: Sequence[Sentence],
        folder: Path,
        state: State,
    ) -> None:
        self.model, self.examples, self.dev = model, examples, dev
        recipe, loss = model.recipe, Loss(model).to(accelerator.device)
        rates = dict.fromkeys(loss.parameters(), recipe.training.learning_rate)
        if recipe.transformer:
            rates |= dict.fromkeys(model.encoder.embedder.parameters(), recipe.transformer.learning_rate)
        super().__init__(accelerator, recipe, loss, rates, folder, state)

    def plan(self, epoch: int) -> list[list[Example]]:
        recipe, examples = self.recipe, self.examples
        if recipe.variants and recipe.variants.for_parser:
            chance, share = random.Random(f"{recipe.seed} {epoch}"), recipe.variants.capitals
            examples = [self._recased(each, chance) if chance.random() < share else each for each in examples]
        lengths = [self.model.encoder.embedder.length(example.sentence.words) for example in examples]
        generator = np.random.default_rng([recipe.seed, epoch])
        return plan_updates(examples, lengths, recipe.training.update_words, generator)

    def batches(self, items: Sequence[Example]) -> list[list[int]]:
        return batches([example.sentence for example in items], self.model)

    def validate(self, loss: float) -> None:
        """Without dev sentences, the last epoch is kept."""
        state, scores = self.state, dev_scores(self.model, self.dev, self.recipe.training)
        result, las = {"epoch": state.epoch, **scores}, scores.get("dev_las", state.best_las)
        # An anchored run is noisy until its rate has fallen, and a small dev file would pick a lucky epoch.
        is_early = self.recipe.training.anchor > 0 and state.epoch < _SETTLED * self.recipe.epochs
        is_best = state.best_las < 0 or (las >= state.best_las and not is_early)
        if is_best:
            state.best_las = las
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, result)
        self.record("epoch", **result, loss=loss, saved=is_best)
        scored = f"{describe_scores(scores)}, " if scores else ""
        logger.info(
            f"epoch {state.epoch}/{self.recipe.epochs}: loss {loss:.3f}, {scored}"
            f"{state.seconds:.0f} s{', saved' if is_best else ''}"
        )

    def save_start(self) -> None:
        scores = dev_scores(self.model, self.dev, self.recipe.training)
        self.state.best_las = scores["dev_las"]
        save_weights(self.model, self.recipe, self.folder / WEIGHTS, {"epoch": 0, **scores})

    def finish(self, inherited: Mapping[str, float]) -> None:
        """Without dev sentences to calibrate on, it takes any `inherited` temperatures."""
        note = load_weights(self.model, self.folder / WEIGHTS)
        if (self.dev or inherited) and "tree_temperature" not in note:
            if self.dev:
                note |= calibrate(
                    self.model, [make_example(each, self.recipe.is_projective) for each in self.dev]
                )
            else:
                self.model.cool(*inherited.values())
                note |= inherited
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, note)
        self.record("finished", **note)
        if note["epoch"]:
            logger.info("kept the model of epoch %d in %s", note["epoch"], self.folder)
        else:
            logger.warning(
                "no epoch beat the dev LAS before fine-tuning, so %s has the old weights", self.folder
            )

    def _recased(self, example: Example, chance: random.Random) -> Example:
        casing = self.model.vocabulary.casing
        words = list(
            map(chance.choice([casing.upper, casing.lower, casing.capitalize]), example.sentence.words)
        )
        return replace(example, sentence=example.sentence.with_columns({FORM: words}))
