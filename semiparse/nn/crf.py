"""A linear-chain CRF as a module. It drops the skipped positions, and calls `LinearChain`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from semiparse.backends.autograd import undefined_where
from semiparse.backends.problem import ByPart
from semiparse.distribution.base import run_eagerly
from semiparse.distribution.inputs import Backend, checked_backend
from semiparse.distribution.sequences import Lengths
from semiparse.nn.arguments import (
    REDUCTIONS,
    check_choice,
    check_floats,
    check_integers,
    check_tensor,
    gpu_of,
    one_for_each_row,
    reduced,
)
from semiparse.nn.schemes import Scheme
from semiparse.structures import LinearChain
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import BoolArray, IntArray, minus_ones
from semiparse.utils.tensors import integers, is_on, outside_graphs

IGNORE_INDEX = -100  # As in `cross_entropy`.


class CRF(nn.Module):
    """A conditional random field over tags, with the interface and the state dict of pytorch-crf's.

    A position is skipped if its mask is 0 or its tag is -100, wherever in the row it is. The positions on
    either side of it are then adjacent. Below, n is the padded length, B the batch size and T `num_tags`.

    Args:
        num_tags: The number of tags.
        batch_first: Whether tensors are (B, n, ...). By default they are (n, B, ...).
        backend: As for a `Structure`.
    """

    def __init__(self, num_tags: int, batch_first: bool = False, *, backend: Backend = "auto") -> None:
        if not isinstance(num_tags, int | np.integer) or num_tags < 1:
            raise ValueError(f"num_tags must be a positive integer, not {num_tags!r}")
        super().__init__()
        self.num_tags, self.batch_first = int(num_tags), batch_first
        self.backend = checked_backend(backend)
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))  # [from, to]
        self._scheme: Scheme | None = None
        self.reset_parameters()

    @classmethod
    def from_labels(
        cls,
        labels: Iterable[str] | Mapping[int, str],
        scheme: Literal["BIO", "BIOES", "BILOU"] = "BIO",
        batch_first: bool = False,
        *,
        backend: Backend = "auto",
    ) -> Self:
        """A CRF in which only the sequences that a tagging scheme allows have any probability.

        Args:
            labels: The name of each tag, such as `["O", "B-PER", "I-PER"]`, or a model's `id2label`.
            scheme: An entity is B I I in "BIO". It is B I E or S in "BIOES", and B I L or U in "BILOU".
            batch_first: Whether tensors are (B, n, ...).
            backend: As for a `Structure`.
        """
        checked = Scheme.of(scheme, labels)
        crf = cls(len(checked.labels), batch_first)  # A subclass may take only pytorch-crf's arguments.
        crf._scheme, crf.backend = checked, checked_backend(backend)
        return crf

    def reset_parameters(self) -> None:
        """Draw each parameter uniformly from -0.1 to 0.1."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        scheme = f", scheme={self._scheme.name!r}" if self._scheme else ""
        return f"num_tags={self.num_tags}, batch_first={self.batch_first}{scheme}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-likelihood of the tags. Negate it for a loss. A row with no position left gives 0.

        Args:
            emissions: (n, B, T) the score of each tag at each position.
            tags: (n, B) integers. A position tagged `UNKNOWN` is kept, and its tag is summed over.
            mask: (n, B) true or 1 at the positions to keep.
            reduction: "none" gives (B). "sum" adds the rows, "mean" divides that by B, and "token_mean"
                divides it by the number of positions that are kept.
        """
        check_choice("reduction", reduction, (*REDUCTIONS, "token_mean"))
        check_integers("tags", tags, self._axes(), 2)
        batch = self._batch(emissions, mask)
        arguments = batch, self._like_emissions("tags", tags, emissions), reduction == "token_mean"
        log_prob = run_eagerly(
            _log_likelihood, *arguments, like=one_for_each_row(batch.emissions, self.transitions)
        )
        return reduced(log_prob, "sum" if reduction == "token_mean" else reduction)

    @outside_graphs
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """For each row, the best tags of the positions that are kept."""
        batch = self._batch(emissions, mask)
        rows, width, _ = batch.emissions.shape
        best = run_eagerly(_best_tags, batch, like=emissions.new_empty(rows, width + 1, dtype=torch.int64))
        return [tags[: tags.index(-1)] for tags in best.tolist()]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Shaped like `emissions`: the probability of each tag at each position, and 0 if it is skipped."""
        batch = self._batch(emissions, mask)
        like = one_for_each_row(batch.emissions, self.transitions)[:, None, None].expand_as(batch.emissions)
        return self._swap_axes(run_eagerly(_marginals, batch, like=like))

    def distribution(self, emissions: Tensor, mask: Tensor | None = None) -> LinearChain:
        """The `LinearChain` over the positions that are kept, of which each row needs at least one.

        It is always batch first, and those positions are at the front of each row.
        """
        batch = self._batch(emissions, mask)
        if batch.mask is None:
            return batch.chain(batch.emissions, None)
        kept = run_eagerly(_kept_in_every_row, batch, like=batch.mask.bool())
        order = (~kept).argsort(dim=1, stable=True)[..., None].expand_as(batch.emissions)
        return batch.chain(batch.emissions.gather(1, order), kept.sum(dim=1))

    def _batch(self, emissions: Tensor, mask: Tensor | None) -> _Batch:
        check_floats("emissions", emissions, self._axes("num_tags"), 3)
        if (count := emissions.shape[2]) != self.num_tags:
            raise ValueError(f"emissions has scores for {count} tags, but num_tags is {self.num_tags}")
        if emissions.device != (device := self.transitions.device):
            raise ValueError(f"emissions is on {emissions.device}, but the CRF is on {device}")
        if mask is not None:
            check_tensor("mask", mask, self._axes(), 2)
            mask = self._like_emissions("mask", mask, emissions).to(device)
        shared: ByPart = {
            "start": self.start_transitions,
            "transition": self.transitions,
            "end": self.end_transitions,
        }
        return _Batch(self._swap_axes(emissions), mask, shared, self._scheme, self.backend)

    def _like_emissions(self, name: str, given: Tensor, emissions: Tensor) -> Tensor:
        """(B, n)"""
        if given.shape != emissions.shape[:2]:
            raise ValueError(
                f"{name} has shape {tuple(given.shape)}, but must be {self._axes()} = "
                f"{tuple(emissions.shape[:2])} to match emissions"
            )
        return self._swap_axes(given)

    def _swap_axes(self, tensor: Tensor) -> Tensor:
        """From the user's order of axes to batch first, or back."""
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _axes(self, *more: str) -> str:
        return f"({', '.join(['batch, length' if self.batch_first else 'length, batch', *more])})"


