"""Generic layers and tensor helpers. Layers take tensors of shape (B, positions, features)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence


class SharedDropout(nn.Dropout):
    """Dropout with one mask for all the positions of a sentence (Gal and Ghahramani, 2016)."""

    def mask(self, like: Tensor) -> Tensor:
        return super().forward(like.new_ones(len(like), 1, like.shape[-1]))

    def forward(self, input: Tensor) -> Tensor:
        return input * self.mask(input) if self.training else input


def activate(features: Tensor) -> Tensor:
    return nn.functional.leaky_relu(features, 0.1)


def append_one(features: Tensor) -> Tensor:
    """Append a constant feature, which turns a bilinear function into a biaffine one."""
    return nn.functional.pad(features, (0, 1), value=1.0)


def hash_dropout(rows: Tensor, probability: float, buckets: int) -> None:
    """Replace rows of bucket indices by random ones, in place, to simulate features unseen in training."""
    unseen = torch.rand(len(rows), 1, device=rows.device) < probability
    rows.copy_(torch.randint_like(rows, buckets).where(unseen, rows))


def pad(rows: Sequence[Sequence[int]], device: torch.device | None = None) -> Tensor:
    """Stack lists of integers, such as heads, into a tensor (B, N) padded with -1."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)


class MLP(nn.Module):
    """One hidden layer with dropout, as in the deep biaffine parser (Dozat and Manning, 2017)."""

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, size)
        self.dropout = SharedDropout(dropout)
        nn.init.orthogonal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, states: Tensor) -> Tensor:
        return self.dropout(activate(self.linear(states)))


class BiLSTMLayer(nn.Module):
    """A bidirectional LSTM layer whose outputs do not depend on padding.

    The backward LSTM reads each sentence reversed within its own length, so padding still comes last. Packed
    sequences give the same result, but do not use the fused CPU kernel.
    """

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(input_size, size, batch_first=True)
        self.leftward = nn.LSTM(input_size, size, batch_first=True)
        for name, weight in self.named_parameters():
            if "weight" in name:
                for gate in weight.data.chunk(4):
                    nn.init.orthogonal_(gate)
            else:
                nn.init.zeros_(weight)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        batch, positions, _ = inputs.shape
        steps = torch.arange(positions, device=inputs.device)
        starts = positions * torch.arange(batch, device=inputs.device)
        mirror = (starts[:, None] + (lengths[:, None] - 1 - steps) % positions).flatten()

        def reverse(states: Tensor) -> Tensor:
            return states.flatten(0, 1).index_select(0, mirror).unflatten(0, (batch, positions))

        # Many CPUs have no LSTM kernel for half precision, and CUDA's autocast takes float16 even for bf16.
        with torch.autocast(inputs.device.type, enabled=False):
            return torch.cat([self.rightward(inputs)[0], reverse(self.leftward(reverse(inputs))[0])], dim=-1)
