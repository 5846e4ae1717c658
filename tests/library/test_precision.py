"""A mask of any size, or a sentence of any length, gives the right numbers or a ValueError."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from semiparse import UNKNOWN, Eisner, LinearChain
from semiparse.semirings import (
    EntropySemiring,
    ExpectationSemiring,
    KBestSemiring,
    LogSemiring,
    MaxSemiring,
)
from tests.library.common import in_each_family, on_both_back_ends
from tests.library.users_semirings import PlainLog

LENGTHS = [4, 3]
LOWEST = torch.finfo(torch.float32).min
WAY_OUT = r"sentence 1 .* `lengths`.* -inf"
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def paid_by_every_tree(scores):
    """Some entries of the last sentence, of which every tree has exactly one."""
    for name, at in [
        ("arc", (slice(None), 2)),
        ("span", (slice(None), slice(None), 2)),
        ("emission", (1,)),
        ("segment", (0,)),
        ("terminal", (1,)),
        ("bracket", (1, 1)),
    ]:
        if name in scores:
            return scores[name][-1][at]


def masked(family, mask, dtype=torch.float32):
    torch.manual_seed(0)
    scores = {name: part.to(dtype) for name, part in family.random_scores(2, 5).items()}
    paid_by_every_tree(scores).fill_(mask)
    return scores


def seeded():
    return torch.Generator().manual_seed(0)


def shift_invariants(family, scores, backend, gold):
    """Each query whose answer no constant changes, if every tree gains it."""
    scores = {name: part.clone().requires_grad_() for name, part in scores.items()}
    dist = family.structure(scores, LENGTHS, backend=backend)
    other = family.structure(masked(family, 0), LENGTHS, backend=backend)
    queries = {
        "marginals": lambda: dist.marginals,
        "entropy": lambda: dist.entropy,
        "log_prob": lambda: dist.log_prob(gold),
        "gradient": lambda: torch.autograd.grad(dist.log_prob(gold).sum(), list(scores.values())),
        "kl": lambda: (dist.kl(other), other.kl(dist), dist.cross_entropy(dist)),
        "best trees": lambda: (other.score(dist.argmax), other.score(dist.topk(3))),
        "mbr": lambda: other.expected_cost(dist.mbr),
        "margin_loss": lambda: dist.margin_loss(gold),
        "expected_cost": lambda: dist.expected_cost(gold),
        "loss_augmented": lambda: dist.loss_augmented(gold).marginals,
        "rsample": lambda: dist.rsample(2, "relaxed", generator=seeded()),
        "count": lambda: (dist.count, dist.log_count),
    }
    if family.has_rules:
        ones = {name: torch.ones_like(part) for name, part in scores.items()}
        queries |= {
            "EntropySemiring": lambda: dist.evaluate(EntropySemiring),
            "ExpectationSemiring": lambda: dist.evaluate(ExpectationSemiring(ones)),
            "gradient(LogSemiring)": lambda: dist.gradient(LogSemiring(0.5)),
        }
    if family.no_tree == -1:
        partial = tree_map(lambda x: x.where(torch.arange(x.shape[-1]) != 1, UNKNOWN), gold)
        queries["partial"] = lambda: (dist.log_prob(partial), dist.condition(partial).entropy)
    return queries


@on_both_back_ends
@in_each_family
@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e15, -1e18, LOWEST])
def test_a_mask_that_every_tree_pays_changes_nothing_or_is_refused(family, backend, mask):
    gold = family.structure(masked(family, 0), LENGTHS).sample(generator=seeded())
    expected = shift_invariants(family, masked(family, 0), backend, gold)
    may_refuse = mask < -1e9 and family.no_tree != -1  # Heads and tags show which scores are one word's.
    for name, query in shift_invariants(family, masked(family, mask), backend, gold).items():
        if may_refuse and name != "count":
            with pytest.raises(ValueError, match=WAY_OUT):
                query()
        else:
            assert_close(query(), expected[name](), **CLOSE, msg=lambda text, name=name: f"{name}: {text}")


@on_both_back_ends
@in_each_family
def test_totals_keep_the_mask(family, backend):
    plain, dist = (
        family.structure(masked(family, mask, torch.float64), LENGTHS, backend=backend) for mask in (0, -1e9)
    )
    paid, gold = torch.tensor([0, -1e9], dtype=torch.float64), plain.argmax
    queries = [lambda d: d.max, lambda d: d.kmax(2), lambda d: d.log_partition, lambda d: d.score(gold)]
    if family.has_rules:
        queries += [lambda d, each=each: d.evaluate(each) for each in (MaxSemiring, LogSemiring, PlainLog)]
        queries += [lambda d: d.evaluate(KBestSemiring(2)).T]
    for query in queries:
        assert_close(query(dist), query(plain) + paid, atol=1e-5, rtol=0)


@on_both_back_ends
@in_each_family
@pytest.mark.parametrize("mask", [-1e9, -1e18, LOWEST])
def test_a_mask_that_some_tree_avoids_is_like_minus_infinity(family, backend, mask):
    def with_mask(value):
        scores = masked(family, 0)
        for name, part in scores.items():
            part[(torch.rand(part.shape) < 0.3) & (used[name] == 0)] = value
        return scores

    plain = family.structure(masked(family, 0), LENGTHS)
    gold = plain.sample(generator=seeded())
    used = plain.parts(gold)
    found, expected = (shift_invariants(family, with_mask(x), backend, gold) for x in (mask, -math.inf))
    for name in found.keys() - {"count", "kl", "best trees"}:  # Those tell an unlikely tree from none.
        assert_close(found[name](), expected[name](), **CLOSE, msg=lambda text, name=name: f"{name}: {text}")


@on_both_back_ends
def test_padding_hidden_with_the_lowest_float_changes_no_loss(backend):
    emission, transition, tags = torch.randn(2, 7, 3), torch.randn(3, 3), torch.randint(3, (2, 7))
    hidden, plain = (
        LinearChain(
            {"emission": emission.index_fill(1, torch.arange(4, 7), mask), "transition": transition},
            backend=backend,
        )
        for mask in (LOWEST, 0)
    )
    for query in (lambda d: d.log_prob(tags), lambda d: d.entropy, lambda d: d.argmax):
        assert_close(query(hidden), query(plain))
    for total in ("max", "log_partition"):  # Three times the lowest float is no float.
        with pytest.raises(ValueError, match="`lengths`"):
            getattr(hidden, total)


@on_both_back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_vast_mask_that_no_shift_removes_is_refused(backend, dtype):
    arc = torch.randn(2, 6, 6, dtype=dtype)
    arc[1, 0] = -1e18  # Every tree has one of the root's arcs, but at any word.
    dist = Eisner(arc, backend=backend)
    for query in (lambda: dist.argmax, lambda: dist.marginals, lambda: dist.evaluate(PlainLog), dist.sample):
        with pytest.raises(ValueError, match=WAY_OUT):
            query()


@on_both_back_ends
@pytest.mark.parametrize("size", [1e7, 1e9])
def test_a_bonus_that_cancels_a_mask_hides_no_rounding(backend, size):
    arc = torch.randn(1, 7, 7)
    arc[:, :, 2] = arc[:, :, 5] = 0
    plain = Eisner(arc.clone())
    arc[:, :, 2], arc[:, :, 5] = -size, size
    dist = Eisner(arc, backend=backend)
    for query in ("max", "log_partition", "arc_marginals", "entropy"):
        assert_close(getattr(dist, query), getattr(plain, query))


@on_both_back_ends
def test_the_margin_loss_keeps_the_cost_of_masked_entries(backend):
    arc, gold = torch.randn(1, 6, 6), torch.tensor([[-1, 0, 1, 2, 3, 4]])
    arc[:, 0] = 0
    cost = torch.rand(1, 6, 6)
    expected = [Eisner(arc.double()).margin_loss(gold, each).float() for each in (1.0, cost)]
    arc[:, 0] = -1e9
    assert_close([Eisner(arc, backend=backend).margin_loss(gold, each) for each in (1.0, cost)], expected)


@pytest.mark.parametrize(("backend", "words"), [("compiled", 10_000), ("compiled", 100_000), ("torch", 3000)])
def test_a_semiring_is_right_on_a_long_chain(backend, words):
    emission = torch.randn(1, words, 3)
    dist = LinearChain({"emission": emission, "transition": torch.zeros(3, 3)}, backend=backend)
    # With no transitions, the words are independent.
    entropy = torch.distributions.Categorical(logits=emission.double()).entropy().sum(dim=1).float()
    log_partitions = emission.double().logsumexp(dim=2).cumsum(dim=1).float()
    assert_close(dist.evaluate(EntropySemiring), entropy)
    assert_close(dist.evaluate(PlainLog), log_partitions[:, -1])
    assert_close(dist.chart(LogSemiring)["prefix"][:, 1:].logsumexp(dim=2), log_partitions)
    if words <= 10_000:
        assert_close(dist.gradient(PlainLog).emission, emission.softmax(dim=2))


@on_both_back_ends
@in_each_family
@pytest.mark.parametrize("query", ["log_partition", "entropy", "marginals", "max", "log_prob", "semiring"])
def test_a_nan_sentence_reaches_a_gradient_only_if_the_loss_has_it(family, backend, query):
    if query == "semiring" and not family.has_rules:
        pytest.skip("it has no rules")
    gold = family.structure(masked(family, 0), LENGTHS).argmax

    def gradients(value, sentences):
        scores = masked(family, value)
        scores |= {name: scores[name][0] for name in family.shareable}
        leaves = [part.requires_grad_() for part in scores.values()]
        dist = family.structure(scores, LENGTHS, backend=backend)
        answer = {
            "marginals": lambda: next(iter(dist.marginals.values())).flatten(1)[:, 7],
            "log_prob": lambda: dist.log_prob(gold),
            "semiring": lambda: dist.evaluate(PlainLog),
        }.get(query, lambda: getattr(dist, query))()
        return torch.autograd.grad(answer[sentences].sum(), leaves)

    assert_close(gradients(math.nan, 0), gradients(0, 0))
    if query in ("log_partition", "log_prob"):  # A diverged model must not go unnoticed.
        assert any(each.isnan().any() for each in gradients(math.nan, slice(None)))
