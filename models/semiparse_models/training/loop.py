"""The training loop, on Hugging Face Accelerate. The parser and the segmenter each go through it."""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Sized
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from semiparse import PrecisionError
from semiparse_models.console import progress_bar
from semiparse_models.errors import InputError
from semiparse_models.recipes.schema import Recipe, TrainingSettings
from semiparse_models.storage.output import replacing
from semiparse_models.training.checkpoint import State, restore, save_checkpoint

logger = logging.getLogger(__name__)

METRICS = "metrics.jsonl"

Item = TypeVar("Item", bound=Sized)


def rate_factor(progress: float, warmup: float) -> float:
    """A linear rise over the first `warmup` of training, then a linear fall to zero."""
    return progress / warmup if progress < warmup else (1 - progress) / (1 - warmup)


def make_optimizer(rates: Mapping[nn.Parameter, float], settings: TrainingSettings) -> torch.optim.AdamW:
    groups = [
        {
            "params": [weight for weight in rates if rates[weight] == rate and weight.requires_grad],
            "peak": rate,
        }
        for rate in sorted(set(rates.values()))
    ]
    first, second = settings.betas
    return torch.optim.AdamW(
        groups, betas=(first, second), eps=settings.epsilon, weight_decay=settings.weight_decay, fused=True
    )


