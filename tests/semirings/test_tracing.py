"""Any semiring gets a kernel that agrees with PyTorch, or is told why not."""

import math

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, EisnerSatta, HeadSplitEisner, semirings
from semiparse.backends.compiled import CompiledSolver
from semiparse.ir import Builder
from semiparse.semirings.tracing.replay import dtype_in_kernels, replay
from semiparse.semirings.tracing.tape import record
from tests.ir.running import interpreted
from tests.support.brute_force import random_scores
from tests.support.schedules import always_launch
from tests.support.user_semirings import TRACEABLE, LogByHand, MinPlus, Moments, PlainLog, Viterbi

LENGTHS = [10, 3, 1, 7]
BUILT_IN = [
    semirings.MaxSemiring(),
    semirings.LossAugmentedMaxSemiring({"arc": torch.eye(11).roll(1, 1).expand(4, -1, -1)}, 0.5),
    semirings.LogSemiring(0.7),
    semirings.RealSemiring(),
    semirings.CountingSemiring(),
    semirings.BooleanSemiring(),
    semirings.KBestSemiring(4),
    semirings.ExpectationSemiring({"arc": torch.arange(11.0).expand(4, 11, 11)}),
    semirings.EntropySemiring(),
]


def both(structure=Eisner, dtype=torch.float32):
    scores = random_scores(structure, len(LENGTHS), 11, dtype)
    scores["arc"][:, 2, 3] = -math.inf
    scores["arc"][1, 4:] = math.nan  # In padding.
    return [structure(scores, LENGTHS, backend=backend) for backend in ("compiled", "torch")]


SEMIRINGS = {type(each).__name__: each for each in BUILT_IN + [each() for each in TRACEABLE]}


@pytest.mark.parametrize("name", SEMIRINGS)
def test_a_kernel_agrees_with_pytorch_in_float32(name):
    assert_close(*(dist.evaluate(SEMIRINGS[name]) for dist in both()), rtol=1e-4, atol=1e-4)


