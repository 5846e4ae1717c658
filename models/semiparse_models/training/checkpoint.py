"""What an interrupted run needs to go on: one safetensors file, replaced in one step.

It holds no random state, because every update is seeded from its own number.
"""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn
from torch.optim import Optimizer

from semiparse_models.errors import InputError
from semiparse_models.storage.tensor_files import load_tensors, save_tensors

CHECKPOINT = "checkpoint.safetensors"
_VERSION = 2


@dataclass
class State:
    data: str
    """A digest of the training and dev sentences, and of the model that is fine-tuned."""
    stage: Literal["segmenter", "parser"] = "parser"
    epoch: int = 1
    update: int = 0
    """The number of this epoch's updates that are done."""
    epoch_loss: float = 0.0
    best_las: float = -1.0
    """The dev score to beat. For a segmenter that is fine-tuned, the mean F1 that it started with."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    metrics: list[dict[str, Any]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)
    """The loss scale of float16 training."""

    def for_the_parser(self) -> "State":
        """After the segmenter's last epoch."""
        return replace(self, stage="parser", epoch=1, best_las=-1.0)


def save_checkpoint(folder: Path, module: nn.Module, optimizer: Optimizer, state: State) -> None:
    tensors: dict[str, Tensor] = {f"weights/{name}": weight for name, weight in _trainable(module).items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": moment for name, moment in moments.items()}
    save_tensors(folder / CHECKPOINT, tensors, {"version": _VERSION, "state": asdict(state)})


def load_checkpoint(folder: Path, data: str) -> tuple[State, dict[str, Tensor]]:
    tensors, note = load_tensors(folder / CHECKPOINT)
    if note.get("version") not in (1, _VERSION):  # Version 1 has no stage.
        raise InputError(f"{folder / CHECKPOINT} was written by another version of semiparse")
    state = State(**note["state"])
    if state.data != data:
        raise InputError(
            f"cannot resume {folder}: the run began with other training or dev sentences, or another --from"
        )
    return state, tensors


def restore(module: nn.Module, optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    """It empties `tensors`, so that they take no memory while training goes on."""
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
