"""The training loop, on Hugging Face Accelerate."""

import json
import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from semiparse_models.console import progress_bar
from semiparse_models.errors import InputError
from semiparse_models.evaluation import evaluate
from semiparse_models.network.batching import batches
from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import annotate
from semiparse_models.storage.folder import load_weights, save_weights
from semiparse_models.storage.output import replacing
from semiparse_models.training.calibration import calibrate
from semiparse_models.training.checkpoint import CHECKPOINT, State, load_checkpoint, save_checkpoint
from semiparse_models.training.examples import Example, make_example, plan_epoch
from semiparse_models.training.loss import Loss
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

METRICS = "metrics.jsonl"


def rate_factor(progress: float, warmup: float) -> float:
    """A linear rise over the first `warmup` of training, then a linear fall to zero."""
    return progress / warmup if progress < warmup else (1 - progress) / (1 - warmup)


def make_optimizer(loss: Loss) -> torch.optim.AdamW:
    recipe = loss.model.recipe
    rates = dict.fromkeys(loss.parameters(), recipe.training.learning_rate)
    if recipe.transformer:
        rates |= dict.fromkeys(loss.model.encoder.embedder.parameters(), recipe.transformer.learning_rate)
    groups = [
        {
            "params": [weight for weight in rates if rates[weight] == rate and weight.requires_grad],
            "peak": rate,
        }
        for rate in sorted(set(rates.values()))
    ]
    settings = recipe.training
    first, second = settings.betas
    return torch.optim.AdamW(
        groups, betas=(first, second), eps=settings.epsilon, weight_decay=settings.weight_decay, fused=True
    )


class Trainer:
    """Each process takes a share of every update. The main one also evaluates, saves and logs."""

    def __init__(
        self, accelerator: Accelerator, model: Model, dev: Sequence[Sentence], folder: Path, state: State
    ) -> None:
        self.accelerator, self.model, self.dev, self.folder, self.state = (
            accelerator,
            model,
            dev,
            folder,
            state,
        )
        self.recipe = model.recipe
        self.loss = Loss(model).to(accelerator.device)
        self.prepared_loss, self.optimizer = accelerator.prepare(self.loss, make_optimizer(self.loss))
        self._clocks = time.monotonic(), time.process_time()
        self._last_checkpoint = time.monotonic()

    def resume(self) -> None:
        self.state = load_checkpoint(self.folder, self.loss, self.optimizer, self.state.data)
        if self.accelerator.scaler and self.state.scaler:
            self.accelerator.scaler.load_state_dict(self.state.scaler)
        logger.info("resuming after update %d of epoch %d", self.state.update, self.state.epoch)

    def run(self, examples: Sequence[Example]) -> None:
        state = self.state
        lengths = [self.model.encoder.embedder.length(example.sentence.words) for example in examples]
        words = sum(len(example.sentence) for example in examples)
        while state.epoch <= self.recipe.epochs:
            plan = plan_epoch(examples, lengths, self.recipe, state.epoch)
            self._train_epoch([[examples[index] for index in update] for update in plan])
            if self.accelerator.is_main_process:
                self._validate(state.epoch_loss / words)
            state.epoch, state.update, state.epoch_loss = state.epoch + 1, 0, 0.0
            self.checkpoint()
        if self.accelerator.is_main_process:
            self._finish()

    def update(self, examples: Sequence[Example], progress: float) -> float:
        """One step of the optimizer, at a share `progress` of the way through. Returns the summed loss."""
        accelerator = self.accelerator
        words = sum(len(example.sentence) for example in examples)
        share = examples[accelerator.process_index :: accelerator.num_processes]
        # Processes average their gradients. One left with no sentence must still take part.
        weight = accelerator.num_processes / words if share else 0.0
        share = share or examples[:1]
        total = torch.zeros((), device=accelerator.device)
        pending = batches([example.sentence for example in share], self.model)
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

    def _train_epoch(self, updates: Sequence[Sequence[Example]]) -> None:
        state, recipe = self.state, self.recipe
        self.prepared_loss.train()
        with progress_bar(f"of {len(updates):,} updates", self.accelerator.is_local_main_process) as bar:
            task = bar.add_task(f"epoch {state.epoch}/{recipe.epochs}", total=len(updates))
            for examples in updates[state.update :]:
                key = [recipe.seed, state.epoch, state.update, self.accelerator.process_index]
                torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
                progress = (state.epoch - 1 + (state.update + 0.5) / len(updates)) / recipe.epochs
                state.epoch_loss += self.update(examples, progress)
                state.update += 1
                bar.update(task, completed=state.update)
                if time.monotonic() - self._last_checkpoint >= 60 * recipe.training.checkpoint_minutes:
                    self.checkpoint()

    def _validate(self, loss: float) -> None:
        state = self.state
        self.model.eval()
        predicted = [parses[0] for parses in annotate(self.model, self.dev)]
        scores = evaluate(self.dev, predicted, self.recipe.training.convention, partial=True)
        uas, las = scores.percent("uas"), scores.percent("las")
        result = {"epoch": state.epoch, "convention": scores.convention, "dev_uas": uas, "dev_las": las}
        is_best = las >= state.best_las
        if is_best:
            state.best_las = las
            save_weights(self.model, self.folder, result)
        self.record("epoch", **result, loss=loss, saved=is_best)
        logger.info(
            f"epoch {state.epoch}/{self.recipe.epochs}: loss {loss:.3f}, dev UAS {uas:.2f}, LAS {las:.2f} "
            f"({scores.convention}), {state.seconds:.0f} s{', saved' if is_best else ''}"
        )

    def _finish(self) -> None:
        note = load_weights(self.model, self.folder)
        if self.recipe.loss == "crf" and "tree_temperature" not in note:
            note |= calibrate(
                self.model, [make_example(sentence, self.recipe.is_projective) for sentence in self.dev]
            )
            save_weights(self.model, self.folder, note)
        self.record("finished", **note)
        (self.folder / CHECKPOINT).unlink()
        logger.info("kept the model of epoch %d in %s", note["epoch"], self.folder)

    def _read_clocks(self) -> None:
        before, self._clocks = self._clocks, (time.monotonic(), time.process_time())
        self.state.seconds += self._clocks[0] - before[0]
        self.state.cpu_seconds += self._clocks[1] - before[1]
