"""Semirings as users write them, in as many styles as possible."""

import math

import torch

from semiparse.semirings import Semiring

INF = math.inf


class MinPlus(Semiring):
    zero, one = INF, 0.0

    def times(self, a, b):
        return a + b

    def sum(self, values):
        return values.min(dim=0).values


class PlainLog(Semiring):
    zero, one = -INF, 0.0

    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def times(self, a, b):
        return a + b

    def sum(self, values):
        return torch.logsumexp(values / self.temperature, dim=0) * self.temperature


class LogByHand(PlainLog):
    """The compiler does not recognise it, so it gets a kernel of its own."""

    def sum(self, values):
        peak = values.detach().amax(dim=0).nan_to_num(neginf=0)
        return ((values - peak) / self.temperature).exp().sum(dim=0).log() * self.temperature + peak


class Bottleneck(Semiring):
    zero, one = -INF, INF

    def times(self, a, b):
        return torch.minimum(a, b)

    def sum(self, values):
        return values.sort(dim=0, descending=True).values[0]


class Viterbi(Semiring):
    zero, one = 0.0, 1.0

    def lift(self, scores, part):
        return scores.sigmoid()

    def times(self, a, b):
        return a.clone().mul_(b)

    def sum(self, values):
        return values.amax(0).clamp(min=0)


class Euclidean(Semiring):
    zero, one = 0.0, 1.0

    def lift(self, scores, part):
        return scores.exp()

    def times(self, a, b):
        return a * b

    def sum(self, values):
        return values.square().sum(dim=0) ** 0.5


class Modular(Semiring):
    zero, one = 0, 1

    def lift(self, scores, part):
        return (scores > -1).long()

    def times(self, a, b):
        return a * b % 101

    def sum(self, values):
        return values.sum(dim=0) % 101


class Ties(Semiring):
    zero, one = (-INF, 0), (0, 1)

    def lift(self, scores, part):
        return torch.stack([scores.round(), scores.isfinite()], dim=-1)

    def times(self, a, b):
        product = torch.empty_like(a)
        product[..., 0] = a[..., 0] + b[..., 0]
        product[..., 1] = a[..., 1] * b[..., 1]
        return product

    def sum(self, values):
        best = values[..., 0].amax(dim=0)
        return torch.stack([best, (values[..., 1] * (values[..., 0] == best)).sum(dim=0)], dim=-1)


class MagnitudeOfTheBest(Semiring):
    zero, one = (-INF, 0), (0, 0)

    def lift(self, scores, part):
        return torch.stack([scores, scores.abs().nan_to_num(posinf=0)], dim=-1)

    def times(self, a, b):
        return a + b

    def sum(self, values):
        winner = values[..., :1].argmax(dim=0, keepdim=True)
        return values.gather(0, winner.expand(1, *values.shape[1:])).squeeze(0)

    def lower(self, values):
        return values[..., 1].where(values[..., 0] > -INF, 0)


class Moments(Semiring):
    """Z, and Z times the mean score."""

    zero, one = (0, 0), (1, 0)

    def lift(self, scores, part):
        return torch.stack([scores.exp(), scores.exp() * scores.nan_to_num(neginf=0)], dim=-1)

    def times(self, a, b):
        (p, r), (q, s) = a.split(1, dim=-1), b.chunk(2, dim=-1)
        return torch.cat([p * q, p * s + q * r], dim=-1)

    def sum(self, values):
        return torch.einsum("k...->...", values)


class AtFourTemperatures(Semiring):
    """Its components lie on two axes, and its parameter is a tensor."""

    zero, one = [[-INF] * 2] * 2, [[0.0] * 2] * 2
    temperatures = torch.tensor([[0.5, 1.0], [2.0, 4.0]])

    def lift(self, scores, part):
        return scores[..., None, None].expand(*scores.shape, 2, 2)

    def times(self, a, b):
        return a + b

    def sum(self, values):
        return (values / self.temperatures.to(values)).logsumexp(0) * self.temperatures


TRACEABLE = [
    *(MinPlus, PlainLog, LogByHand, Bottleneck, Viterbi, Euclidean, Modular),
    *(Ties, MagnitudeOfTheBest, Moments, AtFourTemperatures),
]
