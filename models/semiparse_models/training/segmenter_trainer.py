"""Trains the segmenter. It shares no weights with the parser, and is trained first."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from semiparse_models.evaluation.conll18 import score_segments
from semiparse_models.recipes.schema import Recipe
from semiparse_models.segmenting.decoding import read_raw_text
from semiparse_models.segmenting.pieces import read_windows
from semiparse_models.segmenting.segmenter import Segmenter, expansion_pair
from semiparse_models.storage.folder import SEGMENTER
from semiparse_models.storage.serialization import save_weights
from semiparse_models.training.augmentation import Augmenter, Tokens
from semiparse_models.training.loss import cross_entropy
from semiparse_models.training.segmenter_examples import (
    SegmenterExample,
    make_segmenter_examples,
    split_unknown_multiwords,
)
from semiparse_models.training.trainer import Trainer, TrainingState, plan_updates
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, paragraphs_of, raw_text

logger = logging.getLogger(__name__)

_PARAGRAPH_SENTENCES = 8  # On average. Many treebanks mark no paragraphs, and text has short ones.
_SHUFFLE_RATE = 0.5


class SegmenterLoss(nn.Module):
    """The CRF's negative log-likelihood of the boundaries, plus cross-entropy on token expansions."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, examples: Sequence[SegmenterExample]) -> Tensor:
        segmenter = self.segmenter
        output = segmenter([example.window for example in examples])
        boundaries: list[int] = []
        tokens: dict[int, Token] = {}
        for example in examples:
            tokens |= {len(boundaries) + index: token for index, token in example.tokens.items()}
            boundaries += example.boundaries
        loss = -output.log_prob(torch.tensor(boundaries, device=output.states.device)).sum()
        if segmenter.expander is None or not tokens:
            return loss
        scores = segmenter.expansion_scores(
            output.states[list(tokens)], [token.form for token in tokens.values()]
        )
        targets = [segmenter.expansions.class_id(*expansion_pair(token)) for token in tokens.values()]
        return loss + cross_entropy(scores.float(), torch.tensor(targets))


class SegmenterTrainer(Trainer[SegmenterExample]):
    def __init__(
        self,
        accelerator: Accelerator,
        segmenter: Segmenter,
        recipe: Recipe,
        sentences: Sequence[Sentence],
        dev: Sequence[Sentence],
        folder: Path,
        state: TrainingState,
    ) -> None:
        self.segmenter, self.dev = segmenter, dev
        self.paragraphs = [
            [split_unknown_multiwords(tokens, segmenter.expansions) for tokens in paragraph]
            for paragraph in paragraphs_of(sentences)
        ]
        self.dev_text = raw_text(dev)
        self.augmenter = recipe.variants and Augmenter(sentences, recipe.variants)
        loss = SegmenterLoss(segmenter).to(accelerator.device)
        rates = dict.fromkeys(loss.parameters(), segmenter.settings.learning_rate)
        super().__init__(accelerator, recipe, loss, rates, folder, state)

    def plan(self, epoch: int) -> list[list[SegmenterExample]]:
        settings, rng = self.segmenter.settings, Random(f"{self.recipe.seed} {epoch}")
        examples = [
            example
            for _ in range(settings.passes)
            for paragraph in self._random_paragraphs(rng)
            for example in make_segmenter_examples(
                self.augmenter.augment(paragraph, rng) if self.augmenter else paragraph, rng
            )
        ]
        generator = np.random.default_rng([self.recipe.seed, epoch])
        return plan_updates(examples, list(map(len, examples)), settings.update_words, generator)

    def batches(self, items: Sequence[SegmenterExample]) -> list[list[int]]:
        return [list(range(len(items)))]

    def validate(self, loss: float) -> None:
        """Keep the last epoch that is no worse than the baseline, because rare patterns are learnt late."""
        state, scores = self.state, self._dev_scores()
        result = {"epoch": state.epoch} | {f"dev_{name.lower()}": f1 for name, f1 in scores.items()}
        if state.best_score < 0 or fmean(scores.values()) >= state.best_score:
            save_weights(self.segmenter, self.recipe, self.folder / SEGMENTER, result)
        self.record("segmenter", **result, loss=loss)
        scored = "dev " * bool(scores) + "".join(f"{name} {f1:.2f}, " for name, f1 in scores.items())
        epoch = f"epoch {state.epoch}/{self.recipe.epochs}"
        logger.info(f"segmenter, {epoch}: loss {loss:.3f}, {scored}{state.seconds:.0f} s")

    def save_baseline(self) -> None:
        self.state.best_score = fmean(self._dev_scores().values())
        save_weights(self.segmenter, self.recipe, self.folder / SEGMENTER, {"epoch": 0})

    def _dev_scores(self) -> dict[str, float]:
        if not self.dev:
            return {}
        predicted = read_raw_text(self.segmenter, read_windows(self.dev_text.split("\n")), "the dev text")
        scores = score_segments(self.dev, list(filter(None, predicted)))
        return {name: score.f1 for name, score in scores.items()}

    def _random_paragraphs(self, rng: Random) -> Iterator[list[Tokens]]:
        """Split the paragraphs at random, and shuffle some of the sentences into new ones."""
        shuffled: list[Tokens] = []
        for paragraph in self.paragraphs:
            for group in _random_groups(paragraph, rng):
                if rng.random() < _SHUFFLE_RATE:
                    shuffled += group
                else:
                    yield group
        rng.shuffle(shuffled)
        yield from _random_groups(shuffled, rng)


def _random_groups(sentences: Sequence[Tokens], rng: Random) -> Iterator[list[Tokens]]:
    start = 0
    for end in range(1, len(sentences) + 1):
        if end == len(sentences) or rng.random() < 1 / _PARAGRAPH_SENTENCES:
            yield list(sentences[start:end])
            start = end
