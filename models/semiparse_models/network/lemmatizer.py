"""Turns the classes of edit scripts and casings into lemmas, guided by the lemmas of the training set."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from semiparse_models.network.edit_scripts import EditScript, EditTable, edit_between
from semiparse_models.network.embedders import CACHED_WORDS
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.characters import Casing, fold, nfc, straighten_quotes
from semiparse_models.treebank.sentence import BLANK

# Log-odds in favour of a known lemma. A new word that needs no edit, such as a name, is common. If it needs
# one, the network is often unsure only of the stem's end, as in `finishe` and `finish`.
_BONUS_OVER_THE_WORD, _BONUS_OVER_AN_EDIT = 2.0, 10.0
_DIGEST_BYTES, _DIGEST_CHARACTERS = 6, 8

Scores = NDArray[np.float32]


def casings_of(casing: Casing) -> list[Callable[[str], str]]:
    return [casing.lower, str, casing.capitalize, casing.upper]


def verbatim_edits(pairs: Iterable[tuple[str, str]], casing: Casing) -> list[EditScript]:
    """Scripts that replace a whole word, for the lemmas whose case no casing gives: `iphone` to `iPhone`."""
    edits = set()
    for word, lemma in pairs:
        edited = edit_between(casing.lower(word), casing.lower(lemma)).apply(word)
        if all(straighten_quotes(case(edited)) != straighten_quotes(lemma) for case in casings_of(casing)):
            edits.add(_verbatim_edit(casing.lower(word), lemma))
    return sorted(edits)


def _verbatim_edit(word: str, lemma: str) -> EditScript:
    return EditScript(old_end=fold(word), new_end=lemma, has_stem=False)


def extend_lexicon(lexicon: str, pairs: Iterable[tuple[str, str]]) -> str:
    """Add (word, lemma) pairs. It holds digests, so that a model does not list a treebank's words."""
    digests = set(_digests_in(lexicon))
    for word, lemma in pairs:
        digests |= {_digest(word, ""), _digest(word, lemma), _digest("", fold(lemma))}
    return "".join(sorted(digests))


def _digests_in(lexicon: str) -> Iterator[str]:
    return (
        lexicon[start : start + _DIGEST_CHARACTERS] for start in range(0, len(lexicon), _DIGEST_CHARACTERS)
    )


@lru_cache(CACHED_WORDS)
def _digest(word: str, lemma: str) -> str:
    key = straighten_quotes(f"{word}\t{lemma}").encode(errors="replace")
    return b64encode(hashlib.blake2s(key, digest_size=_DIGEST_BYTES).digest()).decode()


class Lemmatizer:
    """A lemma is an edit script and a casing. Words are given without invisible characters."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.table, self.casings = EditTable(vocabulary.lemma_edits), casings_of(vocabulary.casing)
        self._lower, self._curly_lemmas = vocabulary.casing.lower, vocabulary.curly_lemmas
        self._lexicon = frozenset(_digests_in(vocabulary.lexicon))

    def mask_inapplicable(self, edit_scores: Tensor, words: Sequence[str]) -> Tensor:
        return self.table.mask_inapplicable(edit_scores, list(map(self._lower, words)))

    def classes(self, word: str, lemma: str) -> tuple[int, int]:
        """The edit script and the casing that give the lemma, or -1 where there is none."""
        if lemma == BLANK or (index := self.table.class_id(self._lower(word), self._lower(lemma))) < 0:
            return -1, -1
        edited = self.table.edits[index].apply(word)
        casing = next((index for index, case in enumerate(self.casings) if case(edited) == lemma), -1)
        if casing < 0 and (verbatim := self.table.ids.get(_verbatim_edit(self._lower(word), lemma))):
            return verbatim, self.casings.index(str)
        return index, casing

    def predict(self, words: Sequence[str], edit_scores: Scores, casing_scores: Scores) -> list[str]:
        lemmas = list(
            map(self._lemma, words, edit_scores.argmax(1).tolist(), casing_scores.argmax(1).tolist())
        )
        for index, (word, lemma) in enumerate(zip(words, lemmas, strict=True) if self._lexicon else ()):
            if self._has(word, lemma):
                continue
            if self._has(word, ""):
                lemmas[index] = self._best_seen(word, edit_scores[index], casing_scores[index]) or lemma
            elif "://" in word:  # Another case or ending would be another address.
                lemmas[index] = word
            elif not self._has("", fold(lemma)):
                lemmas[index] = (
                    self._best_known(word, lemma, edit_scores[index], casing_scores[index]) or lemma
                )
        return lemmas

    def _best_seen(self, word: str, edits: Scores, casings: Scores) -> str | None:
        """The best of the lemmas that the word was seen with."""
        scores = {
            (edit, casing): edits[edit] + score
            for edit in np.flatnonzero(edits > -np.inf).tolist()
            for casing, score in enumerate(casings)
        }
        lemmas = (self._lemma(word, *classes) for classes in sorted(scores, key=lambda each: -scores[each]))
        return next((lemma for lemma in lemmas if self._has(word, lemma)), None)

    def _best_known(self, word: str, best: str, edits: Scores, casings: Scores) -> str | None:
        """The best lemma that was seen with any word, if it is probable enough beside the `best` of all."""
        bonus = _BONUS_OVER_THE_WORD if fold(best) == fold(word) else _BONUS_OVER_AN_EDIT
        close = np.flatnonzero(edits > edits.max() - bonus).tolist()
        ranked, casing = sorted(close, key=lambda edit: -edits[edit]), int(casings.argmax())
        lemmas = (self._lemma(word, edit, casing) for edit in ranked[1:])
        return next((lemma for lemma in lemmas if self._has("", fold(lemma))), None)

    def _has(self, word: str, lemma: str) -> bool:
        return _digest(word, lemma) in self._lexicon

    def _lemma(self, word: str, edit: int, casing: int) -> str:
        lemma = nfc(self.casings[casing](self.table.edits[edit].apply(word))).strip() or word
        return lemma if self._curly_lemmas else straighten_quotes(lemma)