# Floats, booleans and integers, with components on no axis, on one and on two.
@pytest.mark.parametrize(
    "name", ["LogSemiring", "BooleanSemiring", "Modular", "ExpectationSemiring", "AtFourTemperatures"]
)
def test_a_kernels_chart_agrees_with_pytorch_in_float64(name):
    assert_close(*(dist.chart(SEMIRINGS[name]) for dist in both(EisnerSatta, torch.float64)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_tracing_works_without_autograd_and_draws_no_random_number(mode):
    dist, state = Eisner(torch.zeros(1, 5, 5), backend="compiled"), torch.get_rng_state()
    with mode():
        assert dist.evaluate(PlainLog(3.0)).item() == pytest.approx(3 * math.log(30))
    assert torch.equal(state, torch.get_rng_state())


def test_a_changed_semiring_never_finds_a_stale_kernel(monkeypatch):
    (kernel, pytorch), semiring = both(), PlainLog()
    for temperature in (1.0, 2.0, torch.tensor(3.0)):
        semiring.temperature = temperature
        assert_close(kernel.evaluate(semiring), pytorch.evaluate(semirings.LogSemiring(temperature)))
    semiring.temperature.fill_(4)
    assert_close(kernel.evaluate(semiring), pytorch.evaluate(semirings.LogSemiring(4)))
    monkeypatch.setattr(PlainLog, "sum", lambda self, values: values.amax(0))
    assert_close(kernel.evaluate(semiring), pytorch.max)


@pytest.mark.parametrize("backend", ["auto", "compiled"])
def test_the_gradient_uses_the_semirings_settings_at_the_forward_pass(backend):
    arc, settings = torch.randn(2, 6, 6, requires_grad=True), {"temperature": 1.0}
    semiring = with_sum(lambda v: PlainLog(**settings).sum(v) if v.requires_grad else v.amax(0))
    value = Eisner(arc, backend=backend).evaluate(semiring)
    settings["temperature"] = 5.0
    assert_close(value, Eisner(arc).log_partition)
    assert_close(torch.autograd.grad(value.sum(), arc)[0], Eisner(arc).marginals.arc)


def test_lower_sees_the_state_that_lift_stored_for_the_real_scores():
    class Shifted(semirings.RealSemiring):
        def lift(self, scores, part):
            self.shift = scores.max()
            return (scores - self.shift).exp()

        def lower(self, values):
            return values.log() + 4 * self.shift

    dist = Eisner(torch.randn(2, 5, 5), backend="compiled")
    assert_close(dist.evaluate(Shifted), dist.log_partition)


def test_a_semiring_may_define_its_members_on_the_instance():
    class Wrapper(semirings.Semiring):
        def __init__(self, inner):
            self.inner, self.lift = inner, lambda scores, part: 2 * scores

        def __getattr__(self, name):
            return getattr(self.inner, name)

        times, sum = PlainLog.times, PlainLog.sum

    arc = torch.randn(2, 5, 5)
    assert_close(Eisner(arc, backend="compiled").evaluate(Wrapper(PlainLog())), Eisner(2 * arc).log_partition)


@pytest.mark.parametrize("backend", ["auto", "compiled"])
def test_a_parameter_of_lift_gets_its_gradient(backend):
    arc, values = torch.randn(2, 5, 5), torch.ones(2, 5, 5, requires_grad=True)
    semiring = semirings.ExpectationSemiring({"arc": values})
    Eisner(arc, backend=backend).evaluate(semiring).sum().backward()
    assert_close(values.grad, Eisner(arc).marginals.arc)


def test_compiled_refuses_a_semiring_without_a_kernel_for_its_gradient_too():
    with pytest.raises(ValueError, match="not its sum of two"):
        Eisner(torch.randn(1, 5, 5), backend="compiled").gradient(with_sum(lambda v: v.mean(0), Viterbi))


def test_a_chart_has_a_gradient():
    arc = torch.randn(2, 6, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda arc: Eisner(arc, [5, 3], backend="compiled").chart(semirings.RealSemiring)["done_r"],
        arc,
        fast_mode=True,
    )


def with_sum(function, parent=PlainLog):
    return type("Odd", (parent,), {"sum": lambda self, values: function(values)})()


TEMPERATURE = torch.ones((), requires_grad=True)


@pytest.mark.parametrize(
    ("semiring", "reason"),
    [
        (with_sum(lambda v: v.mean(0), Viterbi), "not its sum of two"),
        (with_sum(lambda v: v.topk(min(3, len(v)), dim=0).values.logsumexp(0)), "not its sum of two"),
        (with_sum(lambda v: (v.softmax(0) * v).nan_to_num().sum(0), Viterbi), "not its sum of two"),
        (with_sum(lambda v: torch.from_numpy(v.numpy().max(0))), "not its sum of two"),
        (with_sum(lambda v: v.sum(0) + 1e-12, Viterbi), "sum of zeros is not zero"),
        (with_sum(lambda v: v.sum(0).clamp(min=1e-12), Viterbi), "sum of zeros is not zero"),
        (with_sum(lambda v: v.amax(0) + 0 * torch.rand(())), "random numbers"),
        (with_sum(lambda v: v[0] if v.sum() > 1e9 else v.amax(0)), "branches on one"),
        (with_sum(lambda v: v.cummax(0).values[-1]), "no formula for cummax"),
        (with_sum(lambda v: v.half().amax(0).float()), "computes in torch.float16"),
        (with_sum(lambda v: v.amax(0) + torch.zeros(4)), r"it makes torch.float32 \(1, 4\)"),
        (with_sum(lambda v: v.amax(0) + TEMPERATURE), "needs a gradient"),
    ],
)
def test_a_semiring_without_a_kernel_runs_in_pytorch_or_says_why(semiring, reason):
    kernel, pytorch = both()
    auto = Eisner(pytorch.scores, LENGTHS)
    for query in ("evaluate", "chart"):
        with pytest.raises(ValueError, match=f"no compiled kernel for Odd, because .*{reason}"):
            getattr(kernel, query)(semiring)
        assert_close(getattr(auto, query)(semiring), getattr(pytorch, query)(semiring))


def test_values_with_very_many_components_run_in_pytorch():
    kernel, pytorch = both()
    with pytest.raises(ValueError, match="more than 1000 operations"):
        kernel.chart(semirings.KBestSemiring(40))
    assert_close(kernel.evaluate(semirings.KBestSemiring(40)), pytorch.kmax(40).T)


def launched_algebras(monkeypatch):
    always_launch(monkeypatch)
    algebras, launch = [], CompiledSolver.launch
    monkeypatch.setattr(
        CompiledSolver, "launch", lambda *given: algebras.append(given[1].algebra) or launch(*given)
    )
    return algebras


@pytest.mark.parametrize(
    "name",
    [
        x
        for x in SEMIRINGS
        if not x.startswith(("Mod", "Bool", "Count", "Max", "Loss", "KBest", "LogS", "Plain"))
    ],
)
def test_a_kernel_gives_the_gradient(name, monkeypatch):
    launched, dists = launched_algebras(monkeypatch), both(dtype=torch.float64)
    if name == "MinPlus":  # To it, -inf is the best score, and all trees with that arc would tie.
        dists = [Eisner(-dist.scores.arc, LENGTHS, backend=dist.backend) for dist in dists]
    assert_close(*(dist.gradient(SEMIRINGS[name]) for dist in dists))
    assert {algebra.has_vjps for algebra in launched} == {True}


@pytest.mark.parametrize("semiring", [LogByHand(), Moments()], ids=["one component", "two"])
def test_a_kernels_gradient_has_weights_and_a_gradient_of_its_own(semiring):
    def value(arc):
        return Eisner(arc, [3, 2], backend="compiled").evaluate(semiring)

    arc = torch.randn(2, 4, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(value, arc, fast_mode=True, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(value, arc, fast_mode=True)


def test_a_second_derivative_is_refused_if_the_semiring_has_changed():
    arc, semiring = torch.randn(1, 4, 4, dtype=torch.float64, requires_grad=True), LogByHand()
    value = Eisner(arc).evaluate(semiring)
    semiring.temperature = 2.0
    with pytest.raises(RuntimeError, match="LogByHand has changed since the forward pass"):
        torch.autograd.grad(value, arc, create_graph=True)


class SoftBackward(torch.autograd.Function):
    """Its gradient does not follow from that for two values at a time."""

    @staticmethod
    def forward(ctx, values, reduce):
        ctx.save_for_backward(values)
        return reduce(values, 0)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (2 * ctx.saved_tensors[0].clamp(min=-1e3)).softmax(0), None


def with_a_hook(values):
    total = values.logsumexp(0)
    if total.requires_grad:
        total.register_hook(lambda gradient: gradient.clamp(max=0.5))
    return total


def straight_through(values):
    soft = (2 * values.clamp(min=-1e3)).logsumexp(0)
    return values.amax(0).detach() + (soft - soft.detach())


@pytest.mark.parametrize(
    "function",
    [
        lambda v: SoftBackward.apply(v, torch.amax),
        lambda v: SoftBackward.apply(v, torch.logsumexp),
        with_a_hook,
        straight_through,
    ],
)
def test_a_custom_backward_pass_is_respected(function):
    assert_close(*(dist.gradient(with_sum(function)) for dist in both()))


@pytest.mark.parametrize(
    ("function", "zero", "temperature"),
    [
        (lambda v: v.logsumexp(0), -math.inf, 1),
        (lambda v: 0.5 * (2 * v).logsumexp(0), -math.inf, 0.5),
        (lambda v: -(-v).logsumexp(0), math.inf, -1),
    ],
)
def test_a_log_semiring_gets_the_built_in_kernel(function, zero, temperature, monkeypatch):
    launched, semiring, arc = launched_algebras(monkeypatch), with_sum(function), torch.randn(2, 6, 6)
    semiring.zero, expected = zero, Eisner(arc / temperature, backend="torch")
    assert_close(Eisner(arc).evaluate(semiring), temperature * expected.log_partition)
    assert_close(Eisner(arc).gradient(semiring), expected.marginals)
    assert {type(algebra).__name__ for algebra in launched} == {"ExtendedFloat"}


def test_a_log_semiring_beyond_the_range_of_that_kernel_gets_its_own():
    arc = torch.full((1, 4, 4), 2.0**70, dtype=torch.float64)
    assert Eisner(arc, backend="compiled").evaluate(PlainLog()).item() == 3 * 2.0**70


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_an_expectation_of_vectors(backend):
    arc, features = (
        torch.randn(2, 5, 5, dtype=torch.float64, requires_grad=True),
        torch.randn(2, 5, 5, 3).double(),
    )
    features[1, 4], dist = math.nan, Eisner(arc, [4, 3], backend=backend)
    found = dist.evaluate(semirings.ExpectationSemiring({"arc": features}))
    scalars = [semirings.ExpectationSemiring({"arc": each}) for each in features.unbind(3)]
    expected = torch.stack([dist.evaluate(each) for each in scalars], dim=1)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), arc) for each in (found, expected)))
    with torch.no_grad():
        chart = dist.chart(semirings.ExpectationSemiring({"arc": features}))["link_r"]
        assert_close(chart, torch.stack([dist.chart(each)["link_r"] for each in scalars], dim=3))
    assert dist.evaluate(semirings.ExpectationSemiring({"arc": features[:1, :1, :, :1]})).shape == (2, 1)


