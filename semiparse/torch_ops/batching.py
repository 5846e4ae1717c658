"""`vmap` over a call. Its axis joins the batch of sentences, so that one call does all the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from semiparse.torch_ops.call import SHARED, Call, Layout

Run = Callable[..., Sequence[Tensor]]


def mapped(
    run: Run, call: Call, inputs: Sequence[Tensor], dims: Sequence[int | None], count: int
) -> list[Tensor]:
    """`count` calls, along `dims` of the inputs. The outputs have them on axis 0."""
    inputs = [
        tensor.expand(count, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(inputs, dims, strict=True)
    ]
    axes = [*call.axes, *(output.axis for output in call.outputs)]
    if None in axes:
        one_by_one = [run(call, *(tensor[k] for tensor in inputs)) for k in range(count)]
        return [torch.stack(outputs) for outputs in zip(*one_by_one, strict=True)]
    return _side_by_side(run, call, inputs, count)


def _side_by_side(run: Run, call: Call, inputs: Sequence[Tensor], count: int) -> list[Tensor]:
    """A shared input is given to each sentence, and so its gradient is summed over them."""
    placed = list(zip(inputs, cast(list[int], call.axes), strict=True))
    batch_size = next(tensor.shape[axis + 1] for tensor, axis in placed if axis != SHARED)

    def joined(tensor: Tensor, axis: int) -> Tensor:
        if axis == SHARED:
            return joined(tensor[:, None].expand(count, batch_size, *tensor.shape[1:]), 0)
        return tensor.movedim(0, axis).flatten(axis, axis + 1)

    def widened(shape: tuple[int, ...], dtype: torch.dtype, axis: Any) -> Layout:
        if axis == SHARED:
            return Layout((count * batch_size, *shape), dtype, 0)
        return Layout((*shape[:axis], count * batch_size, *shape[axis + 1 :]), dtype, axis)

    def parted(tensor: Tensor, axis: Any) -> Tensor:
        if axis == SHARED:
            return parted(tensor, 0).sum(dim=1)
        return tensor.unflatten(axis, (count, batch_size)).movedim(axis, 0)

    wide = replace(
        call, axes=[max(axis, 0) for _, axis in placed], outputs=[widened(*each) for each in call.outputs]
    )
    outputs = run(wide, *(joined(*each) for each in placed))
    return [parted(tensor, layout.axis) for tensor, layout in zip(outputs, call.outputs, strict=True)]
