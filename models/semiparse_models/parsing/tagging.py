"""Chooses the tags and lemmas of a batch. The tags depend on the labels, and so on the tree."""

from collections.abc import Sequence
from itertools import accumulate, islice

import torch
from torch import Tensor

from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.tagger import CASING, Tagger, visible_words
from semiparse_models.treebank.sentence import LEMMA, Sentence


class Tagging:
    def __init__(self, tagger: Tagger, encoded: EncoderOutput, sentences: Sequence[Sentence]) -> None:
        self._tagger, self._sentences = tagger, sentences
        self._scores = tagger(encoded, sentences)
        self._best = tagger.agreement and tagger.agreement.best_combinations(self._scores)
        self._starts = list(accumulate(map(len, sentences), initial=0))

    def label_scores(self, labels: list[str]) -> Tensor | None:
        """(words, labels), with the sentences concatenated: what a word's tags lose by fitting the label."""
        agreement = self._tagger.agreement
        return agreement.label_scores(self._best, labels) if agreement and self._best else None

    def columns(self, trees: Sequence[tuple[int, list[str]]]) -> list[dict[str, list[str]]]:
        """The columns of each tree, which is given by the index of its sentence and by its labels."""
        spans = [range(self._starts[b], self._starts[b + 1]) for b, _ in trees]
        tags = self._tags(
            [word for span in spans for word in span], [l for _, labels in trees for l in labels]
        )
        streams = {name: iter(values) for name, values in tags.items()}
        columns = [{name: list(islice(each, len(span))) for name, each in streams.items()} for span in spans]
        if lemmatizer := self._tagger.lemmatizer:
            scores = (self._scores[name].numpy(force=True) for name in (LEMMA, CASING))
            lemmas = lemmatizer.predict(visible_words(self._sentences), *scores)
            for of_tree, span in zip(columns, spans, strict=True):
                of_tree[LEMMA] = lemmas[span.start : span.stop]
        return columns

    def _tags(self, words: list[int], labels: list[str]) -> dict[str, list[str]]:
        if not (self._best and (agreement := self._tagger.agreement)):
            return {}
        rows = agreement.rows_of(labels)
        # A sentence's trees share most of their labels.
        keys, positions = torch.unique(
            rows.new_tensor(words) * len(agreement.fits) + rows, return_inverse=True
        )
        chosen = agreement.choose(
            self._scores, self._best, keys // len(agreement.fits), keys % len(agreement.fits)
        )
        return {name: list(map(values.__getitem__, positions.tolist())) for name, values in chosen.items()}