def test_values_of_different_sizes_are_refused():
    scores = dict.fromkeys(["arc", "left", "right"], torch.zeros(1, 3, 3))
    semiring = semirings.ExpectationSemiring({"arc": torch.zeros(1, 3, 3, 2), "left": torch.zeros(3, 3)})
    with pytest.raises(ValueError, match="all be vectors of one size"):
        HeadSplitEisner(scores).evaluate(semiring)


def test_auto_compiles_a_small_algebra_and_not_a_large_one(monkeypatch):
    dist, launched = Eisner(torch.randn(1, 5, 5)), launched_algebras(monkeypatch)
    for k in (4, 8):
        dist.chart(semirings.KBestSemiring(k))
    assert [len(algebra.zero) for algebra in launched] == [4]


def test_auto_stops_compiling_a_semiring_that_keeps_changing(monkeypatch):
    class Annealed(LogByHand):
        pass

    dist, launched = Eisner(torch.zeros(1, 5, 5)), launched_algebras(monkeypatch)
    for temperature in range(1, 12):
        assert dist.evaluate(Annealed(temperature)).item() == pytest.approx(temperature * math.log(30))
    assert len(launched) == 8


def test_an_empty_batch():
    dist = Eisner(torch.zeros(0, 4, 4))
    assert dist.evaluate(MinPlus).shape == (0,)
    assert dist.chart(semirings.KBestSemiring(2))["link_l"].shape == (0, 4, 4, 2)


