"""Word embeddings: spelling normalisation, the `Embedder` interface, and hashed embeddings."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from semiparse_models.network.layers import hash_dropout
from semiparse_models.recipes.schema import HashedSettings, Recipe, StrictModel
from semiparse_models.treebank.characters import ascii_punctuation, nfc

_LONGEST_WORD = 64
_PENN_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


CACHED_WORDS = 2**15


_GROUPS = 3  # The whole word, its prefixes and its suffixes: summed within a group, then concatenated.
_WORD_HASHES = 2  # Two words that share one row rarely share the other.


_PENN_ESCAPES |= {"``": '"', "''": '"'}


class Spelling(StrictModel):
    """How words are normalised before they are embedded. It is stored with each model."""

    undoes_backslashes: bool
    """Whether the Penn Treebank's `1\\/2` and `\\*` are read as `1/2` and `*`."""
    subwords_in_context: bool
    """Whether a word is tokenized after another word and a space, or by itself."""
    plain: bool = False
    """Whether quotes and dashes are mapped to ASCII, and invisible characters removed."""

    def normalize(self, word: str) -> str:
        """Normalise a word. A very long one is reduced to its start and its end."""
        word = (ascii_punctuation if self.plain else nfc)(_PENN_ESCAPES.get(word, word))
        if self.undoes_backslashes:
            word = word.replace("\\/", "/").replace("\\*", "*")
        if len(word) > _LONGEST_WORD:
            return word[: _LONGEST_WORD // 2] + word[-_LONGEST_WORD // 2 :]
        return word


def spelling_of(recipe: Recipe) -> Spelling:
    """The spelling for a newly trained model."""
    return Spelling(undoes_backslashes=True, subwords_in_context=True, plain=recipe.plain_spelling)


class Embedder(nn.Module, ABC):
    def __init__(self, size: int, spelling: Spelling) -> None:
        super().__init__()
        self.size, self.spelling = size, spelling

    @abstractmethod
    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """One vector per word, with the sentences concatenated: (words, size)."""

    def length(self, words: Sequence[str]) -> int:
        """The number of input positions that a sentence takes, which decides its batch."""
        return len(words)

    def save_assets(self, folder: Path) -> None:
        """Write any files, other than the weights, that are needed to rebuild this embedder."""


def _shape(word: str) -> str:
    """The word shape: `Xxx-dd` for `Apollo-11`."""
    classes = ("X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word)
    return re.sub(r"(.)\1{2,}", r"\1\1", "".join(classes))


@lru_cache(CACHED_WORDS)
def _hashes(word: str) -> bytes:
    """A four-byte hash of each feature. Trained weights depend on every detail here."""
    lower = word.lower()
    features = [lower] * _WORD_HASHES + [_shape(word), word[:1]]
    features += [lower[:length] for length in (2, 3, 4, 5)]
    features += [lower[-length:] for length in (1, 2, 3, 4)]
    return b"".join(
        hashlib.blake2s(f"{slot} {feature}".encode(errors="replace"), digest_size=4).digest()
        for slot, feature in enumerate(features)
    )


class HashedEmbedder(Embedder):
    """Sums embeddings of a word's hashed form, shape, prefixes and suffixes. It needs no vocabulary."""

    def __init__(self, settings: HashedSettings, spelling: Spelling) -> None:
        super().__init__(_GROUPS * settings.size, spelling)
        self.dropout = settings.dropout
        self.table = nn.EmbeddingBag(settings.buckets, settings.size, mode="sum")
        self.norm = nn.LayerNorm(self.size)
        nn.init.normal_(self.table.weight, std=0.03)

    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        hashes = [_hashes(self.spelling.normalize(word)) for words in sentences for word in words]
        buckets, device = self.table.num_embeddings, self.table.weight.device
        rows = torch.from_numpy(np.frombuffer(b"".join(hashes), "<u4").astype(np.int64) % buckets)
        rows = rows.view(len(hashes), -1).to(device)  # words, features
        if self.training:
            hash_dropout(rows[:, :_WORD_HASHES], self.dropout, buckets)
        bags = rearrange(rows, "word (group feature) -> (word group) feature", group=_GROUPS)
        weights = nn.functional.dropout(torch.ones(bags.shape, device=device), self.dropout, self.training)
        return self.norm(self.table(bags, per_sample_weights=weights).view(len(rows), self.size))
