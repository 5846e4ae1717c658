"""What the encoder asks of a source of word vectors."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

CACHED_WORDS = 2**15
_LONGEST_WORD = 64
_PENN_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_PENN_ESCAPES |= {"``": '"', "''": '"'}


def normalize(word: str) -> str:
    """The spelling that the network sees. A giant word is known by its two ends."""
    word = unicodedata.normalize("NFC", _PENN_ESCAPES.get(word, word))
    if len(word) > _LONGEST_WORD:
        return word[: _LONGEST_WORD // 2] + word[-_LONGEST_WORD // 2 :]
    return word


class Embedder(nn.Module, ABC):
    size: int

    @abstractmethod
    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """A vector for each word, sentence after sentence: (words, size)."""

    def length(self, words: Sequence[str]) -> int:
        """The number of positions that a sentence takes up. Sentences are batched by it."""
        return len(words)

    def save_assets(self, folder: Path) -> None:
        """Write what is needed, apart from the recipe and the weights, to build this embedder again."""
