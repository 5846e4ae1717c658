"""A table that autograd can read and write at the cost of the rows touched.

Ordinary indexing gives every read a gradient the size of the whole table, which makes an n³
algorithm n⁴. Here each access hands the table on to the next, so the backward pass meets them in a
chain and updates one gradient buffer in place.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Table:
    def __init__(self, values: Tensor) -> None:
        self._values = values  # rows, B, components; owned by this table

    def read(self, rows: Tensor) -> Tensor:
        """(*rows.shape, B, components)."""
        if self._values.requires_grad:
            self._values, picked = _Read.apply(self._values, rows.flatten())
        else:
            picked = self._values.index_select(0, rows.flatten())
        return picked.unflatten(0, rows.shape) if rows.ndim > 1 else picked

    def write(self, rows: Tensor, values: Tensor) -> None:
        if self._values.requires_grad or values.requires_grad:
            self._values = _Write.apply(self._values, rows, values)
        else:
            self._values.index_copy_(0, rows, values)


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.rows = rows
        ctx.mark_dirty(table)
        return table, table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        table, picked = gradients
        return table.index_add_(0, ctx.rows, picked), None


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        ctx.rows = rows
        ctx.mark_dirty(table)
        return table.index_copy_(0, rows, values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        (table,) = gradients
        written = table.index_select(0, ctx.rows)
        return table.index_fill_(0, ctx.rows, 0), None, written
