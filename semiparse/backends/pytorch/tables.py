"""Tables that autograd can read and write at the cost of the rows touched.

Ordinary indexing gives every read a gradient the size of the whole table, which makes an n³
algorithm n⁴. Here each access hands the table on to the next, so the backward pass meets them in a
chain and updates one gradient buffer in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from semiparse.deduction.language import Symbol

Reads = Sequence[tuple[Symbol, Tensor]]  # A table, and which of its rows.


class Tables:
    def __init__(self, tables: dict[Symbol, Tensor]) -> None:
        self._tables = tables  # rows, B, components; no one else may hold these

    def read(self, reads: Reads) -> Sequence[Tensor]:
        """(*rows.shape, B, components) for each read."""
        tracked = list({symbol: None for symbol, _ in reads if self._tables[symbol].requires_grad})
        if not tracked:
            return _select(self._tables, reads)
        results = _Read.apply((self._tables, tracked, reads), *(self._tables[symbol] for symbol in tracked))
        self._tables.update(zip(tracked, results, strict=False))
        return results[len(tracked) :]

    def write(self, symbol: Symbol, rows: Tensor, values: Tensor) -> None:
        table = self._tables[symbol]
        if table.requires_grad or values.requires_grad:
            self._tables[symbol] = _Write.apply(rows, table, values)
        else:
            table.index_copy_(0, rows, values)


def _select(tables: dict[Symbol, Tensor], reads: Reads) -> list[Tensor]:
    selected = [tables[symbol].index_select(0, rows.view(-1)) for symbol, rows in reads]
    return [
        each.resize_(*rows.shape, *each.shape[1:]) for each, (_, rows) in zip(selected, reads, strict=True)
    ]


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[dict[Symbol, Tensor], list[Symbol], Reads], *tracked: Tensor) -> Any:
        tables, ctx.symbols, ctx.reads = request
        ctx.mark_dirty(*tracked)
        return *tracked, *_select(tables, ctx.reads)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        tables = dict(zip(ctx.symbols, gradients, strict=False))
        for (symbol, rows), gradient in zip(ctx.reads, gradients[len(tables) :], strict=True):
            if symbol in tables:
                source = gradient.flatten(0, rows.ndim - 1)
                tables[symbol].index_add_(0, rows.view(-1), source)
        return None, *tables.values()


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, table: Tensor, values: Tensor) -> Tensor:
        ctx.rows = rows
        ctx.mark_dirty(table)
        return table.index_copy_(0, rows, values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (table,) = gradients
        written = table.index_select(0, ctx.rows)
        return None, table.index_fill_(0, ctx.rows, 0), written
