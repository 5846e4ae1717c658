"""Edit scripts, which turn a word into its lemma, or a multiword token into its words."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from os.path import commonprefix
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor

from semiparse_models.network.embedders import CACHED_WORDS
from semiparse_models.treebank.characters import fold, lowercase

_MAX_SEARCH_LENGTH = 100  # The search for a stem is quadratic.
_CACHED_BYTES = 2**24


class EditScript(NamedTuple):
    """Replaces a word's prefix and suffix, and keeps the stem between. `EditScript()` is the identity."""

    old_start: str = ""
    new_start: str = ""
    old_end: str = ""
    new_end: str = ""
    has_stem: bool = True
    """If false, the script replaces one whole word, as in `is` to `be`."""

    def apply(self, word: str) -> str:
        return self.new_start + word[len(self.old_start) : len(word) - len(self.old_end)] + self.new_end


StoredEditScript = Annotated[EditScript, BeforeValidator(tuple)]  # JSON has only lists.


@lru_cache(CACHED_WORDS)
def edit_between(source: str, target: str) -> EditScript:
    """The script that turns `source` into `target`, ignoring case."""
    old, key, new = fold(source), fold(target), lowercase(target)
    i, j, size = 0, 0, len(commonprefix([old, key]))  # noqa: RUF071 (no paths)
    if max(len(old), len(key)) <= _MAX_SEARCH_LENGTH:
        longest = SequenceMatcher(None, old, key).find_longest_match()
        if longest.size > size + 1:  # Most languages inflect at the end, so a near tie keeps the start.
            i, j, size = longest
    return EditScript(old[:i], new[:j], old[i + size :], new[j + size :], has_stem=size > 0)


def distinct_edits(pairs: Iterable[tuple[str, str]]) -> list[EditScript]:
    """The identity script, followed by the distinct scripts of the (source, target) pairs."""
    return [EditScript(), *sorted({edit_between(*pair) for pair in set(pairs)} - {EditScript()})]


class EditTable:
    """A model's edit scripts as output classes, indexed to find those that apply to a word."""

    def __init__(self, edits: Sequence[EditScript]) -> None:
        self.edits = edits
        self.ids = {edit: index for index, edit in enumerate(edits)}
        self._by_ends: dict[str, dict[str, dict[bool, list[int]]]] = {}
        for index, edit in enumerate(edits):
            by_stem = self._by_ends.setdefault(edit.old_end, {}).setdefault(edit.old_start, {})
            by_stem.setdefault(edit.has_stem, []).append(index)
        self._longest_start = max(len(edit.old_start) for edit in edits)
        self._longest_end = max(len(edit.old_end) for edit in edits)
        self._cached = lru_cache(_CACHED_BYTES // (len(edits) + 256))(self._applicable)

    def __reduce__(self) -> tuple[type, tuple[Sequence[EditScript]]]:
        return type(self), (self.edits,)

    def class_id(self, source: str, target: str) -> int:
        """The class of the script from `source` to `target`, or -1 if it is not in the table."""
        return self.ids.get(edit_between(source, target), -1)

    def mask_inapplicable(self, scores: Tensor, words: Sequence[str]) -> Tensor:
        """Set scores (words, scripts) to -inf where the script does not apply to the word."""
        applies = torch.frombuffer(bytearray().join(map(self._cached, words)), dtype=torch.bool)
        return scores.where(applies.view(scores.shape).to(scores.device), -torch.inf)

    def count_applicable(self, words: Iterable[str]) -> list[int]:
        """For each script, the number of words that it applies to."""
        counts = np.zeros(len(self.edits), int)
        for word in words:
            counts += np.frombuffer(self._applicable(word), bool)
        return counts.tolist()

    def _applicable(self, word: str) -> bytes:
        key, applies = fold(word), bytearray(len(self.edits))
        applies[0] = True
        for end in range(max(len(key) - self._longest_end, 0), len(key) + 1):
            if by_start := self._by_ends.get(key[end:]):
                for start in range(min(end, self._longest_start) + 1):
                    if by_stem := by_start.get(key[:start]):
                        for index in by_stem.get(start < end, ()):
                            applies[index] = True
        return bytes(applies)
