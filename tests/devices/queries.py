"""Queries that between them launch every kind of kernel."""

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from semiparse.semirings import EntropySemiring, MaxSemiring
from tests.devices.stand_in import DEVICE
from tests.library.conventions import seeded


def gradient_of_marginals(dist, gold):
    marginals = list(dist.marginals.values())
    given = [part for part in dist._state.scores.values() if part.requires_grad]
    return torch.autograd.grad(marginals, given, [part.detach() for part in marginals])


FEW_LAUNCHES = {
    "argmax": lambda dist, gold: dist.argmax,
    "loss_augmented": lambda dist, gold: dist.loss_augmented(gold).argmax,
    "topk": lambda dist, gold: dist.topk(3),
    "sample": lambda dist, gold: dist.sample(2, seeded()),
    "log_partition": torch.no_grad()(lambda dist, gold: dist.log_partition),
    "marginals": lambda dist, gold: dist.marginals,
    "gradient_of_marginals": gradient_of_marginals,
}
QUERIES = FEW_LAUNCHES | {
    "margin_loss": lambda dist, gold: dist.margin_loss(gold),
    "count": lambda dist, gold: dist.count,
    "entropy": torch.no_grad()(lambda dist, gold: dist.entropy),
    "evaluate": torch.no_grad()(lambda dist, gold: dist.evaluate(EntropySemiring)),
    "chart": torch.no_grad()(lambda dist, gold: dist.chart(MaxSemiring)),
}


def inputs(family, lengths, multiroot=False, dtype=torch.float32):
    """Scores that need a gradient, and a tree of each sentence."""
    scores = {
        name: part.to(dtype) for name, part in family.random_scores(len(lengths), max(lengths) + 1).items()
    }
    gold = family.structure(scores, lengths, multiroot).sample()
    return {name: part.requires_grad_() for name, part in scores.items()}, gold


def check_against_the_cpu(family, lengths, multiroot, dtype, queries=QUERIES):
    """However Triton's kernels are launched, they answer as the CPU's do."""
    scores, gold = inputs(family, lengths, multiroot, dtype)
    for name in queries:
        dists = (family.structure(scores, lengths, multiroot, backend) for backend in ("triton", "compiled"))
        assert_close(*(QUERIES[name](dist, gold) for dist in dists))


def on_device(tensors):
    return tree_map(lambda x: x.detach().to(DEVICE).requires_grad_(x.requires_grad), tensors)
