"""Word vectors from hashed spellings: no vocabulary, and nothing to download."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from semiparse_models.network.embedder import CACHED_WORDS, Embedder
from semiparse_models.network.layers import pretend_unseen
from semiparse_models.network.spelling import Spelling
from semiparse_models.recipes.schema import HashedSettings

_GROUPS = 3  # The whole word, its prefixes and its suffixes: summed within a group, then concatenated.
_WORD_HASHES = 2  # Two words that share one row rarely share the other.


def _shape(word: str) -> str:
    """`Xxx-dd` for `Apollo-11`."""
    classes = ("X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word)
    return re.sub(r"(.)\1{2,}", r"\1\1", "".join(classes))


@lru_cache(CACHED_WORDS)
def _hashes(word: str) -> bytes:
    """Four bytes for each feature. Saved weights depend on every detail here."""
    lower = word.lower()
    features = [lower] * _WORD_HASHES + [_shape(word), word[:1]]
    features += [lower[:length] for length in (2, 3, 4, 5)]
    features += [lower[-length:] for length in (1, 2, 3, 4)]
    return b"".join(
        hashlib.blake2s(f"{slot} {feature}".encode(errors="replace"), digest_size=4).digest()
        for slot, feature in enumerate(features)
    )


class HashedEmbedder(Embedder):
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
            pretend_unseen(rows[:, :_WORD_HASHES], self.dropout, buckets)
        bags = rearrange(rows, "word (group feature) -> (word group) feature", group=_GROUPS)
        weights = nn.functional.dropout(torch.ones(bags.shape, device=device), self.dropout, self.training)
        return self.norm(self.table(bags, per_sample_weights=weights).view(len(rows), self.size))
