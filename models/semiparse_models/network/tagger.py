"""Heads on the parser's encoder, for the columns UPOS, XPOS, FEATS and LEMMA."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from semiparse_models.network.edits import Edit, EditTable
from semiparse_models.network.encoder import Encoding
from semiparse_models.network.layers import activate
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.characters import composed, straightened, visible
from semiparse_models.treebank.columns import BLANK, FEATS, LEMMA
from semiparse_models.treebank.sentence import Sentence

_CASING = "casing"


class ValueScorer(nn.Module):
    """Scores a column's values. Those that share a part, such as `Case=Nom`, share its weights."""

    def __init__(self, size: int, values: Sequence[str]) -> None:
        super().__init__()
        parts = [list(dict.fromkeys([value, *value.split("|")])) for value in values]
        rows = {part: row for row, part in enumerate(dict.fromkeys(part for its in parts for part in its))}
        self.table = nn.EmbeddingBag(len(rows), size + 1, mode="sum")
        nn.init.zeros_(self.table.weight)
        self.rows = nn.Buffer(torch.tensor([rows[part] for its in parts for part in its]), persistent=False)
        self.starts = nn.Buffer(torch.tensor([0, *map(len, parts[:-1])]).cumsum(0), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        weight = self.table(self.rows, self.starts)
        return nn.functional.linear(states, weight[:, 1:], weight[:, 0])


class Tagger(nn.Module):
    """One hidden layer for all columns. A lemma is two choices: an edit of the word, and a casing."""

    def __init__(self, input_size: int, size: int, dropout: float, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.values, self._curly_lemmas = vocabulary.values, vocabulary.curly_lemmas
        casing = vocabulary.casing
        self._lower = casing.lower
        self._casings: list[Callable[[str], str]] = [casing.lower, str, casing.capitalize, casing.upper]
        self._numbers = {
            name: {value: number for number, value in enumerate(values)}
            for name, values in self.values.items()
        }
        self.edits = EditTable(vocabulary.lemma_edits) if vocabulary.lemma_edits else None
        self.hidden, self.dropout = nn.Linear(input_size, size), nn.Dropout(dropout)
        self.heads = nn.ModuleDict({name: ValueScorer(size, values) for name, values in self.values.items()})
        if self.edits:
            self.heads[LEMMA] = nn.Linear(size, len(vocabulary.lemma_edits))
            self.heads[_CASING] = nn.Linear(size, len(self._casings))

    def forward(self, encoding: Encoding, sentences: Sequence[Sentence]) -> dict[str, Tensor]:
        """Each head's scores, word after word: (words, classes)."""
        positions = torch.arange(encoding.words.shape[1], device=encoding.lengths.device)
        is_word = (positions > 0) & (positions <= encoding.lengths[:, None])
        features = torch.cat([encoding.vectors, encoding.first_layer[is_word], encoding.words[is_word]], 1)
        states = self.dropout(activate(self.hidden(features)))
        scores = {name: head(states) for name, head in self.heads.items()}
        if self.edits:
            words = list(map(self._lower, _visible_words(sentences)))
            scores[LEMMA] = self.edits.among_fitting(scores[LEMMA], words)
        return scores

    def predict(self, encoding: Encoding, sentences: Sequence[Sentence]) -> list[dict[str, list[str]]]:
        """The columns of each sentence."""
        best = {name: scores.argmax(1).tolist() for name, scores in self(encoding, sentences).items()}
        columns: dict[str, Iterator[str]] = {
            name: map(values.__getitem__, best[name]) for name, values in self.values.items()
        }
        if self.edits:
            edits = map(self.edits.edits.__getitem__, best[LEMMA])
            columns[LEMMA] = map(self._lemma, _visible_words(sentences), edits, best[_CASING])
        return [{name: list(islice(its, len(each))) for name, its in columns.items()} for each in sentences]

    def targets(self, sentence: Sentence, annotated: Collection[str]) -> dict[str, list[int]]:
        """Each head's right class for each word, or -1 where there is nothing to learn."""
        targets = {
            name: [numbers.get(value, -1) for value in sentence.column(name)]
            for name, numbers in self._numbers.items()
        }
        if FEATS in targets and FEATS not in annotated:  # Here `_` does not say that a word has no features.
            targets[FEATS] = [-1] * len(sentence)
        if self.edits:
            pairs = zip(_visible_words([sentence]), sentence.column(LEMMA), strict=True)
            classes = [self._lemma_classes(self.edits, word, visible(lemma)) for word, lemma in pairs]
            targets[LEMMA], targets[_CASING] = map(list, zip(*classes, strict=True))
        return targets

    def _lemma(self, word: str, edit: Edit, casing: int) -> str:
        lemma = composed(self._casings[casing](edit.apply(word))).strip() or word
        return lemma if self._curly_lemmas else straightened(lemma)

    def _lemma_classes(self, table: EditTable, word: str, lemma: str) -> tuple[int, int]:
        if lemma == BLANK or (number := table.number(self._lower(word), self._lower(lemma))) < 0:
            return -1, -1
        edited = table.edits[number].apply(word)
        return number, next((index for index, case in enumerate(self._casings) if case(edited) == lemma), -1)


def _visible_words(sentences: Sequence[Sentence]) -> list[str]:
    return [visible(word) for sentence in sentences for word in sentence.words]