class Loop(ABC, Generic[Item]):
    """Each process takes a share of every update. The main one also evaluates, saves and logs.

    `loss` gives the sum over a batch of items. The length of an item is its number of words.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        recipe: Recipe,
        loss: nn.Module,
        rates: Mapping[nn.Parameter, float],
        folder: Path,
        state: State,
    ) -> None:
        self.accelerator, self.recipe, self.folder, self.state = accelerator, recipe, folder, state
        self.loss = loss
        self.prepared_loss, self.optimizer = accelerator.prepare(loss, make_optimizer(rates, recipe.training))
        anchored = [weight for weight in rates if weight.requires_grad and recipe.training.anchor]
        self._starts = {weight: weight.detach().clone() for weight in anchored}
        self._clocks = time.monotonic(), time.process_time()
        self._last_checkpoint = time.monotonic()

    @abstractmethod
    def plan(self, epoch: int) -> list[list[Item]]:
        """The items of each update, which only the seed and the epoch decide."""

    @abstractmethod
    def batches(self, items: Sequence[Item]) -> list[list[int]]:
        """The indices of the items in each forward pass of an update."""

    @abstractmethod
    def validate(self, loss: float) -> None:
        """Score the epoch on the dev sentences, and save the weights if they are to be kept."""

    @abstractmethod
    def save_start(self) -> None:
        """Score and save the weights as they are, as epoch 0, for later epochs to beat."""

    def resume(self, tensors: dict[str, Tensor]) -> None:
        restore(self.loss, self.optimizer, tensors)
        if self.accelerator.scaler and self.state.scaler:
            self.accelerator.scaler.load_state_dict(self.state.scaler)
        state = self.state
        logger.info("resuming after update %d of epoch %d of the %s", state.update, state.epoch, state.stage)

    def run(self, start_competes: bool = False) -> None:
        state = self.state
        if start_competes and (state.epoch, state.update) == (1, 0) and self.accelerator.is_main_process:
            self.loss.eval()
            self.save_start()
        while state.epoch <= self.recipe.epochs:
            updates = self.plan(state.epoch)
            try:
                self._train_epoch(updates)
                if self.accelerator.is_main_process:
                    self.loss.eval()
                    self.validate(state.epoch_loss / sum(len(item) for items in updates for item in items))
            except PrecisionError as error:
                raise InputError(
                    f"the scores have grown too large in epoch {state.epoch}, so training stops; "
                    "try a lower learning rate"
                ) from error
            state.epoch, state.update, state.epoch_loss = state.epoch + 1, 0, 0.0
            self.checkpoint()

    def update(self, items: Sequence[Item], progress: float) -> float:
        """One step of the optimizer, at a share `progress` of the way through. Returns the summed loss."""
        accelerator = self.accelerator
        words = sum(map(len, items))
        share = items[accelerator.process_index :: accelerator.num_processes]
        # Processes average their gradients. One left with no item must still take part.
        weight = accelerator.num_processes / words if share else 0.0
        share = share or items[:1]
        total = torch.zeros((), device=accelerator.device)
        pending = self.batches(share)
        for batch in pending:
            with nullcontext() if batch is pending[-1] else accelerator.no_sync(self.prepared_loss):
                loss = weight * self.prepared_loss([share[index] for index in batch])
                accelerator.backward(loss)
            total += loss.detach()
        per_word = accelerator.reduce(total, "mean").item()
        norm = accelerator.clip_grad_norm_(self.loss.parameters(), self.recipe.training.clip)
        # In float16 a gradient may overflow; the scaler then skips the step.
        if not math.isfinite(per_word) or not (accelerator.scaler or norm.isfinite()):
            raise InputError(
                f"the loss or its gradient is not finite at update {self.state.update + 1} of epoch "
                f"{self.state.epoch}, so training stops; try a lower learning rate"
            )
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor(progress, self.recipe.training.warmup)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return per_word * words

    def checkpoint(self) -> None:
        if self.accelerator.is_main_process:
            self._read_clocks()
            self.state.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
            save_checkpoint(self.folder, self.loss, self.optimizer, self.state)
        self._last_checkpoint = time.monotonic()

    def record(self, event: str, **values: Any) -> None:
        """Add a line to the metrics. The file is written whole, so a resumed run repeats no line."""
        self._read_clocks()
        times = {"seconds": round(self.state.seconds, 1), "cpu_seconds": round(self.state.cpu_seconds, 1)}
        self.state.metrics.append({"event": event, **values, **times})
        with replacing(self.folder / METRICS) as partial:
            partial.write_text("".join(json.dumps(line) + "\n" for line in self.state.metrics), "utf-8")

    def _train_epoch(self, updates: Sequence[Sequence[Item]]) -> None:
        state, recipe = self.state, self.recipe
        self.prepared_loss.train()
        with progress_bar(f"of {len(updates):,} updates", self.accelerator.is_local_main_process) as bar:
            task = bar.add_task(f"{state.stage}, epoch {state.epoch}/{recipe.epochs}", total=len(updates))
            for items in updates[state.update :]:
                key = [recipe.seed, state.epoch, state.update, self.accelerator.process_index]
                torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
                progress = (state.epoch - 1 + (state.update + 0.5) / len(updates)) / recipe.epochs
                state.epoch_loss += self.update(items, progress)
                self._pull_back(progress, len(updates))
                state.update += 1
                bar.update(task, completed=state.update)
                if time.monotonic() - self._last_checkpoint >= 60 * recipe.training.checkpoint_minutes:
                    self.checkpoint()

    @torch.no_grad()
    def _pull_back(self, progress: float, updates: int) -> None:
        """Weight decay towards the starting weights (L2-SP: Li et al., 2018).

        Only what update after update agrees on outlasts it. The fewer `updates` an epoch has, the more
        they agree by chance, and so the stronger it is.
        """
        settings = self.recipe.training
        pull = settings.anchor / (self.recipe.epochs * updates**1.5) * rate_factor(progress, settings.warmup)
        for weight, start in self._starts.items():
            # A new class starts at 0, and has nothing to keep.
            weight.lerp_(start, pull / (1 + pull) * (start != 0))

    def _read_clocks(self) -> None:
        before, self._clocks = self._clocks, (time.monotonic(), time.process_time())
        self.state.seconds += self._clocks[0] - before[0]
        self.state.cpu_seconds += self._clocks[1] - before[1]


def plan_updates(
    items: Sequence[Item], lengths: Sequence[int], update_words: int, generator: np.random.Generator
) -> list[list[Item]]:
    """Updates of about `update_words` words, each of items of like length, in a random order."""
    order = np.argsort(np.asarray(lengths) * generator.uniform(0.97, 1.03, len(lengths)), kind="stable")
    words_so_far = np.cumsum([len(items[index]) for index in order])
    count = max(round(words_so_far[-1] / update_words), 1)
    cuts = np.searchsorted(words_so_far, words_so_far[-1] * np.arange(1, count) / count, side="right")
    updates = [[items[index] for index in update] for update in np.split(order, cuts) if len(update)]
    return [updates[index] for index in generator.permutation(len(updates))]
