"""Edit scripts, which turn a word into its lemma and a multiword token into its words."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from os.path import commonprefix
from typing import Annotated, NamedTuple

import torch
from pydantic import BeforeValidator
from torch import Tensor

from semiparse_models.network.embedder import CACHED_WORDS
from semiparse_models.treebank.characters import folded, lowered

_LONGEST_SEARCHED = 100  # The search for a stem is quadratic.
_CACHED_BYTES = 2**24


class Edit(NamedTuple):
    """New ends for a stem, whatever its case. `Edit()` changes nothing."""

    old_start: str = ""
    new_start: str = ""
    old_end: str = ""
    new_end: str = ""
    has_stem: bool = True
    """If not, it is for one word alone, as from `is` to `be`."""

    def apply(self, word: str) -> str:
        return self.new_start + word[len(self.old_start) : len(word) - len(self.old_end)] + self.new_end


StoredEdit = Annotated[Edit, BeforeValidator(tuple)]  # JSON has only lists.


@lru_cache(CACHED_WORDS)
def edit_between(source: str, target: str) -> Edit:
    old, key, new = folded(source), folded(target), lowered(target)
    i, j, size = 0, 0, len(commonprefix([old, key]))  # noqa: RUF071 (no paths)
    if max(len(old), len(key)) <= _LONGEST_SEARCHED:
        longest = SequenceMatcher(None, old, key).find_longest_match()
        if longest.size > size + 1:  # Most languages inflect at the end, so a near tie keeps the start.
            i, j, size = longest
    return Edit(old[:i], new[:j], old[i + size :], new[j + size :], has_stem=size > 0)


def distinct_edits(pairs: Iterable[tuple[str, str]]) -> list[Edit]:
    """Those between the pairs, after the one that changes nothing and so fits every word."""
    return [Edit(), *sorted({edit_between(*pair) for pair in set(pairs)} - {Edit()})]


class EditTable:
    """A model's edits as classes, of which few fit any one word."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.edits = edits
        self._numbers = {edit: number for number, edit in enumerate(edits)}
        self._by_ends: dict[str, dict[str, dict[bool, list[int]]]] = {}
        for number, edit in enumerate(edits):
            by_stem = self._by_ends.setdefault(edit.old_end, {}).setdefault(edit.old_start, {})
            by_stem.setdefault(edit.has_stem, []).append(number)
        self._longest_start = max(len(edit.old_start) for edit in edits)
        self._longest_end = max(len(edit.old_end) for edit in edits)
        self._cached = lru_cache(_CACHED_BYTES // (len(edits) + 256))(self._fitting)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Edit]]]:
        return type(self), (self.edits,)

    def number(self, source: str, target: str) -> int:
        """The class of the edit between the two, or -1."""
        return self._numbers.get(edit_between(source, target), -1)

    def among_fitting(self, scores: Tensor, words: Sequence[str]) -> Tensor:
        """Scores (words, edits), with -inf for the edits that do not fit."""
        fits = torch.frombuffer(bytearray().join(map(self._cached, words)), dtype=torch.bool)
        return scores.where(fits.view(scores.shape).to(scores.device), -torch.inf)

    def _fitting(self, word: str) -> bytes:
        key, fits = folded(word), bytearray(len(self.edits))
        fits[0] = True
        for end in range(max(len(key) - self._longest_end, 0), len(key) + 1):
            if by_start := self._by_ends.get(key[end:]):
                for start in range(min(end, self._longest_start) + 1):
                    if by_stem := by_start.get(key[:start]):
                        for number in by_stem.get(start < end, ()):
                            fits[number] = True
        return bytes(fits)
