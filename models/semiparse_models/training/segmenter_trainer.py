"""Training the segmenter. It shares no weight with the parser, and goes first."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from semiparse_models.evaluation.aligned import score_segments
from semiparse_models.recipes.schema import Recipe
from semiparse_models.segmenting.expansion import expansion_of
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.segmenting.streaming import read_text
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.storage.folder import save_weights
from semiparse_models.storage.layout import SEGMENTER
from semiparse_models.training.checkpoint import State
from semiparse_models.training.loop import Loop, plan_updates
from semiparse_models.training.loss import cross_entropy
from semiparse_models.training.passages import Passage, as_segmented, passages_of
from semiparse_models.training.styles import Tokens
from semiparse_models.training.variants import Variants
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, paragraphs_of, raw_text

logger = logging.getLogger(__name__)

_PARAGRAPH_SENTENCES = 8  # On average. Many treebanks mark no paragraphs, and text has short ones.
_SHUFFLED = 0.5


class SegmenterLoss(nn.Module):
    """The negative log-likelihood of the cuts, plus cross-entropy on each token's expansion."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        segmenter = self.segmenter
        reading = segmenter([passage.window for passage in passages])
        cuts: list[int] = []
        tokens: dict[int, Token] = {}
        for passage in passages:
            tokens |= {len(cuts) + index: token for index, token in passage.tokens.items()}
            cuts += passage.cuts
        loss = -reading.log_prob(torch.tensor(cuts, device=reading.states.device)).sum()
        if segmenter.expander is None or not tokens:
            return loss
        scores = segmenter.expansion_scores(
            reading.states[list(tokens)], [each.form for each in tokens.values()]
        )
        targets = [segmenter.expansions.number(*expansion_of(token)) for token in tokens.values()]
        return loss + cross_entropy(scores.float(), torch.tensor(targets))


class SegmenterTrainer(Loop[Passage]):
    def __init__(
        self,
        accelerator: Accelerator,
        segmenter: Segmenter,
        recipe: Recipe,
        sentences: Sequence[Sentence],
        dev: Sequence[Sentence],
        folder: Path,
        state: State,
    ) -> None:
        self.segmenter, self.dev = segmenter, dev
        self.paragraphs = [
            [as_segmented(tokens, segmenter.expansions) for tokens in each]
            for each in paragraphs_of(sentences)
        ]
        self.dev_text = raw_text(dev)
        self.variants = recipe.variants and Variants(sentences, recipe.variants)
        loss = SegmenterLoss(segmenter).to(accelerator.device)
        rates = dict.fromkeys(loss.parameters(), segmenter.settings.learning_rate)
        super().__init__(accelerator, recipe, loss, rates, folder, state)

    def plan(self, epoch: int) -> list[list[Passage]]:
        settings, chance = self.segmenter.settings, Random(f"{self.recipe.seed} {epoch}")
        passages = [
            passage
            for _ in range(settings.passes)
            for paragraph in self._regrouped(chance)
            for passage in passages_of(
                self.variants.vary(paragraph, chance) if self.variants else paragraph, chance
            )
        ]
        generator = np.random.default_rng([self.recipe.seed, epoch])
        return plan_updates(passages, list(map(len, passages)), settings.update_words, generator)

    def batches(self, items: Sequence[Passage]) -> list[list[int]]:
        return [list(range(len(items)))]

    def validate(self, loss: float) -> None:
        """The last epoch that is no worse than the start is kept, as rare kinds of text are learnt late."""
        state, scores = self.state, self._dev_scores()
        result = {"epoch": state.epoch} | {f"dev_{name.lower()}": f1 for name, f1 in scores.items()}
        if state.best_las < 0 or fmean(scores.values()) >= state.best_las:
            save_weights(self.segmenter, self.recipe, self.folder / SEGMENTER, result)
        self.record("segmenter", **result, loss=loss)
        logger.info(
            f"segmenter, epoch {state.epoch}/{self.recipe.epochs}: loss {loss:.3f}, {'dev ' * bool(scores)}"
            f"{''.join(f'{name} {f1:.2f}, ' for name, f1 in scores.items())}{state.seconds:.0f} s"
        )

    def save_start(self) -> None:
        self.state.best_las = fmean(self._dev_scores().values())
        save_weights(self.segmenter, self.recipe, self.folder / SEGMENTER, {"epoch": 0})

    def _dev_scores(self) -> dict[str, float]:
        if not self.dev:
            return {}
        found = read_text(self.segmenter, read_windows(self.dev_text.split("\n")), "the dev text")
        return {name: score.f1 for name, score in score_segments(self.dev, list(filter(None, found))).items()}

    def _regrouped(self, chance: Random) -> Iterator[list[Tokens]]:
        """The sentences in new paragraphs, some with new neighbours."""
        strays: list[Tokens] = []
        for paragraph in self.paragraphs:
            for part in _parts(paragraph, chance):
                if chance.random() < _SHUFFLED:
                    strays += part
                else:
                    yield part
        chance.shuffle(strays)
        yield from _parts(strays, chance)


def _parts(sentences: Sequence[Tokens], chance: Random) -> Iterator[list[Tokens]]:
    start = 0
    for end in range(1, len(sentences) + 1):
        if end == len(sentences) or chance.random() < 1 / _PARAGRAPH_SENTENCES:
            yield list(sentences[start:end])
            start = end
