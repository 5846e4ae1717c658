"""The built-in semirings obey the laws and equal brute force, and any semiring has a gradient."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import semiparse
from semiparse import Eisner, semirings
from semiparse.semirings import LogSemiring, MaxSemiring
from semiparse.semirings.builtin import _MANY_VALUES
from tests.support.case import Case
from tests.support.combinations import label
from tests.support.families import Dependencies, Grammar, Segments, Tags
from tests.support.parameters import on_both_backends
from tests.support.user_semirings import AtFourTemperatures, Euclidean, PlainLog, Viterbi

FAMILIES = [
    *(Dependencies(getattr(semiparse, x)) for x in semiparse.__all__ if "Eisner" in x or "Span" in x),
    Tags(semiparse.LinearChain, tags=5),
    Segments(semiparse.SemiMarkov, longest=3, tags=3),
    Grammar(semiparse.PCFG, nonterminals=2, preterminals=3),
]
SEMIRINGS = [
    semirings.MaxSemiring(),
    semirings.LossAugmentedMaxSemiring({"arc": torch.tensor([[1], [0]])}, 0.5),
    semirings.LogSemiring(),
    semirings.LogSemiring(0.3),
    semirings.RealSemiring(),
    semirings.CountingSemiring(),
    semirings.BooleanSemiring(),
    semirings.KBestSemiring(3),
    semirings.ExpectationSemiring({"arc": torch.tensor([[2.0], [-1.0]])}),
    semirings.EntropySemiring(),
]
two_scores = st.tuples(*[st.floats(-5, 5) | st.just(-math.inf)] * 2)


class ScoreRange(semirings.Semiring):
    """A user's semiring with two components: the best score, and minus the worst."""

    zero, one = (-math.inf, -math.inf), (0.0, 0.0)

    def lift(self, scores, part):
        return torch.stack([scores, -scores], dim=-1).where(scores.isfinite()[..., None], -math.inf)

    def times(self, a, b):
        return a + b

    def sum(self, values):
        return values.amax(dim=0)


@pytest.mark.parametrize("semiring", SEMIRINGS, ids=lambda semiring: type(semiring).__name__)
@given(scores=st.tuples(two_scores, two_scores, two_scores))
def test_semiring_laws(semiring, scores):
    def plus(x, y):
        return semiring.sum(torch.stack([x, y]))

    def same(x, y):
        assert_close(semiring.lower(x), semiring.lower(y))
        # This exposes hidden components.
        assert_close(semiring.lower(plus(x, c)), semiring.lower(plus(y, c)))

    a, b, c = (
        semiring.sum(semiring.lift(torch.tensor(pair, dtype=torch.float64)[:, None], "arc"))
        for pair in scores
    )
    zero, one = (a.new_tensor(value).expand_as(a) for value in (semiring.zero, semiring.one))
    times = semiring.times
    for operation, identity in [(plus, zero), (times, one)]:
        same(operation(a, identity), a)
        same(operation(a, b), operation(b, a))
        same(operation(operation(a, b), c), operation(a, operation(b, c)))
    same(times(a, plus(b, c)), plus(times(a, b), times(a, c)))
    same(times(a, zero), zero)


# These scores need a gradient, so "auto" mostly runs PyTorch too. `test_tracing.py` has the kernels.
@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *((each, "torch") for each in FAMILIES),
        (Dependencies(Eisner), "auto"),
        (Tags(semiparse.LinearChain, tags=5), "auto"),
    ],
    ids=label,
)
def test_each_semiring_in_each_structure(family, backend):
    multiroot = family.root_modes[-1 if backend == "torch" else 0]
    case, other = (Case(family, multiroot, backend, kind) for kind in ("forbidden", "random"))
    gold, valued = case.some_rows(), other.sentences
    expectation = semirings.ExpectationSemiring({name: part.detach() for name, part in other.scores.items()})
    for semiring, expected in [
        (semirings.MaxSemiring, case.each(lambda s: s.scores.max())),
        (
            semirings.LossAugmentedMaxSemiring(case.dist.parts(case.trees(gold))),
            case.each(lambda s, y: (s.scores + s.costs(y, {})).max(), gold),
        ),
        (semirings.LogSemiring(2.0), case.each(lambda s: 2 * (s.scores / 2).logsumexp(0))),
        (semirings.RealSemiring, case.each(lambda s: s.scores.exp().sum())),
        (semirings.CountingSemiring, case.each(lambda s: s.allowed.sum().double())),
        (semirings.BooleanSemiring, case.each(lambda s: s.allowed.any())),
        (semirings.KBestSemiring(1), case.each(lambda s: s.scores.topk(1).values)),
        (semirings.EntropySemiring, case.each(lambda s: s.cross_entropy(s))),
        (expectation, case.each(lambda s, v: s.probs @ v.scores.where(s.allowed, 0), valued)),
        (
            ScoreRange,
            case.each(lambda s: torch.stack([s.scores.max(), (-s.scores).where(s.allowed, -math.inf).max()])),
        ),
    ]:
        assert_close(case.dist.evaluate(semiring), expected)
    assert_close(dict(case.dist.gradient(semirings.EntropySemiring)), case.gradient(case.dist.entropy))
    assert_close(dict(case.dist.gradient(semirings.LogSemiring)), dict(case.dist.marginals))
    for semiring in (semirings.RealSemiring, expectation):
        assert all(part.isfinite().all() for part in case.dist.gradient(semiring).values())


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_semirings_own_parameters_get_gradients(backend):
    dist, temperature = Eisner(torch.randn(2, 6, 6), backend=backend), torch.ones((), requires_grad=True)
    dist.evaluate(semirings.LogSemiring(temperature)).sum().backward()
    assert_close(temperature.grad, dist.entropy.sum())


