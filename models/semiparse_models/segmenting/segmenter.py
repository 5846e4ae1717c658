"""The network that says, after each character, whether a token or a sentence ends there."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from einops import rearrange
from pydantic import Field
from torch import Tensor, nn

from semiparse import LinearChain
from semiparse_models.network.edits import EditTable, StoredEdit
from semiparse_models.network.layers import BiLSTMLayer, SharedDropout, activate, pretend_unseen
from semiparse_models.recipes.schema import SegmenterSettings, Table
from semiparse_models.segmenting.expansion import expanded
from semiparse_models.segmenting.features import (
    GROUPS,
    PAIR_COLUMNS,
    UNSEEN_GAP,
    WORD_COLUMNS,
    features_of,
)
from semiparse_models.segmenting.pieces import Gap
from semiparse_models.segmenting.windows import Window
from semiparse_models.treebank.characters import visible

_SHORT_LINE_ODDS = 10.0  # Added to the score of a sentence's end. The network never sees where lines end.


class Cut(IntEnum):
    """What ends after a character. Its tag in the chain also says whether it starts a token."""

    NONE = 0
    TOKEN = 1
    SENTENCE = 2


class Conventions(Table):
    """What the treebank's tokens may be like."""

    spaced_words: bool
    expansions: list[StoredEdit] = Field(min_length=1)
    """The edits from a token to its words. The first leaves it as one."""
    clitics: list[str] = Field(default_factory=list)
    """Words that are cut off like tokens, and then written as one token with the word before them."""


class Reading(NamedTuple):
    chain: LinearChain
    states: Tensor  # characters, size: window after window
    least: Tensor  # characters: the cut that the gap after each one forces
    is_character: Tensor  # windows, characters

    def best_cuts(self) -> Tensor:
        return self.chain.argmax[self.is_character] % len(Cut)

    def log_prob(self, cuts: Tensor) -> Tensor:
        """Of each window, for cuts given window after window."""
        padded = _padded(cuts.maximum(self.least), self.is_character)
        starts = nn.functional.pad(padded[:, :-1], (1, 0), value=Cut.TOKEN) != Cut.NONE
        return self.chain.log_prob((padded + len(Cut) * starts).where(self.is_character, -1))


