"""The segmenter: a BiLSTM-CRF that tags token and sentence boundaries, and expands multiword tokens."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from einops import rearrange, repeat
from pydantic import Field
from torch import Tensor, nn

from semiparse import LinearChain
from semiparse_models.network.edit_scripts import EditScript, EditTable, StoredEditScript
from semiparse_models.network.layers import BiLSTMLayer, SharedDropout, activate, hash_dropout
from semiparse_models.recipes.schema import SegmenterSettings, StrictModel
from semiparse_models.segmenting.features import GROUPS, PAIR_COLUMNS, UNKNOWN_GAP, WORD_COLUMNS, features_of
from semiparse_models.segmenting.pieces import Gap, Window
from semiparse_models.treebank.characters import fold, strip_invisible
from semiparse_models.treebank.tokens import Token

_SHORT_LINE_BONUS = 10.0  # Log-odds for a sentence boundary. The network never sees line ends.


_SEPARATOR = "\t"


class Boundary(IntEnum):
    """What ends after a character. Its CRF tag is this, plus 3 if the character starts a token."""

    NONE = 0
    TOKEN = 1
    SENTENCE = 2


class Conventions(StrictModel):
    """The tokenization conventions of the training treebank."""

    spaced_words: bool
    """Whether a token may contain a space."""
    expansions: list[StoredEditScript] = Field(min_length=1)
    """The edit scripts from a token to its words. The first is the identity."""
    unproductive: list[StoredEditScript] = Field(default_factory=list)
    """The expansions that apply only to `listed_tokens`: `cannot` is two words, but `knot` is one."""
    listed_tokens: list[str] = Field(default_factory=list)
    clitics: list[str] = Field(default_factory=list)
    """Words that are split off as tokens, and then joined to the previous one as a multiword token."""


class SegmenterOutput(NamedTuple):
    chain: LinearChain
    states: Tensor  # characters, size: the windows concatenated
    forced: Tensor  # characters: the weakest boundary that the following gap allows
    is_character: Tensor  # windows, characters

    def best_boundaries(self) -> Tensor:
        return self.chain.argmax[self.is_character] % len(Boundary)

    def log_prob(self, boundaries: Tensor) -> Tensor:
        """The log-probability of each window's boundaries, which are given concatenated."""
        padded = _padded(boundaries.maximum(self.forced), self.is_character)
        starts = nn.functional.pad(padded[:, :-1], (1, 0), value=Boundary.TOKEN) != Boundary.NONE
        return self.chain.log_prob((padded + len(Boundary) * starts).where(self.is_character, -1))