class _Packing(NamedTuple):
    """The rows that keep any position, each with those positions first."""

    rows: IntArray  # (R)
    lengths: IntArray  # (R)
    sources: IntArray  # (R, longest) flat indices into (B, n). Skipped positions fill the rest of a row.

    @staticmethod
    def of(kept: BoolArray) -> _Packing:
        lengths = kept.sum(axis=1)
        rows, longest = np.flatnonzero(lengths), lengths.max(initial=1)
        positions = np.argsort(~kept[rows], axis=1, kind="stable")[:, :longest].reshape(len(rows), longest)
        return _Packing(rows, lengths[rows], rows[:, None] * kept.shape[1] + positions)

    def pack(self, values: Tensor) -> Tensor:
        """(B, n, T) to (R, longest, T)."""
        sources = torch.as_tensor(self.sources.ravel(), device=values.device)
        return values.flatten(0, 1).index_select(0, sources).unflatten(0, self.sources.shape)

    def unpack(self, values: Tensor, shape: torch.Size) -> Tensor:
        """The other way, with 0 in the other rows and columns."""
        sources = torch.as_tensor(self.sources.ravel(), device=values.device)
        return values.new_zeros(shape).flatten(0, 1).index_copy(0, sources, values.flatten(0, 1)).view(shape)


class _Batch(NamedTuple):
    """A layer's arguments, batch first, and its parameters. Only their shapes have been checked."""

    emissions: Tensor
    mask: Tensor | None
    shared: ByPart
    scheme: Scheme | None
    backend: Backend

    def kept(self) -> BoolArray:
        """(B, n). An additive mask, of 0 and -inf, is refused, as it would mean the opposite."""
        if self.mask is None:
            return np.ones(self.emissions.shape[:2], bool)
        kept = self.mask.to(torch.bool, copy=True).numpy(force=True)
        if self.mask.dtype != torch.bool:
            _refuse("mask", self.mask, kept & (self.mask != 1).numpy(force=True), "0 or 1")
        return kept

    def chain(self, emissions: Tensor, lengths: Lengths) -> LinearChain:
        shared = self.scheme.restrict(self.shared) if self.scheme else self.shared
        return LinearChain({"emission": emissions, **shared}, lengths, backend=self.backend)

    def packed_chain(self, packing: _Packing) -> LinearChain:
        return self.chain(packing.pack(self.emissions), packing.lengths)


