"""Batches of sentences of like length, within a budget for padded words and padded charts."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from semiparse_models.network.model import Model
from semiparse_models.treebank.sentence import Sentence

_PADDING = 0.08  # Past this share of the word budget, padding costs more than starting another batch.


def batches(sentences: Sequence[Sentence], model: Model) -> list[list[int]]:
    """The indices of the sentences in each batch. One that is over budget by itself goes alone."""
    budget = model.recipe.training
    lengths = [model.encoder.embedder.length(sentence.words) for sentence in sentences]
    result: list[list[int]] = []
    longest = real = 0  # In the last batch: the most words, and the positions that are not padding.
    for index in sorted(range(len(sentences)), key=lengths.__getitem__):
        longest, real = max(longest, len(sentences[index])), real + lengths[index]
        size = len(result[-1]) + 1 if result else 0
        padded = size * lengths[index]
        fits = padded <= budget.batch_words and size * model.chart_cells(longest) <= budget.batch_cells
        if result and fits and padded - real <= _PADDING * budget.batch_words:
            result[-1].append(index)
        else:
            result.append([index])
            longest, real = len(sentences[index]), lengths[index]
    return result


def pad(rows: Sequence[Sequence[int]], device: torch.device | None = None) -> Tensor:
    """Heads, or other numbers by position, as one tensor (B, N) padded with -1."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
