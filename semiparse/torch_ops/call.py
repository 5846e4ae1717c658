"""What the operator is asked to do: call a function, or differentiate such a call."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.autograd import vjp
from semiparse.torch_ops.encoding import decode
from semiparse.utils.torch_private import pytree

Axis = int | None  # A tensor's batch axis, or None if it is not known.
SHARED = -1  # The tensor has no batch axis, but may be given one at the front.


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]  # Perhaps symbolic.
    dtype: torch.dtype
    axis: Axis


class Pullback(NamedTuple):
    """A vector-Jacobian product of the outputs `of`, with respect to the inputs `by`.

    Its weights become the last inputs of the call.
    """

    of: Sequence[int]
    by: Sequence[int]


@dataclass(frozen=True)
class OperatorCall:
    """A sentence's outputs depend only on its own inputs, and on those that are shared."""

    task: Any  # An encoded function and its arguments, with each tensor replaced by its number.
    axes: Sequence[Axis]  # Of the inputs.
    outputs: Sequence[TensorSpec]
    device: str  # Of the outputs.
    pullbacks: Sequence[Pullback] = ()

    @staticmethod
    def of(
        task: Any, axes: dict[int, Axis], outputs: Sequence[TensorSpec], device: torch.device
    ) -> tuple[OperatorCall, list[Tensor]]:
        """A call and its input tensors, from an encoded task. `axes` is keyed by the `id` of each tensor."""
        inputs: list[Tensor] = []

        def constant(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                inputs.append(leaf)
                return {"input": len(inputs) - 1}
            # This specialises the graph on any number that was symbolic.
            return {torch.SymInt: int, torch.SymFloat: float}.get(type(leaf), lambda same: same)(leaf)

        task = pytree.tree_map(constant, task)
        return OperatorCall(task, [axes.get(id(each)) for each in inputs], outputs, str(device)), inputs

    def pullback_call(self, inputs: Sequence[Tensor], pullback: Pullback) -> OperatorCall:
        return replace(
            self,
            axes=[*self.axes, *(self.outputs[k].axis for k in pullback.of)],
            outputs=[TensorSpec(tuple(inputs[k].shape), inputs[k].dtype, self.axes[k]) for k in pullback.by],
            pullbacks=[*self.pullbacks, pullback],
        )

    def zero_outputs(self) -> list[Tensor]:
        return [torch.zeros(shape, dtype=dtype, device=self.device) for shape, dtype, _ in self.outputs]

    def serialise(self) -> tuple[str, list[int]]:
        """JSON, and the sizes of the outputs, which are kept apart so that they can be symbolic."""
        outputs = [
            (len(shape), str(dtype).removeprefix("torch."), axis) for shape, dtype, axis in self.outputs
        ]
        text = json.dumps([self.task, self.axes, outputs, self.device, self.pullbacks], separators=(",", ":"))
        return text, [size for output in self.outputs for size in output.shape]

    @staticmethod
    def deserialise(text: str, sizes: Sequence[int]) -> OperatorCall:
        (task, axes, outputs, device, pullbacks), each = json.loads(text), iter(sizes)
        specs = [
            TensorSpec(tuple(islice(each, rank)), getattr(torch, dtype), axis)
            for rank, dtype, axis in outputs
        ]
        return OperatorCall(task, axes, specs, device, [Pullback(*fields) for fields in pullbacks])

    def compute(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Derivatives come from ordinary autograd, which runs the function again."""
        if not self.pullbacks:
            filled = pytree.tree_map_only(_is_input, lambda at: inputs[at["input"]], self.task, _is_input)
            function, *arguments = decode(filled, lambda tensor: tensor.numpy(force=True))
            return pytree.tree_leaves(function(*arguments))
        *earlier, (of, by) = self.pullbacks

        def chosen_outputs(*leaves: Tensor) -> list[Tensor]:
            changed = dict(enumerate(inputs[: -len(of)])) | dict(zip(by, leaves, strict=True))
            outputs = replace(self, pullbacks=earlier).compute(list(changed.values()))
            return [outputs[k] for k in of]

        return vjp(chosen_outputs, [inputs[k] for k in by], inputs[-len(of) :])


def _is_input(data: Any) -> bool:
    return isinstance(data, dict) and "input" in data