def _log_likelihood(batch: _Batch, tags: Tensor, per_token: bool) -> Tensor:
    """(B)"""
    if is_on(gpu_of(batch.emissions, batch.backend), tags) and tags.numel():
        return _log_likelihood_on_gpu(batch, tags.long(), per_token)
    given, count = integers(tags, "tags"), batch.emissions.shape[2]
    kept = batch.kept() & (given != IGNORE_INDEX)
    is_bad = kept & ((given < 0) | (given >= count)) & (given != UNKNOWN)
    _refuse("tags", tags, is_bad, f"in 0..{count - 1}, or {IGNORE_INDEX} to skip the position")
    packing = _Packing.of(kept)
    log_prob = batch.packed_chain(packing).log_prob(given.take(packing.sources))
    if batch.scheme:  # Only tags that have no probability can break it.
        for row in packing.rows[~np.isfinite(log_prob.tolist())]:
            batch.scheme.check(row, {at: given[row, at] for at in np.flatnonzero(kept[row]).tolist()})
    if len(log_prob) < len(kept):
        log_prob = log_prob.new_zeros(len(kept)).index_put_((torch.from_numpy(packing.rows),), log_prob)
    return log_prob / max(int(packing.lengths.sum()), 1) if per_token else log_prob


def _log_likelihood_on_gpu(batch: _Batch, tags: Tensor, per_token: bool) -> Tensor:
    """The same without reading anything back. A row with a bad tag or mask gives NaN."""
    mask = batch.mask
    kept = tags != IGNORE_INDEX if mask is None else (tags != IGNORE_INDEX) & (mask != 0)
    is_bad = (kept & (tags == -1)).any(dim=1)  # The structure finds the other bad tags.
    if mask is not None and mask.dtype != torch.bool:
        is_bad |= ((mask != 0) & (mask != 1)).any(dim=1)
    lengths, order = kept.sum(dim=1), (~kept).byte().argsort(dim=1, stable=True)
    emissions = batch.emissions.gather(1, order[..., None].expand_as(batch.emissions))
    if batch.scheme:
        batch = batch._replace(scheme=batch.scheme.on(tags.device))
    chain = batch.chain(emissions, lengths.clamp(min=1))
    log_prob = chain.log_prob(tags.gather(1, order)).where(lengths > 0, 0)
    log_prob = undefined_where(is_bad | log_prob.isneginf() if batch.scheme else is_bad, log_prob)
    return log_prob / lengths.sum().clamp(min=1) if per_token else log_prob


def _best_tags(batch: _Batch) -> Tensor:
    """(B, n + 1) the tags of the kept positions, and then -1."""
    packing, (rows, width, _) = _Packing.of(batch.kept()), batch.emissions.shape
    with torch.inference_mode():  # It spares the structure's cache.
        packed = batch.packed_chain(packing).argmax.numpy(force=True)
    for row in packing.rows[packed[:, 0] < 0]:
        raise ValueError(
            f"row {row} has no best tags: its emissions or the transitions hold NaN or inf, or -inf forbids "
            "every sequence"
        )
    best = minus_ones(rows, width + 1)
    best[packing.rows, : packed.shape[1]] = packed
    return torch.as_tensor(best, device=batch.emissions.device)


def _marginals(batch: _Batch) -> Tensor:
    packing = _Packing.of(batch.kept())
    return packing.unpack(batch.packed_chain(packing).marginals.emission, batch.emissions.shape)


def _kept_in_every_row(batch: _Batch) -> Tensor:
    kept = batch.kept()
    if not (has_any := kept.any(axis=1)).all():
        raise ValueError(f"mask keeps no position of row {has_any.argmin()}, but a LinearChain needs one")
    return torch.from_numpy(kept).to(batch.emissions.device)


def _refuse(name: str, values: Tensor, is_bad: BoolArray, wanted: str) -> None:
    if is_bad.any():
        row, position = np.argwhere(is_bad)[0].tolist()
        value = values[row, position].item()
        raise ValueError(f"{name} has {value} in row {row} at position {position}, but must be {wanted}")
