"""Training the parser, with its tagger if it has one."""

import logging
import random
from collections.abc import Sequence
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
from semiparse_models.training.styles import CASES
from semiparse_models.treebank.columns import FORM
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)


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
        if recipe.variants:
            chance, share = random.Random(f"{recipe.seed} {epoch}"), recipe.variants.capitals
            examples = [_recased(each, chance) if chance.random() < share else each for each in examples]
        lengths = [self.model.encoder.embedder.length(example.sentence.words) for example in examples]
        generator = np.random.default_rng([recipe.seed, epoch])
        return plan_updates(examples, lengths, recipe.training.update_words, generator)

    def batches(self, items: Sequence[Example]) -> list[list[int]]:
        return batches([example.sentence for example in items], self.model)

    def validate(self, loss: float) -> None:
        """Without dev sentences, the last epoch is kept."""
        state, scores = self.state, dev_scores(self.model, self.dev, self.recipe.training.convention)
        result, las = {"epoch": state.epoch, **scores}, scores.get("dev_las", state.best_las)
        is_best = las >= state.best_las
        if is_best:
            state.best_las = las
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, result)
        self.record("epoch", **result, loss=loss, saved=is_best)
        scored = f"{describe_scores(scores)}, " if scores else ""
        logger.info(
            f"epoch {state.epoch}/{self.recipe.epochs}: loss {loss:.3f}, {scored}"
            f"{state.seconds:.0f} s{', saved' if is_best else ''}"
        )

    def finish(self) -> None:
        note = load_weights(self.model, self.folder / WEIGHTS)
        if self.recipe.loss == "crf" and self.dev and "tree_temperature" not in note:
            note |= calibrate(
                self.model, [make_example(sentence, self.recipe.is_projective) for sentence in self.dev]
            )
            save_weights(self.model, self.recipe, self.folder / WEIGHTS, note)
        self.record("finished", **note)
        logger.info("kept the model of epoch %d in %s", note["epoch"], self.folder)


def _recased(example: Example, chance: random.Random) -> Example:
    words = list(map(chance.choice(CASES), example.sentence.words))
    return replace(example, sentence=example.sentence.with_columns({FORM: words}))
