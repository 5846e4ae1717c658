"""The training loop that the parser and the segmenter share, on Hugging Face Accelerate, and its checkpoints.

A checkpoint holds no random state, because each update is seeded from its epoch and its index.
"""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer

from semiparse import PrecisionError
from semiparse_models.console import progress_bar
from semiparse_models.errors import InputError
from semiparse_models.files.writing import atomic_write
from semiparse_models.recipes.schema import Recipe, TrainingSettings
from semiparse_models.storage.folder import CHECKPOINT, METRICS
from semiparse_models.storage.serialization import load_tensors, save_tensors

logger = logging.getLogger(__name__)

_CHECKPOINT_VERSION = 2
_STORED_NAMES = {"best_score": "best_las"}  # Fields of `TrainingState` that the file names differently.

Item = TypeVar("Item", bound=Sized)


@dataclass
class TrainingState:
    """The progress of a run, which a checkpoint stores beside the weights and the optimizer's state."""

    data: str
    """A digest of the training, dev and distilled sentences, and of the model that is fine-tuned."""
    stage: Literal["segmenter", "parser"] = "parser"
    epoch: int = 1
    update: int = 0
    """The number of updates done in this epoch."""
    epoch_loss: float = 0.0
    best_score: float = -1.0
    """The dev score to beat: the parser's best LAS, or a fine-tuned segmenter's initial mean F1."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    metrics: list[dict[str, Any]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)
    """The loss scale of float16 training."""

    def start_parser_stage(self) -> "TrainingState":
        return replace(self, stage="parser", epoch=1, best_score=-1.0)


def save_checkpoint(folder: Path, module: nn.Module, optimizer: Optimizer, state: TrainingState) -> None:
    tensors: dict[str, Tensor] = {f"weights/{name}": weight for name, weight in _trainable(module).items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": moment for name, moment in moments.items()}
    stored = {_STORED_NAMES.get(name, name): value for name, value in asdict(state).items()}
    save_tensors(folder / CHECKPOINT, tensors, {"version": _CHECKPOINT_VERSION, "state": stored})


def load_checkpoint(folder: Path, data: str) -> tuple[TrainingState, dict[str, Tensor]]:
    tensors, note = load_tensors(folder / CHECKPOINT)
    if note.get("version") not in (1, _CHECKPOINT_VERSION):  # Version 1 has no stage.
        raise InputError(f"{folder / CHECKPOINT} was written by another version of semiparse")
    names = {stored: name for name, stored in _STORED_NAMES.items()}
    state = TrainingState(**{names.get(key, key): value for key, value in note["state"].items()})
    if state.data != data:
        raise InputError(
            f"cannot resume {folder}: the run began with other training, dev or unlabelled sentences, "
            "or with another --from or --teacher"
        )
    return state, tensors


def restore_checkpoint(module: nn.Module, optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    """Load the weights and the optimizer's state, and empty `tensors` to free their memory."""
    for name, weight in _trainable(module).items():
        weight.data.copy_(tensors.pop(f"weights/{name}"))
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, moment in tensors.items():
        _, index, name = key.split("/")
        moments[int(index)][name] = moment.clone()
    tensors.clear()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(moments)})


def _trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def learning_rate_factor(progress: float, warmup: float) -> float:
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


