"""Building blocks. All take tensors of shape (B, positions, features)."""

import torch
from torch import Tensor, nn


class SharedDropout(nn.Dropout):
    """Dropout with one mask for all the positions of a sentence (Gal and Ghahramani, 2016)."""

    def mask(self, like: Tensor) -> Tensor:
        return super().forward(like.new_ones(len(like), 1, like.shape[-1]))

    def forward(self, input: Tensor) -> Tensor:
        return input * self.mask(input) if self.training else input


def activate(features: Tensor) -> Tensor:
    return nn.functional.leaky_relu(features, 0.1)


def append_one(features: Tensor) -> Tensor:
    """A constant feature, which turns a bilinear function into a biaffine one."""
    return nn.functional.pad(features, (0, 1), value=1.0)


def pretend_unseen(rows: Tensor, share: float, buckets: int) -> None:
    """A feature that training never saw lands on others' rows of a hashed table. Rehearse that, in place."""
    unseen = torch.rand(len(rows), 1, device=rows.device) < share
    rows.copy_(torch.randint_like(rows, buckets).where(unseen, rows))


class MLP(nn.Module):
    """The "deep" in deep biaffine: one layer that keeps what matters for one role."""

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, size)
        self.dropout = SharedDropout(dropout)
        nn.init.orthogonal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, states: Tensor) -> Tensor:
        return self.dropout(activate(self.linear(states)))


class BiLSTMLayer(nn.Module):
    """A bidirectional layer that padding cannot reach.

    The backward LSTM reads each sentence reversed in place, so its padding comes last too. Packed
    sequences would do the same, but they miss the fused CPU kernel.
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
