"""Word vectors from a Hugging Face encoder: the mean of each word's subwords in the last layer."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from semiparse_models.errors import InputError
from semiparse_models.network import pretrained
from semiparse_models.network.embedder import Embedder
from semiparse_models.network.spelling import Spelling
from semiparse_models.network.subwords import Subwords

_UNSTATED_LIMIT = 512


def windows(length: int, size: int) -> Iterator[tuple[range, range]]:
    """Windows that overlap by half, each with the positions that it sees with the most context."""
    starts = [*range(0, length - size, max(size // 2, 1)), max(length - size, 0)]
    done = 0
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        end = length if following is None else (following + start + size) // 2
        yield range(start, min(start + size, length)), range(done, end)
        done = end


class TransformerEmbedder(Embedder):
    def __init__(self, model: Any, tokenizer: Any, spelling: Spelling) -> None:
        super().__init__(model.config.hidden_size, spelling)
        if getattr(model, "pooler", None) is not None and isinstance(model.pooler, nn.Module):
            model.pooler.requires_grad_(False)  # No word vector passes through it.
        self.model, self.tokenizer = model, tokenizer
        probe = tokenizer("a", return_special_tokens_mask=True)
        is_special = probe["special_tokens_mask"]
        self.prefix = probe["input_ids"][: is_special.index(0)]
        self.suffix = probe["input_ids"][len(is_special) - is_special[::-1].index(0) :]
        self.window_size = self._position_limit() - len(self.prefix) - len(self.suffix)
        self.subwords = Subwords(tokenizer, spelling)

    def freeze(self, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            matches = [weight for name, weight in self.model.named_parameters() if fnmatchcase(name, pattern)]
            if not matches:
                raise InputError(f"transformer.freeze: {pattern!r} matches no weight of the encoder")
            for weight in matches:
                weight.requires_grad_(False)

    def save_assets(self, folder: Path) -> None:
        pretrained.save_assets(self.model, self.tokenizer, folder)

    def length(self, words: Sequence[str]) -> int:
        return sum(len(self.subwords(word)) for word in words)

    def forward(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        inputs: list[Tensor] = []
        rows: list[int] = []  # For each subword, the window and the position that its vector comes from.
        columns: list[int] = []
        counts: list[int] = []
        for words in sentences:
            by_word = [self.subwords(word) for word in words]
            counts += map(len, by_word)
            subwords = [subword for word in by_word for subword in word]
            for window, central in windows(len(subwords), self.window_size):
                rows += [len(inputs)] * len(central)
                columns += [len(self.prefix) + position - window.start for position in central]
                inputs.append(torch.tensor(self.prefix + subwords[window.start : window.stop] + self.suffix))
        device = self.model.device
        padded = pad_sequence(inputs, batch_first=True, padding_value=-1).to(device)
        is_real = padded >= 0
        states = self.model(
            input_ids=padded.where(is_real, self.tokenizer.pad_token_id or 0), attention_mask=is_real.long()
        ).last_hidden_state
        places = torch.tensor(rows, device=device) * padded.shape[1] + torch.tensor(columns, device=device)
        starts = torch.tensor([0, *counts[:-1]], device=device).cumsum(0)
        return nn.functional.embedding_bag(places, states.flatten(0, 1).float(), starts, mode="mean")

    def _position_limit(self) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", 0)
        # RoBERTa and its kin count positions from just past the padding index.
        table = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is not None:
            positions -= padding + 1
        return min(positions if positions > 0 else _UNSTATED_LIMIT, self.tokenizer.model_max_length)
