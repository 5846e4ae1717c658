"""Helpers for collecting and comparing nested results and their gradients."""

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from semiparse import UNKNOWN, Scores


def on_device(device, tensors):
    def moved(tensor):
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, moved, tensors)


def seeded():
    return torch.Generator().manual_seed(1)


def to_scalar(answers):
    """A scalar that depends non-linearly on every finite number in the answers."""
    finite = (x.where(x.isfinite(), 0) for x in tree_leaves(answers) if x.is_floating_point())
    return sum((x + 0.5).sin().sum() for x in finite)


def with_gradient(function, scores, *others):
    scores = tree_map(lambda part: part.clone().requires_grad_(), scores)
    answers = function(scores, *others)
    gradients = torch.autograd.grad(to_scalar(answers), list(scores.values()))
    return answers, Scores(dict(zip(scores, gradients, strict=True)))


def stacked(trees):
    return tree_map(lambda *leaves: torch.stack(leaves), *trees)


def dependency_answers(dist):
    """The result of each common query of a dependency structure."""
    heads = dist.argmax
    open_heads = heads.where(torch.arange(heads.shape[1]) % 2 == 0, UNKNOWN)
    return [
        *(heads, dist.max, dist.log_partition, dict(dist.marginals), dist.entropy, dist.mbr, dist.topk(3)),
        *(dist.log_prob(heads), dist.log_prob(open_heads), dist.margin_loss(heads), dist.count),
        dist.sample((2,), torch.Generator().manual_seed(0)),
    ]
