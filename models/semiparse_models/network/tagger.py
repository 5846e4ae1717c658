"""The tagger, which scores UPOS, XPOS, FEATS and LEMMA from the parser's encoder."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from semiparse_models.network.agreement import Agreement
from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import activate
from semiparse_models.network.lemmatizer import Lemmatizer
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.characters import strip_invisible
from semiparse_models.treebank.sentence import FEATS, LEMMA, Sentence

CASING = "casing"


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
    """A shared hidden layer, and an output layer per column. LEMMA has two: edit scripts and casings."""

    def __init__(self, input_size: int, size: int, dropout: float, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._ids = {
            name: {value: index for index, value in enumerate(values)}
            for name, values in vocabulary.values.items()
        }
        self.agreement = Agreement(vocabulary) if vocabulary.values else None
        self.lemmatizer = Lemmatizer(vocabulary) if vocabulary.lemma_edits else None
        self.hidden, self.dropout = nn.Linear(input_size, size), nn.Dropout(dropout)
        self.heads = nn.ModuleDict(
            {name: ValueScorer(size, values) for name, values in vocabulary.values.items()}
        )
        if self.lemmatizer:
            self.heads[LEMMA] = nn.Linear(size, len(vocabulary.lemma_edits))
            self.heads[CASING] = nn.Linear(size, len(self.lemmatizer.casings))

    def forward(self, encoded: EncoderOutput, sentences: Sequence[Sentence]) -> dict[str, Tensor]:
        """The scores of each output layer, with the sentences concatenated: (words, classes)."""
        positions = torch.arange(encoded.words.shape[1], device=encoded.lengths.device)
        is_word = (positions > 0) & (positions <= encoded.lengths[:, None])
        features = torch.cat([encoded.vectors, encoded.first_layer[is_word], encoded.words[is_word]], 1)
        states = self.dropout(activate(self.hidden(features)))
        scores = {name: head(states) for name, head in self.heads.items()}
        if self.lemmatizer:
            scores[LEMMA] = self.lemmatizer.mask_inapplicable(scores[LEMMA], visible_words(sentences))
        return scores

    def targets(self, sentence: Sentence, annotated: Collection[str]) -> dict[str, list[int]]:
        """The gold class of each word for each output layer, or -1 where there is none."""
        targets = {
            name: [ids.get(value, -1) for value in sentence.column(name)] for name, ids in self._ids.items()
        }
        if FEATS in targets and FEATS not in annotated:  # Here `_` means unannotated, not "no features".
            targets[FEATS] = [-1] * len(sentence)
        if self.lemmatizer:
            lemmas = map(strip_invisible, sentence.column(LEMMA))
            classes = map(self.lemmatizer.classes, visible_words([sentence]), lemmas)
            targets[LEMMA], targets[CASING] = map(list, zip(*classes, strict=True))
        return targets


def visible_words(sentences: Sequence[Sentence]) -> list[str]:
    return [strip_invisible(word) for sentence in sentences for word in sentence.words]