class Trainer(ABC, Generic[Item]):
    """Data-parallel training. Each process takes a share of every update; the main one evaluates and saves.

    `loss` maps a batch of items to their summed loss. `len(item)` is an item's number of words.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        recipe: Recipe,
        loss: nn.Module,
        rates: Mapping[nn.Parameter, float],
        folder: Path,
        state: TrainingState,
    ) -> None:
        self.accelerator, self.recipe, self.folder, self.state = accelerator, recipe, folder, state
        self.loss = loss
        self.prepared_loss, self.optimizer = accelerator.prepare(loss, make_optimizer(rates, recipe.training))
        anchored = [weight for weight in rates if weight.requires_grad and recipe.training.anchor]
        self._initial_weights = {weight: weight.detach().clone() for weight in anchored}
        self._clocks = time.monotonic(), time.process_time()
        self._last_checkpoint = time.monotonic()

    @abstractmethod
    def plan(self, epoch: int) -> list[list[Item]]:
        """The items of each update in an epoch. They depend only on the seed and the epoch."""

    @abstractmethod
    def batches(self, items: Sequence[Item]) -> list[list[int]]:
        """The indices of the items in each forward pass of an update."""

    @abstractmethod
    def validate(self, loss: float) -> None:
        """Evaluate on the dev set, log the epoch, and save the weights if they are the ones to keep."""

    @abstractmethod
    def save_baseline(self) -> None:
        """Evaluate and save the initial weights as epoch 0, which later epochs must beat."""

    def resume(self, tensors: dict[str, Tensor]) -> None:
        restore_checkpoint(self.loss, self.optimizer, tensors)
        if self.accelerator.scaler and self.state.scaler:
            self.accelerator.scaler.load_state_dict(self.state.scaler)
        state = self.state
        logger.info("resuming after update %d of epoch %d of the %s", state.update, state.epoch, state.stage)

    def run(self, with_baseline: bool = False) -> None:
        state = self.state
        if with_baseline and (state.epoch, state.update) == (1, 0) and self.accelerator.is_main_process:
            self.loss.eval()
            self.save_baseline()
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
        """Take one optimizer step, and return the summed loss. `progress` goes from 0 to 1 over the run."""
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
            group["lr"] = group["peak"] * learning_rate_factor(progress, self.recipe.training.warmup)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return per_word * words

    def checkpoint(self) -> None:
        if self.accelerator.is_main_process:
            self._update_times()
            self.state.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
            save_checkpoint(self.folder, self.loss, self.optimizer, self.state)
        self._last_checkpoint = time.monotonic()

    def record(self, event: str, **values: Any) -> None:
        """Add a line to `metrics.jsonl`. The whole file is rewritten, so a resumed run repeats no line."""
        self._update_times()
        times = {"seconds": round(self.state.seconds, 1), "cpu_seconds": round(self.state.cpu_seconds, 1)}
        self.state.metrics.append({"event": event, **values, **times})
        with atomic_write(self.folder / METRICS) as partial:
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
                self._decay_to_initial_weights(progress, len(updates))
                state.update += 1
                bar.update(task, completed=state.update)
                if time.monotonic() - self._last_checkpoint >= 60 * recipe.training.checkpoint_minutes:
                    self.checkpoint()

    @torch.no_grad()
    def _decay_to_initial_weights(self, progress: float, updates: int) -> None:
        """L2-SP regularisation (Li et al., 2018): θ ← (θ + s·θ₀) / (1 + s).

        s = anchor · rate / (epochs · updates^1.5), so the decay is stronger for a smaller training set.
        """
        settings = self.recipe.training
        pull = (
            settings.anchor
            / (self.recipe.epochs * updates**1.5)
            * learning_rate_factor(progress, settings.warmup)
        )
        for weight, start in self._initial_weights.items():
            # The weights of new classes start at 0, and are not decayed.
            weight.lerp_(start, pull / (1 + pull) * (start != 0))

    def _update_times(self) -> None:
        before, self._clocks = self._clocks, (time.monotonic(), time.process_time())
        self.state.seconds += self._clocks[0] - before[0]
        self.state.cpu_seconds += self._clocks[1] - before[1]


def plan_updates(
    items: Sequence[Item], lengths: Sequence[int], update_words: int, generator: np.random.Generator
) -> list[list[Item]]:
    """Group items of similar length into updates of about `update_words` words, in random order."""
    order = np.argsort(np.asarray(lengths) * generator.uniform(0.97, 1.03, len(lengths)), kind="stable")
    words_so_far = np.cumsum([len(items[index]) for index in order])
    count = max(round(words_so_far[-1] / update_words), 1)
    splits = np.searchsorted(words_so_far, words_so_far[-1] * np.arange(1, count) / count, side="right")
    updates = [[items[index] for index in update] for update in np.split(order, splits) if len(update)]
    return [updates[index] for index in generator.permutation(len(updates))]