class Segmenter(nn.Module):
    """A BiLSTM reads the pieces. Each character adds its own surroundings to its piece's state."""

    def __init__(self, settings: SegmenterSettings, conventions: Conventions) -> None:
        super().__init__()
        self.settings, self.conventions = settings, conventions
        size, input_size, state_size = settings.size, GROUPS * settings.size, 2 * settings.lstm_size
        self.table = nn.EmbeddingBag(settings.buckets, size, mode="sum")
        nn.init.normal_(self.table.weight, std=0.03)
        self.norm = nn.LayerNorm(input_size)
        self.gaps = nn.Embedding((UNSEEN_GAP + 1) * len(Gap), input_size)
        sizes = [input_size] + [state_size] * (settings.lstm_layers - 1)
        self.layers = nn.ModuleList(BiLSTMLayer(each, settings.lstm_size) for each in sizes)
        self.dropout = SharedDropout(settings.dropout)
        self.from_piece = nn.Linear(state_size, 2 * 2 * size)  # For its inner characters, and for its last.
        self.from_character = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size))
        self.emission = nn.Linear(2 * size, 2 * len(Cut))
        self.transition = nn.Parameter(torch.zeros(2 * len(Cut), 2 * len(Cut)))
        self.expansions = EditTable(conventions.expansions)
        self.expander = (
            nn.Linear(2 * size, len(conventions.expansions)) if conventions.expansions[1:] else None
        )

    def forward(self, windows: Sequence[Window]) -> Reading:
        device = self.transition.device
        pieces, characters, sizes, before, after = (
            torch.from_numpy(array).to(device) for array in features_of(windows)
        )
        lengths = torch.tensor([len(window.pieces) for window in windows], device=device)
        context = self._read(self._embed_pieces(pieces) + self.gaps(before * len(Gap) + after), lengths)
        lasts = sizes.cumsum(0) - 1
        rows = 2 * torch.repeat_interleave(sizes)
        rows[lasts] += 1
        halves = rearrange(self.from_piece(context), "piece (half size) -> (piece half) size", half=2)
        states = activate(halves.index_select(0, rows) + self._embed_characters(characters)).float()
        least = torch.zeros_like(rows)
        least[lasts] = self._least_cuts(after)
        emission = self.emission(states).float()
        if not self.training:  # A treebank may cut its addresses, and has no lines.
            emission = emission + _fixed_scores(windows, sizes).repeat(1, 2)
        characters = (lasts[lengths.cumsum(0) - 1] + 1).diff(prepend=lasts.new_zeros(1))
        return self._chain(emission, states, least, characters)

    def _least_cuts(self, gaps: Tensor) -> Tensor:
        """A paragraph ends a sentence, and a space a token unless the treebank has words with spaces."""
        at_space = Cut.NONE if self.conventions.spaced_words else Cut.TOKEN
        return gaps.new_tensor([Cut.NONE, at_space, Cut.SENTENCE])[gaps]

    def expansion_scores(self, states: Tensor, forms: Sequence[str]) -> Tensor:
        """From the states of the tokens' last characters: tokens, expansions."""
        assert self.expander
        return self.expansions.among_fitting(self.expander(states), list(map(visible, forms)))

    def expand(self, states: Tensor, forms: Sequence[str]) -> list[tuple[str, ...]]:
        """The words of each multiword token, and nothing for the others."""
        if self.expander is None or not forms:
            return [()] * len(forms)
        best = self.expansion_scores(states, forms).argmax(1).tolist()
        edits = self.expansions.edits
        return [expanded(form, edits[edit]) if edit else () for form, edit in zip(forms, best, strict=True)]

    def _embed_pieces(self, rows: Tensor) -> Tensor:
        dropout, buckets = self.settings.dropout, self.settings.buckets
        if self.training:
            pretend_unseen(rows[:, WORD_COLUMNS], dropout, buckets)
            pretend_unseen(rows[:, PAIR_COLUMNS], (1 + dropout) / 2, buckets)
            pretend_unseen(rows.view(-1, 1), dropout / 4, buckets)
        bags = rearrange(rows, "piece (group feature) -> (piece group) feature", group=GROUPS)
        return self.norm(self.table(bags % buckets).view(len(rows), -1))

    def _embed_characters(self, rows: Tensor) -> Tensor:
        dropout, buckets = self.settings.dropout, self.settings.buckets
        if self.training:
            pretend_unseen(rows[:, WORD_COLUMNS], dropout, buckets)
            pretend_unseen(rows.view(-1, 1), dropout / 4, buckets)
        return self.from_character(self.table(rows % buckets))

    def _read(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        is_piece = _within(lengths)
        states = _padded(vectors.float(), is_piece)
        for layer in self.layers:
            states = layer(self.dropout(states), lengths).float()
        return self.dropout(states)[is_piece]

    def _chain(self, emission: Tensor, states: Tensor, least: Tensor, lengths: Tensor) -> Reading:
        tags = torch.arange(len(self.transition), device=states.device)
        cuts, starts = tags % len(Cut), tags >= len(Cut)
        emission = emission.masked_fill(cuts < least[:, None], -torch.inf)
        transition = self.transition.masked_fill((cuts[:, None] != Cut.NONE) != starts, -torch.inf)
        is_character = _within(lengths)
        scores = {"emission": _padded(emission, is_character), "transition": transition}
        return Reading(LinearChain(scores, lengths), states, least, is_character)


def _fixed_scores(windows: Sequence[Window], sizes: Tensor) -> Tensor:
    """Of each cut after each character: an address is one token, and a short line tends to end a sentence."""
    addresses = sizes.new_tensor([piece.address for window in windows for piece in window.pieces])
    is_short = sizes.new_tensor([piece.ends_short_line for window in windows for piece in window.pieces])
    lasts, ends = sizes.cumsum(0) - 1, sizes.new_tensor([len(window.pieces) for window in windows]).cumsum(0)
    at_edge = addresses != addresses.roll(-1)
    at_edge[ends - 1] = addresses[ends - 1] > 0
    scores = torch.zeros(int(lasts[-1]) + 1, len(Cut), device=sizes.device)
    scores[addresses.repeat_interleave(sizes) > 0, Cut.TOKEN :] = -torch.inf
    scores[lasts[at_edge]] = scores.new_tensor([-torch.inf, 0, 0])
    scores[lasts, Cut.SENTENCE] += _SHORT_LINE_ODDS * is_short
    return scores


def _within(lengths: Tensor) -> Tensor:
    return torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]


def _padded(rows: Tensor, is_real: Tensor) -> Tensor:
    return rows.new_zeros(*is_real.shape, *rows.shape[1:]).index_put((is_real,), rows)