class Segmenter(nn.Module):
    """A BiLSTM encodes the pieces. Each character is scored from its piece's state and its own n-grams."""

    def __init__(self, settings: SegmenterSettings, conventions: Conventions) -> None:
        super().__init__()
        self.settings, self.conventions = settings, conventions
        size, input_size, state_size = settings.size, GROUPS * settings.size, 2 * settings.lstm_size
        self.table = nn.EmbeddingBag(settings.buckets, size, mode="sum")
        nn.init.normal_(self.table.weight, std=0.03)
        self.norm = nn.LayerNorm(input_size)
        self.gaps = nn.Embedding((UNKNOWN_GAP + 1) * len(Gap), input_size)
        sizes = [input_size] + [state_size] * (settings.lstm_layers - 1)
        self.layers = nn.ModuleList(BiLSTMLayer(each, settings.lstm_size) for each in sizes)
        self.dropout = SharedDropout(settings.dropout)
        self.from_piece = nn.Linear(state_size, 2 * 2 * size)  # For its inner characters, and for its last.
        self.from_character = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size))
        self.emission = nn.Linear(2 * size, 2 * len(Boundary))
        self.transition = nn.Parameter(torch.zeros(2 * len(Boundary), 2 * len(Boundary)))
        self.expansions = EditTable(conventions.expansions)
        self._listed_tokens, unproductive = (
            frozenset(conventions.listed_tokens),
            set(conventions.unproductive),
        )
        self.is_unproductive = nn.Buffer(
            torch.tensor([edit in unproductive for edit in conventions.expansions]), persistent=False
        )
        self.expander = (
            nn.Linear(2 * size, len(conventions.expansions)) if conventions.expansions[1:] else None
        )

    def forward(self, windows: Sequence[Window]) -> SegmenterOutput:
        device = self.transition.device
        pieces, characters, sizes, before, after = (
            torch.from_numpy(array).to(device) for array in features_of(windows)
        )
        lengths = torch.tensor([len(window.pieces) for window in windows], device=device)
        context = self._encode(self._embed_pieces(pieces) + self.gaps(before * len(Gap) + after), lengths)
        lasts = sizes.cumsum(0) - 1
        rows = 2 * torch.repeat_interleave(sizes)  # Each character's row of `halves`.
        rows[lasts] += 1
        halves = rearrange(self.from_piece(context), "piece (half size) -> (piece half) size", half=2)
        states = activate(halves.index_select(0, rows) + self._embed_characters(characters)).float()
        forced = torch.zeros_like(rows)
        forced[lasts] = self._forced_boundaries(after)
        emission = self.emission(states).float()
        if not self.training:  # Not in training: a treebank may split URLs, and has no line ends.
            emission = emission + repeat(_rule_scores(windows, sizes), "c boundary -> c (2 boundary)")
        window_sizes = (lasts[lengths.cumsum(0) - 1] + 1).diff(prepend=lasts.new_zeros(1))
        return self._chain(emission, states, forced, window_sizes)

    def _forced_boundaries(self, gaps: Tensor) -> Tensor:
        """A paragraph break ends a sentence. A space ends a token, unless words may contain spaces."""
        at_space = Boundary.NONE if self.conventions.spaced_words else Boundary.TOKEN
        return gaps.new_tensor([Boundary.NONE, at_space, Boundary.SENTENCE])[gaps]

    def expansion_scores(self, states: Tensor, forms: Sequence[str]) -> Tensor:
        """Scores (tokens, expansions), from the state of each token's last character."""
        assert self.expander
        return self.expansions.mask_inapplicable(self.expander(states), list(map(strip_invisible, forms)))

    def expand(self, states: Tensor, forms: Sequence[str]) -> list[tuple[str, ...]]:
        """The words of each multiword token, and an empty tuple for any other token."""
        if self.expander is None or not forms:
            return [()] * len(forms)
        is_new = self.is_unproductive.new_tensor(
            [token_key(form) not in self._listed_tokens for form in forms]
        )
        scores = self.expansion_scores(states, forms).masked_fill(
            is_new[:, None] & self.is_unproductive, -torch.inf
        )
        best, edits = scores.argmax(1).tolist(), self.expansions.edits
        return [
            expand_token(form, edits[edit]) if edit else () for form, edit in zip(forms, best, strict=True)
        ]

    def _embed_pieces(self, rows: Tensor) -> Tensor:
        dropout, buckets = self.settings.dropout, self.settings.buckets
        if self.training:
            hash_dropout(rows[:, WORD_COLUMNS], dropout, buckets)
            hash_dropout(rows[:, PAIR_COLUMNS], (1 + dropout) / 2, buckets)
            hash_dropout(rows.view(-1, 1), dropout / 4, buckets)
        bags = rearrange(rows, "piece (group feature) -> (piece group) feature", group=GROUPS)
        return self.norm(self.table(bags % buckets).view(len(rows), -1))

    def _embed_characters(self, rows: Tensor) -> Tensor:
        dropout, buckets = self.settings.dropout, self.settings.buckets
        if self.training:
            hash_dropout(rows[:, WORD_COLUMNS], dropout, buckets)
            hash_dropout(rows.view(-1, 1), dropout / 4, buckets)
        return self.from_character(self.table(rows % buckets))

    def _encode(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        is_piece = _length_mask(lengths)
        states = _padded(vectors.float(), is_piece)
        for layer in self.layers:
            states = layer(self.dropout(states), lengths).float()
        return self.dropout(states)[is_piece]

    def _chain(self, emission: Tensor, states: Tensor, forced: Tensor, lengths: Tensor) -> SegmenterOutput:
        tags = torch.arange(len(self.transition), device=states.device)
        boundaries, starts = tags % len(Boundary), tags >= len(Boundary)
        emission = emission.masked_fill(boundaries < forced[:, None], -torch.inf)
        transition = self.transition.masked_fill((boundaries[:, None] != Boundary.NONE) != starts, -torch.inf)
        is_character = _length_mask(lengths)
        scores = {"emission": _padded(emission, is_character), "transition": transition}
        return SegmenterOutput(LinearChain(scores, lengths), states, forced, is_character)


def _rule_scores(windows: Sequence[Window], sizes: Tensor) -> Tensor:
    """Fixed scores (characters, boundaries): a URL is one token, and a short line tends to end a sentence."""
    url_ends = sizes.new_tensor([piece.url_end for window in windows for piece in window.pieces])
    is_short = sizes.new_tensor([piece.ends_short_line for window in windows for piece in window.pieces])
    lasts, ends = sizes.cumsum(0) - 1, sizes.new_tensor([len(window.pieces) for window in windows]).cumsum(0)
    at_edge = url_ends != url_ends.roll(-1)
    at_edge[ends - 1] = url_ends[ends - 1] > 0
    scores = torch.zeros(int(lasts[-1]) + 1, len(Boundary), device=sizes.device)
    scores[url_ends.repeat_interleave(sizes) > 0, Boundary.TOKEN :] = -torch.inf
    scores[lasts[at_edge]] = scores.new_tensor([-torch.inf, 0, 0])
    scores[lasts, Boundary.SENTENCE] += _SHORT_LINE_BONUS * is_short
    return scores


def _length_mask(lengths: Tensor) -> Tensor:
    return torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]


def _padded(rows: Tensor, is_real: Tensor) -> Tensor:
    return rows.new_zeros(*is_real.shape, *rows.shape[1:]).index_put((is_real,), rows)


def token_key(form: str) -> str:
    return fold(strip_invisible(form))


def expansion_pair(token: Token) -> tuple[str, str]:
    """The source and the target of the token's edit script. The target has tabs between its words."""
    return strip_invisible(token.form), _SEPARATOR.join(map(strip_invisible, token.words or [token.form]))


def expand_token(form: str, edit: EditScript) -> tuple[str, ...]:
    """Apply an edit script, and restore the token's case. The result is empty unless it has several words."""
    form = strip_invisible(form)
    words = edit.apply(form).split(_SEPARATOR)
    if fold("".join(words)) == fold(form):  # Concatenative: keep the original characters.
        words = [form[start:end] for start, end in pairwise(accumulate(map(len, words), initial=0))]
    elif form[1:].isupper():
        words = [word.upper() for word in words]
    elif form[0].isupper():
        words[0] = words[0][:1].upper() + words[0][1:]
    kept = tuple(filter(None, map(str.strip, words)))
    return kept if len(kept) > 1 else ()
