"""A word's subwords, from a Hugging Face tokenizer of any family."""

import threading
from functools import lru_cache
from typing import Any

from semiparse_models.network.embedder import CACHED_WORDS
from semiparse_models.network.spelling import Spelling

_CONTEXT = "a"


class Subwords:
    """A function from a word to its IDs, which threads may share and `pickle` can copy."""

    def __init__(self, tokenizer: Any, spelling: Spelling) -> None:
        self._tokenizer, self._spelling = tokenizer, spelling
        self._lock = threading.Lock()  # A tokenizer stores the options of each call in itself.
        self._cached = lru_cache(CACHED_WORDS)(self._of_word)
        self._context = self._of_text(_CONTEXT)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tokenizer, self._spelling)

    def __call__(self, word: str) -> list[int]:
        return self._cached(self._spelling.normalize(word))

    def _of_word(self, word: str) -> list[int]:
        in_context = self._spelling.subwords_in_context and word.strip()
        subwords = self._after_a_word(word) if in_context else self._of_text(word)
        return subwords or [self._tokenizer.unk_token_id or 0]

    def _after_a_word(self, word: str) -> list[int]:
        """Families mark the start of a word in their own ways, and some only see one after a space."""
        subwords, skipped = self._of_text(f"{_CONTEXT} {word}"), len(self._context)
        # A vocabulary may have pieces that reach across a space.
        return subwords[skipped:] if subwords[:skipped] == self._context else self._of_text(f" {word}")

    def _of_text(self, text: str) -> list[int]:
        with self._lock:
            # A word that looks like `[SEP]` is text like any other.
            return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
