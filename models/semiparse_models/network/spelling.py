"""How a word is spelt for the network. A model keeps the way that it was trained with."""

from semiparse_models.recipes.schema import Recipe, Table
from semiparse_models.treebank.characters import composed, typewritten

_LONGEST_WORD = 64
_PENN_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_PENN_ESCAPES |= {"``": '"', "''": '"'}


class Spelling(Table):
    undoes_backslashes: bool
    """Whether the Penn Treebank's `1\\/2` and `\\*` are read as `1/2` and `*`."""
    subwords_in_context: bool
    """Whether a word is tokenized after another word and a space, or by itself."""
    plain: bool = False
    """Whether quotes and dashes are read as a typewriter has them, and invisible characters passed over."""

    def normalize(self, word: str) -> str:
        """A giant word is known by its two ends."""
        word = (typewritten if self.plain else composed)(_PENN_ESCAPES.get(word, word))
        if self.undoes_backslashes:
            word = word.replace("\\/", "/").replace("\\*", "*")
        if len(word) > _LONGEST_WORD:
            return word[: _LONGEST_WORD // 2] + word[-_LONGEST_WORD // 2 :]
        return word


def spelling_of(recipe: Recipe) -> Spelling:
    """Of a model that is trained now."""
    return Spelling(undoes_backslashes=True, subwords_in_context=True, plain=recipe.plain_spelling)
