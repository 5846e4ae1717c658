"""A linear-chain CRF as a module. It drops the skipped positions, and calls `LinearChain`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from semiparse.distribution.base import run_eagerly
from semiparse.distribution.inputs import Backend, checked_backend
from semiparse.nn.arguments import (
    REDUCTIONS,
    check_choice,
    check_floats,
    check_integers,
    check_tensor,
    reduced,
)
from semiparse.nn.schemes import Scheme
from semiparse.structures import LinearChain
from semiparse.trees import UNKNOWN
from semiparse.utils.tensors import outside_graphs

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
        crf = cls(len(checked.labels), batch_first, backend=backend)
        crf._scheme = checked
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
        emissions = self._checked_emissions(emissions)
        check_integers("tags", tags, self._axes(), 2)
        tags = self._like_emissions("tags", tags, emissions).long()
        packing = self._packing(emissions, mask, tags)
        log_prob = self._chain(emissions, packing).log_prob(packing.pack(tags)).where(packing.lengths > 0, 0)
        if self._scheme:
            log_prob = run_eagerly(
                _unless_invalid, log_prob, tags, packing.slots, self._scheme, like=log_prob
            )
        if reduction == "token_mean":
            return log_prob.sum() / packing.lengths.sum().clamp(min=1)
        return reduced(log_prob, reduction)

    @outside_graphs
    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """For each row, the best tags of the positions that are kept."""
        emissions = self._checked_emissions(emissions)
        packing = self._packing(emissions, mask)
        best, lengths = self._chain(emissions, packing).argmax.numpy(force=True), packing.lengths.tolist()
        for row in np.flatnonzero(best[:, 0] < 0):
            if lengths[row]:
                raise ValueError(
                    f"row {row} has no best tags: its emissions or the transitions hold NaN or inf, or -inf "
                    "forbids every sequence"
                )
        return [tags[:length].tolist() for tags, length in zip(best, lengths, strict=True)]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Shaped like `emissions`: the probability of each tag at each position, and 0 if it is skipped."""
        emissions = self._checked_emissions(emissions)
        packing = self._packing(emissions, mask)
        return self._swap_axes(packing.unpack(self._chain(emissions, packing).marginals.emission))

    def distribution(self, emissions: Tensor, mask: Tensor | None = None) -> LinearChain:
        """The `LinearChain` over the positions that are kept, of which each row needs at least one.

        It is always batch first, and those positions are at the front of each row.
        """
        emissions = self._checked_emissions(emissions)
        slots, lengths = self._packing(emissions, mask)
        return self._chain(emissions, _Packing(slots, run_eagerly(_unless_empty, lengths, like=lengths)))

    def _chain(self, emissions: Tensor, packing: _Packing) -> LinearChain:
        """An empty row gets one position, with scores of 0."""
        scores = {
            "emission": packing.pack(emissions),
            "start": self.start_transitions,
            "transition": self.transitions,
            "end": self.end_transitions,
        }
        if self._scheme:
            scores = self._scheme.restrict(scores)
        return LinearChain(scores, packing.lengths.clamp(min=1), backend=self.backend)

    def _packing(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> _Packing:
        kept = emissions.new_ones(emissions.shape[:2], dtype=torch.bool)
        if mask is not None:
            check_tensor("mask", mask, self._axes(), 2)
        mask = kept if mask is None else self._like_emissions("mask", mask, emissions)
        kept = run_eagerly(_kept_positions, mask, tags, self.num_tags, like=kept)
        return _Packing(kept.cumsum(dim=1) * kept, kept.sum(dim=1))

    def _checked_emissions(self, emissions: Tensor) -> Tensor:
        """(B, n, T)"""
        check_floats("emissions", emissions, self._axes("num_tags"), 3)
        if emissions.shape[2] != self.num_tags:
            raise ValueError(
                f"emissions has scores for {emissions.shape[2]} tags, but num_tags is {self.num_tags}"
            )
        if emissions.device != self.transitions.device:
            raise ValueError(
                f"emissions is on {emissions.device}, but the CRF is on {self.transitions.device}"
            )
        return self._swap_axes(emissions)

    def _like_emissions(self, name: str, given: Tensor, emissions: Tensor) -> Tensor:
        """(B, n), on their device."""
        if given.shape != (wanted := self._swap_axes(emissions).shape[:2]):
            raise ValueError(
                f"{name} has shape {tuple(given.shape)}, but must be {self._axes()} = {tuple(wanted)} to "
                "match emissions"
            )
        return self._swap_axes(given).to(emissions.device)

    def _swap_axes(self, tensor: Tensor) -> Tensor:
        """From the user's order of axes to batch first, or back."""
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _axes(self, *more: str) -> str:
        return f"({', '.join(['batch, length' if self.batch_first else 'length, batch', *more])})"


class _Packing(NamedTuple):
    """Moves the positions that are kept to the front of each row."""

    slots: Tensor  # (B, n) counts the positions that are kept, from 1. It is 0 at the others.
    lengths: Tensor  # (B)

    def pack(self, values: Tensor) -> Tensor:
        """(B, n, ...) with 0 in padding."""
        batch_size, width, *rest = values.shape
        slots = self.slots[..., None].expand_as(values) if rest else self.slots
        return values.new_zeros(batch_size, max(width, 1) + 1, *rest).scatter(1, slots, values)[:, 1:]

    def unpack(self, values: Tensor) -> Tensor:
        """(B, n, T) with 0 at the skipped positions."""
        slots = self.slots[..., None].expand(-1, -1, values.shape[2])
        return nn.functional.pad(values, (0, 0, 1, 0)).gather(1, slots)


def _kept_positions(mask: Tensor, tags: Tensor | None, num_tags: int) -> Tensor:
    """(B, n) bool. An additive mask, of 0 and -inf, is refused, as it would mean the opposite."""
    kept = mask.bool()
    if mask.dtype != torch.bool:
        _refuse("mask", mask, kept & (mask != 1), "0 or 1")
    if tags is not None:
        kept = kept & (tags != IGNORE_INDEX)
        is_bad = kept & (tags != UNKNOWN) & (tags != tags.clamp(0, num_tags - 1))
        _refuse("tags", tags, is_bad, f"in 0..{num_tags - 1}, or {IGNORE_INDEX} to skip the position")
    return kept


def _refuse(name: str, values: Tensor, is_bad: Tensor, wanted: str) -> None:
    if is_bad.any():
        row, position = is_bad.nonzero()[0].tolist()
        value = values[row, position].item()
        raise ValueError(f"{name} has {value} in row {row} at position {position}, but must be {wanted}")


def _unless_invalid(log_prob: Tensor, tags: Tensor, slots: Tensor, scheme: Scheme) -> Tensor:
    """`log_prob`, unless some tags break the scheme. Only the rows without a probability can."""
    for row in np.flatnonzero(~np.isfinite(log_prob.numpy(force=True))).tolist():
        positions = slots[row].nonzero()[:, 0]
        kept = dict(zip(positions.tolist(), tags[row, positions].tolist(), strict=True))
        if violation := scheme.first_violation(kept):
            position, reason = violation
            raise ValueError(
                f"tags break the {scheme.name} scheme in row {row} at position {position}: {reason}"
            )
    return log_prob


def _unless_empty(lengths: Tensor) -> Tensor:
    if 0 in (numbers := lengths.tolist()):
        raise ValueError(f"mask keeps no position of row {numbers.index(0)}, but a LinearChain needs one")
    return lengths
