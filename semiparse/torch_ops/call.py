"""What the operator is asked to do: to call a function, or to take a derivative of that call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from semiparse.backends.autograd import vjp
from semiparse.torch_ops.plain import revived

Axis = int | None  # Where a tensor has the batch of sentences. None if that is not known.
SHARED = -1  # It has no such axis, but may be given one at the front.


class Layout(NamedTuple):
    shape: tuple[int, ...]  # Perhaps symbolic.
    dtype: torch.dtype
    axis: Axis


class Pullback(NamedTuple):
    """The gradient of Σ weights × some outputs, by some inputs. The weights become the last inputs."""

    of: Sequence[int]
    by: Sequence[int]


@dataclass(frozen=True)
class Call:
    """A sentence's outputs depend on its own inputs alone, and on those that are shared."""

    task: Any  # A function and its arguments as plain data, with each tensor's number in its place.
    axes: Sequence[Axis]  # Of the inputs.
    outputs: Sequence[Layout]
    device: str  # Of the outputs.
    pullbacks: Sequence[Pullback] = ()

    @staticmethod
    def of(
        task: Any, axes: dict[int, Axis], outputs: Sequence[Layout], device: torch.device
    ) -> tuple[Call, list[Tensor]]:
        """With its inputs, from plain data. `axes` goes by the `id` of a tensor."""
        inputs: list[Tensor] = []

        def constant(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                inputs.append(leaf)
                return {"input": len(inputs) - 1}
            # The graph is specialised on any number that the compiler had left open.
            return {torch.SymInt: int, torch.SymFloat: float}.get(type(leaf), lambda same: same)(leaf)

        task = pytree.tree_map(constant, task)
        return Call(task, [axes.get(id(each)) for each in inputs], outputs, str(device)), inputs

    def pulled_back(self, inputs: Sequence[Tensor], pullback: Pullback) -> Call:
        return replace(
            self,
            axes=[*self.axes, *(self.outputs[k].axis for k in pullback.of)],
            outputs=[Layout(tuple(inputs[k].shape), inputs[k].dtype, self.axes[k]) for k in pullback.by],
            pullbacks=[*self.pullbacks, pullback],
        )

    def blank_outputs(self) -> list[Tensor]:
        return [torch.zeros(shape, dtype=dtype, device=self.device) for shape, dtype, _ in self.outputs]

    def encoded(self) -> tuple[str, list[int]]:
        """A text, and the sizes of the outputs, which stay apart so that they may be symbolic."""
        outputs = [
            (len(shape), str(dtype).removeprefix("torch."), axis) for shape, dtype, axis in self.outputs
        ]
        text = json.dumps([self.task, self.axes, outputs, self.device, self.pullbacks], separators=(",", ":"))
        return text, [size for output in self.outputs for size in output.shape]

    @staticmethod
    def decoded(text: str, sizes: Sequence[int]) -> Call:
        (task, axes, outputs, device, pullbacks), each = json.loads(text), iter(sizes)
        layouts = [
            Layout(tuple(islice(each, rank)), getattr(torch, dtype), axis) for rank, dtype, axis in outputs
        ]
        return Call(task, axes, layouts, device, [Pullback(*fields) for fields in pullbacks])

    def compute(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Derivatives come from ordinary autograd, which runs the function again."""
        if not self.pullbacks:
            filled = pytree.tree_map_only(_is_input, lambda at: inputs[at["input"]], self.task, _is_input)
            function, *arguments = revived(filled, lambda tensor: tensor.numpy(force=True))
            return pytree.tree_leaves(function(*arguments))
        *earlier, (of, by) = self.pullbacks

        def chosen_outputs(*stand_ins: Tensor) -> list[Tensor]:
            changed = dict(enumerate(inputs[: -len(of)])) | dict(zip(by, stand_ins, strict=True))
            outputs = replace(self, pullbacks=earlier).compute(list(changed.values()))
            return [outputs[k] for k in of]

        return vjp(chosen_outputs, [inputs[k] for k in by], inputs[-len(of) :])


def _is_input(data: Any) -> bool:
    return isinstance(data, dict) and "input" in data
