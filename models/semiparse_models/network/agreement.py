"""Restricts the tags of a word, and its label, to the combinations that the training set has."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from semiparse_models.network.vocabulary import ANY, Vocabulary
from semiparse_models.treebank.sentence import FEATS, UPOS, XPOS

_EXTERNAL_TAG = re.compile(r"\bExtPos=([^|]+)")


def part_of_speech(columns: Mapping[str, str]) -> str:
    """The tag that a word's label must fit. The head of a fixed expression stands for all of it."""
    external = _EXTERNAL_TAG.search(columns.get(FEATS, ""))
    return external[1] if external else columns.get(UPOS, columns.get(XPOS, ANY))


class BestCombinations(NamedTuple):
    """For each part of speech and each word, the best combination of tags: (parts of speech, words)."""

    scores: Tensor
    indices: Tensor


class Agreement(nn.Module):
    """The vocabulary's combinations as tensors. If it has none, every combination is allowed."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._values = vocabulary.values
        combinations = sorted(
            vocabulary.combinations or [dict.fromkeys(self._values, ANY)], key=part_of_speech
        )
        sizes = {tag: len(list(group)) for tag, group in groupby(combinations, part_of_speech)}
        self._sizes = list(sizes.values())
        ids = [{value: id_ for id_, value in enumerate([*values, ANY])} for values in self._values.values()]
        rows = [[of[each[name]] for each in combinations] for name, of in zip(self._values, ids, strict=True)]
        self.classes = nn.Buffer(torch.tensor(rows), persistent=False)  # columns, combinations

        # The last row is for a label with no known tags.
        self._rows = {label: row for row, label in enumerate(vocabulary.label_tags)}
        fits = [[tag in (*tags, ANY) for tag in sizes] for tags in vocabulary.label_tags.values()]
        fits = [row if any(row) else [True] * len(sizes) for row in [*fits, []]]
        self.fits = nn.Buffer(torch.tensor(fits).float().log(), persistent=False)  # labels, parts of speech

    def best_combinations(self, scores: Mapping[str, Tensor]) -> BestCombinations:
        """A combination scores the mean of its values' scores, relative to the word's best combination."""
        total = sum(
            torch.cat([scores[name].T, scores[name].amax(1)[None]])[classes]
            for name, classes in zip(self._values, self.classes, strict=True)
        )
        assert isinstance(total, Tensor)
        best, indices = zip(*(group.max(0) for group in total.split(self._sizes)), strict=True)
        by_tag, sizes = torch.stack(best), self.classes.new_tensor(self._sizes)
        firsts = (sizes.cumsum(0) - sizes)[:, None]
        return BestCombinations((by_tag - by_tag.amax(0)) / len(self._values), torch.stack(indices) + firsts)

    def rows_of(self, labels: list[str]) -> Tensor:
        return self.classes.new_tensor([self._rows.get(label, len(self._rows)) for label in labels])

    def label_scores(self, best: BestCombinations, labels: list[str]) -> Tensor:
        """(words, labels): the score of the word's best combination that fits the label."""
        return (self.fits[self.rows_of(labels), :, None] + best.scores).amax(1).T

    def choose(
        self, scores: Mapping[str, Tensor], best: BestCombinations, words: Tensor, rows: Tensor
    ) -> dict[str, list[str]]:
        """The columns of each of `words`, given the row of its label."""
        chosen = best.indices[(best.scores[:, words].T + self.fits[rows]).argmax(1), words]
        columns = {}
        for (name, values), classes in zip(self._values.items(), self.classes[:, chosen], strict=True):
            is_open = classes == len(values)
            classes[is_open] = scores[name][words[is_open]].argmax(1)
            columns[name] = [values[index] for index in classes.tolist()]
        return columns
