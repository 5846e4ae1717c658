"""The tagger and lemmatizer, which predict UPOS, XPOS, FEATS and LEMMA from the parser's encoder."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from semiparse_models.network.edit_scripts import EditScript, EditTable
from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import activate
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.characters import nfc, straighten_quotes, strip_invisible
from semiparse_models.treebank.sentence import BLANK, FEATS, LEMMA, Sentence

_CASING = "casing"


class ValueScorer(nn.Module):
    """Scores the values of a column. Values that share a feature, such as `Case=Nom`, share its weights."""

    def __init__(self, size: int, values: Sequence[str]) -> None:
        super().__init__()
        features = [list(dict.fromkeys([value, *value.split("|")])) for value in values]
        flat = [feature for of_value in features for feature in of_value]
        rows = {feature: row for row, feature in enumerate(dict.fromkeys(flat))}
        self.table = nn.EmbeddingBag(len(rows), size + 1, mode="sum")
        nn.init.zeros_(self.table.weight)
        self.rows = nn.Buffer(torch.tensor([rows[feature] for feature in flat]), persistent=False)
        self.starts = nn.Buffer(torch.tensor([0, *map(len, features[:-1])]).cumsum(0), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        weight = self.table(self.rows, self.starts)
        return nn.functional.linear(states, weight[:, 1:], weight[:, 0])


class Tagger(nn.Module):
    """A shared hidden layer, and an output layer per column. A lemma is an edit script and a casing."""

    def __init__(self, input_size: int, size: int, dropout: float, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.values, self._curly_lemmas = vocabulary.values, vocabulary.curly_lemmas
        casing = vocabulary.casing
        self._lower = casing.lower
        self._casings: list[Callable[[str], str]] = [casing.lower, str, casing.capitalize, casing.upper]
        self._ids = {
            name: {value: index for index, value in enumerate(values)} for name, values in self.values.items()
        }
        self.edits = EditTable(vocabulary.lemma_edits) if vocabulary.lemma_edits else None
        self.hidden, self.dropout = nn.Linear(input_size, size), nn.Dropout(dropout)
        self.heads = nn.ModuleDict({name: ValueScorer(size, values) for name, values in self.values.items()})
        if self.edits:
            self.heads[LEMMA] = nn.Linear(size, len(vocabulary.lemma_edits))
            self.heads[_CASING] = nn.Linear(size, len(self._casings))

    def forward(self, encoded: EncoderOutput, sentences: Sequence[Sentence]) -> dict[str, Tensor]:
        """The scores of each output layer, with the sentences concatenated: (words, classes)."""
        positions = torch.arange(encoded.words.shape[1], device=encoded.lengths.device)
        is_word = (positions > 0) & (positions <= encoded.lengths[:, None])
        features = torch.cat([encoded.vectors, encoded.first_layer[is_word], encoded.words[is_word]], 1)
        states = self.dropout(activate(self.hidden(features)))
        scores = {name: head(states) for name, head in self.heads.items()}
        if self.edits:
            words = list(map(self._lower, _visible_words(sentences)))
            scores[LEMMA] = self.edits.mask_inapplicable(scores[LEMMA], words)
        return scores

    def predict(self, encoded: EncoderOutput, sentences: Sequence[Sentence]) -> list[dict[str, list[str]]]:
        """The predicted columns of each sentence."""
        best = {name: scores.argmax(1).tolist() for name, scores in self(encoded, sentences).items()}
        columns: dict[str, Iterator[str]] = {
            name: map(values.__getitem__, best[name]) for name, values in self.values.items()
        }
        if self.edits:
            edits = map(self.edits.edits.__getitem__, best[LEMMA])
            columns[LEMMA] = map(self._lemma, _visible_words(sentences), edits, best[_CASING])
        return [
            {name: list(islice(values, len(sentence))) for name, values in columns.items()}
            for sentence in sentences
        ]

    def targets(self, sentence: Sentence, annotated: Collection[str]) -> dict[str, list[int]]:
        """The gold class of each word for each output layer, or -1 where there is none."""
        targets = {
            name: [ids.get(value, -1) for value in sentence.column(name)] for name, ids in self._ids.items()
        }
        if FEATS in targets and FEATS not in annotated:  # Here `_` means unannotated, not "no features".
            targets[FEATS] = [-1] * len(sentence)
        if self.edits:
            pairs = zip(_visible_words([sentence]), sentence.column(LEMMA), strict=True)
            classes = [self._lemma_classes(self.edits, word, strip_invisible(lemma)) for word, lemma in pairs]
            targets[LEMMA], targets[_CASING] = map(list, zip(*classes, strict=True))
        return targets

    def _lemma(self, word: str, edit: EditScript, casing: int) -> str:
        lemma = nfc(self._casings[casing](edit.apply(word))).strip() or word
        return lemma if self._curly_lemmas else straighten_quotes(lemma)

    def _lemma_classes(self, table: EditTable, word: str, lemma: str) -> tuple[int, int]:
        if lemma == BLANK or (index := table.class_id(self._lower(word), self._lower(lemma))) < 0:
            return -1, -1
        edited = table.edits[index].apply(word)
        return index, next((index for index, case in enumerate(self._casings) if case(edited) == lemma), -1)


def _visible_words(sentences: Sequence[Sentence]) -> list[str]:
    return [strip_invisible(word) for sentence in sentences for word in sentence.words]
