"""The sentence encoder: word and tag embeddings under a BiLSTM."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from semiparse_models.network.embedders import Embedder
from semiparse_models.network.layers import BiLSTMLayer, SharedDropout
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe
from semiparse_models.treebank.sentence import Sentence


class EncoderOutput(NamedTuple):
    words: Tensor
    """B, N, size: the paper's c. Position 0, the start marker, stands for the root."""
    boundaries: Tensor
    """B, N, size: the paper's h. Boundary k lies between words k and k + 1."""
    first_layer: Tensor
    """B, N, size: the states of the first BiLSTM layer, for tagging."""
    vectors: Tensor
    """words, input size: the BiLSTM's inputs, with the sentences concatenated."""
    lengths: Tensor


class Encoder(nn.Module):
    def __init__(self, embedder: Embedder, recipe: Recipe, vocabulary: Vocabulary) -> None:
        super().__init__()
        settings = recipe.network
        self.size = 2 * settings.lstm_size
        self.embedder = embedder
        self.vocabulary = vocabulary
        self.tags = nn.Embedding(len(vocabulary.tags) + 1, settings.tag_size, 0) if recipe.tags else None
        self.input_size = input_size = embedder.size + (settings.tag_size if recipe.tags else 0)
        self.markers = nn.Parameter(torch.randn(2, input_size))  # The start and the end of a sentence.
        sizes = [input_size] + [self.size] * (settings.lstm_layers - 1)
        self.layers = nn.ModuleList(BiLSTMLayer(size, settings.lstm_size) for size in sizes)
        self.dropout = SharedDropout(settings.dropout)

    def forward(self, sentences: Sequence[Sentence]) -> EncoderOutput:
        lengths = torch.tensor([len(sentence) for sentence in sentences], device=self.markers.device)
        vectors = self._embed(sentences)
        states = self._between_markers(vectors, lengths)
        outputs = []
        for layer in self.layers:
            states = layer(self.dropout(states), lengths + 2).float()
            outputs.append(states)
        states = self.dropout(states)
        rightward, leftward = states.chunk(2, dim=-1)
        boundaries = torch.cat([rightward[:, :-1], leftward[:, 1:]], dim=-1)
        return EncoderOutput(states[:, :-1].contiguous(), boundaries, outputs[0][:, :-1], vectors, lengths)

    def _embed(self, sentences: Sequence[Sentence]) -> Tensor:
        vectors = self.embedder([sentence.words for sentence in sentences]).float()
        if self.tags is None:
            return vectors
        ids = self.vocabulary.tag_ids
        tags = [ids.get(tag, 0) for sentence in sentences for tag in self.vocabulary.tags_of(sentence)]
        return torch.cat([vectors, self.tags(torch.tensor(tags, device=vectors.device))], dim=-1)

    def _between_markers(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """Pad (words, size) to (B, N + 1, size), with start and end markers. The end marker also pads."""
        positions = torch.arange(int(lengths.max()) + 2, device=lengths.device)
        is_word = (positions > 0) & (positions <= lengths[:, None])
        rows = torch.where(is_word, is_word.flatten().cumsum(0).view_as(is_word) + 1, positions.clamp(max=1))
        return nn.functional.embedding(rows, torch.cat([self.markers, vectors]))