def test_a_semiring_without_a_gradient_says_so():
    with pytest.raises(ValueError, match="no gradient"):
        Eisner(torch.zeros(1, 3, 3)).gradient(semirings.CountingSemiring)


def test_the_chart_is_indexed_as_in_the_rules():
    arc = torch.randn(2, 6, 6)
    dist = Eisner(arc, [4, 2])
    counts, best = dist.chart(semirings.CountingSemiring), dist.chart(semirings.MaxSemiring)
    assert list(counts) == ["done_l", "done_r", "link_l", "link_r", "open_l", "open_r"]
    assert counts["done_r"][:, 1].tolist() == [[0, 1, 1, 3, 12, 0], [0, 1, 1, 0, 0, 0]]
    assert best["link_l"][1, 1, 2] == arc[1, 2, 1]
    assert (best["link_l"][:, 0] == -math.inf).all()
    assert dist.chart(ScoreRange)["open_l"].shape == (2, 6, 6, 2)


def test_a_large_logsumexp_has_the_value_and_derivatives_of_torchs():
    values = (20 * torch.randn(8, _MANY_VALUES, dtype=torch.float64)).requires_grad_()
    allowed, direction = torch.rand(values.shape) > 0.3, torch.randn_like(values)
    allowed[0] = True

    def derivatives(logsumexp):
        total = logsumexp(values.where(allowed, -math.inf))
        (first,) = torch.autograd.grad(total.sum(), values, create_graph=True)
        return total, first, *torch.autograd.grad(first, values, direction)

    assert_close(derivatives(semirings.LogSemiring().sum), derivatives(lambda each: each.logsumexp(0)))


@pytest.mark.parametrize("backend", ["auto", "compiled", "torch"])
def test_a_users_sum_of_only_zeros_leaves_the_gradient_finite(backend):
    arc = torch.randn(3, 8, 8, dtype=torch.float64)
    arc[0, 2:4] = arc[2, :, 1] = -math.inf  # The last sentence has no tree.
    dist, hot = Eisner(arc.requires_grad_(), [7, 3, 5], backend=backend), LogSemiring(0.5)
    assert_close(dist.gradient(PlainLog).arc, dist.marginals.arc)
    each_temperature = (dist.gradient(LogSemiring(each)).arc for each in (0.5, 1, 2, 4))
    assert_close(dist.gradient(AtFourTemperatures).arc, sum(each_temperature))
    assert_close(
        dist.gradient(Euclidean).arc, dist.evaluate(hot).exp()[:, None, None] * dist.gradient(hot).arc
    )
    squared_gradients = (dist.gradient(each).arc.square().sum() for each in (PlainLog, LogSemiring))
    assert_close(*(torch.autograd.grad(each, arc) for each in squared_gradients))


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_finite_derivative_at_zero_is_kept(backend):
    class Best(Viterbi):
        def lift(self, scores, part):
            return scores

        def sum(self, values):
            return values.max(dim=0).values

    class Total(Best):
        def sum(self, values):
            return values.sum(dim=0)

    weights = torch.ones(1, 5, 5)
    weights[:, :, 2] = 0  # Every tree has one of these arcs.
    dist = Eisner(weights, backend=backend)
    assert dist.gradient(Total).arc[:, :, 2].sum() == 30
    assert dist.gradient(Best).arc.sum() <= 1


@on_both_backends
def test_the_max_plus_gradient_is_zero_without_a_derivation(backend):
    forbidden = torch.full((1, 4, 4), -math.inf, dtype=torch.double)
    assert not Eisner(forbidden, backend=backend).gradient(MaxSemiring).arc.any()