def log_softmax(x, y):
    return torch.cat([x, y]).clamp(-9, 9).log_softmax(0).flip(0).roll(1)


SPECIAL = torch.tensor(
    [0.0, 1.0, -1.0, 0.3, -2.5, 7.0, 1e-9, math.inf, -math.inf, math.nan], dtype=torch.float64
)
FORMULAS = [
    *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.logaddexp, torch.xlogy),
    *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    *(torch.logical_and, torch.logical_or, torch.logical_xor),
    lambda x, y: torch.stack([x.neg(), x.abs(), x.floor(), x.ceil(), x.sqrt(), x.reciprocal(), x.relu()]),
    lambda x, y: torch.stack([x.exp(), x.exp2(), x.log(), x.log2(), x.log1p(), x.sigmoid(), 2 - x]),
    lambda x, y: torch.stack(
        [x**2, x**-3, x**0, x.abs() ** 1.5, 2**x, x.nan_to_num(), x.nan_to_num(1, 2, 3)]
    ),
    lambda x, y: torch.stack(
        [x.isnan(), x.isinf(), x.isposinf(), x.isneginf(), x.isfinite(), ~(x > 0) ^ (y > 0)]
    ),
    lambda x, y: torch.stack([x.clamp(-1, 2), x.clamp(max=0), x.masked_fill(y > 0, 3), x.add(y, alpha=2)]),
    lambda x, y: torch.cat([x.nan_to_num(0, 9, -9).long() % 4, (x > 0) + (y > 0), x.logical_not()]),
    lambda x, y: torch.cat([each(torch.stack([x, y]), 0) for each in (torch.prod, torch.amin, torch.all)]),
    lambda x, y: torch.cat([x, y, x]).sort(stable=True).indices,
    lambda x, y: torch.cat([x, y, x * 0]).topk(2, largest=False).values,
    lambda x, y: torch.stack(torch.cat([x, y]).min(0)),
    log_softmax,
    lambda x, y: torch.nn.functional.pad(torch.cat([x, y])[[1, 1, 0]], (1, 0), value=5.0),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_formula_is_pytorchs_even_on_special_values(formula):
    pairs = torch.cartesian_prod(SPECIAL, SPECIAL)
    expected = torch.stack([formula(*pair[:, None]).flatten() for pair in pairs])
    b, dtype = Builder("formula"), dtype_in_kernels(expected.dtype)
    given, results = b.array("given", pairs.numpy().dtype, 2), b.array("results", dtype, 2)
    tape = record(formula, list(pairs[0, :, None].clone()), wants_gradients=False)
    for column, value in enumerate(replay(tape, [given[b.task, 0]], [given[b.task, 1]])):
        results[b.task, column] = value
    found = expected.numpy().astype(dtype) + 1
    interpreted(b.kernel, len(pairs), given=pairs.numpy(), results=found)
    atol = 1e-16 if formula is log_softmax else 0  # PyTorch rounds 1 + x before it takes the log.
    assert_close(torch.from_numpy(found).to(expected.dtype), expected, equal_nan=True, rtol=1e-12, atol=atol)
