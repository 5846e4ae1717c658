"""What the encoder asks of a source of word vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from semiparse_models.network.spelling import Spelling

CACHED_WORDS = 2**15


class Embedder(nn.Module, ABC):
    def __init__(self, size: int, spelling: Spelling) -> None:
        super().__init__()
        self.size, self.spelling = size, spelling

    @abstractmethod
    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """A vector for each word, sentence after sentence: (words, size)."""

    def length(self, words: Sequence[str]) -> int:
        """The number of positions that a sentence takes up. Sentences are batched by it."""
        return len(words)

    def save_assets(self, folder: Path) -> None:
        """Write what it takes, besides the configuration and the weights, to build this embedder again."""
