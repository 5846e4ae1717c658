"""Upper and lower case, which in Turkish and its kin pair ı with I, and i with İ."""

from collections.abc import Collection
from typing import NamedTuple

from semiparse_models.treebank.characters import lowered

_DOTLESS_SHARE = 0.02  # Of a treebank's distinct words. In other languages only a few names have the letter.


class Casing(NamedTuple):
    dotless_i: bool = False

    def lower(self, word: str) -> str:
        return lowered(word.replace("I", "ı") if self.dotless_i else word)

    def upper(self, word: str) -> str:
        return (word.replace("i", "İ") if self.dotless_i else word).upper()

    def capitalize(self, word: str) -> str:
        return self.upper(word[:1]) + self.lower(word[1:]) if self.dotless_i else word.capitalize()


def has_dotless_i(words: Collection[str]) -> bool:
    return sum("ı" in word for word in words) > _DOTLESS_SHARE * len(words)
