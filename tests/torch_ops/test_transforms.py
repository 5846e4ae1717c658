"""`torch.compile`, `torch.export` and `torch.func`, in what does not depend on the structure."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import func, nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor_config
from torch.autograd import forward_ad, functional
from torch.distributions import kl_divergence
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from semiparse import UNKNOWN, Eisner, Eisner2O, HeadedSpan, LinearChain, NonProjective, Scores
from semiparse.semirings import CountingSemiring, ExpectationSemiring, KBestSemiring, LogSemiring
from tests.support.brute_force import random_scores
from tests.support.combinations import pairwise
from tests.support.parameters import BACKENDS, on_both_backends
from tests.support.processes import run_in_new_process
from tests.support.tensors import stacked, to_scalar, with_gradient
from tests.support.user_semirings import PlainLog

GOLD = torch.tensor([[-1, 0, 1, 2, 3], [-1, 2, 0, -1, -1]])
LENGTHS = torch.tensor([4, 2])


@pytest.fixture(autouse=True)
def _reset_the_compiler():
    torch.compiler.reset()


@pytest.fixture
def arc():
    return torch.randn(2, 5, 5, dtype=torch.float64)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_compiles(function, scores, *others, **options):
    results = []
    for each in (compiled(function, **options), function):
        torch.manual_seed(0)
        results.append(with_gradient(each, Scores(scores), *others))
    assert_close(*results)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.semiparse.query.default:
            self.arguments.append(args)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "ask",
    [
        lambda dist: dist.argmax,
        lambda dist: dist.marginals,
        lambda dist: dist.scores,
        lambda dist: dist.margin_loss(GOLD),
        lambda dist: dist.rsample(2, "perturb-and-map"),
    ],
)
def test_opcheck_passes_on_a_query_and_on_its_backward_pass(ask):
    scores = {name: part.requires_grad_() for name, part in random_scores(Eisner2O, 2, 5).items()}
    with Calls() as calls:
        answer = to_scalar(ask(Eisner2O(scores, LENGTHS)))
        if torch.is_tensor(answer):
            answer.backward()
    assert calls.arguments
    for call, inputs, sizes in calls.arguments:
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        assert set(torch.library.opcheck(torch.ops.semiparse.query, (call, inputs, sizes)).values()) == {
            "SUCCESS"
        }


class Attention(nn.Linear):
    def forward(self, words, lengths, gold):
        dist = Eisner(super().forward(words) @ words.mT, lengths)
        return dist.marginals.arc.square() @ words, dist.log_prob(gold), dist.margin_loss(gold), dist.argmax


# Probing the C++ compiler for vector instructions, and precompiling headers, is slow on a first run.
@inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1})
@pytest.mark.parametrize(("compiler", "dynamic", "graphs"), [("inductor", True, 1), ("aot_eager", None, 2)])
def test_a_model_compiles_and_needs_no_graph_for_each_length(compiler, dynamic, graphs):
    model, counter = Attention(3, 3).double(), CompileCounterWithBackend(compiler)
    fast = compiled(model, counter, dynamic=dynamic)
    for n in (4, 6, 9, 5):
        lengths = torch.tensor([n, n - 2])
        gold = Eisner(torch.randn(2, n + 1, n + 1), lengths).argmax
        inputs = torch.randn(2, n + 1, 3).double(), lengths, gold
        own, eager = fast(*inputs), model(*inputs)
        assert_close(own, eager)
        assert_close(*(torch.autograd.grad(to_scalar(each), model.weight) for each in (own, eager)))
    assert counter.frame_count == graphs


@pytest.mark.parametrize("kind", [list, np.array, lambda lengths: None])
@on_both_backends
def test_lengths_of_any_kind_need_no_new_graph(kind, backend):
    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(
        lambda arc, lengths: Eisner(arc, lengths, backend=backend).marginals, counter, dynamic=True
    )
    for lengths in ([5, 3], [7, 4], [3, 2]):
        arc = torch.randn(2, lengths[0] + 1, lengths[0] + 1)
        assert_close(fast(arc, kind(lengths)), Eisner(arc, kind(lengths)).marginals)
    assert counter.frame_count == 1


def test_samples_semirings_and_distributions_compile(arc):
    def answers(scores):
        dist = Eisner(scores.to(torch.float32), LENGTHS)
        own, other = dist.as_distribution(), Eisner(scores.detach().arc * 2, LENGTHS).as_distribution()
        return [
            *(dist.sample((3,)), dist.rsample(2), dist.rsample((), "relaxed", 0.5), dist.mbr, dist.lengths),
            *(own.log_prob(own.sample((2,))), own.entropy(), kl_divergence(own, other)),
            *(dist.evaluate(LogSemiring(0.5)), dist.evaluate(KBestSemiring(2)), dist.chart(PlainLog)),
            *(dist.evaluate(ExpectationSemiring(scores)), dist.evaluate(CountingSemiring)),
            {name: dist.marginals[name] for name in Eisner.part_names},
        ]

    assert_compiles(answers, {"arc": arc})


def test_a_structure_may_enter_and_leave_a_graph():
    def narrowed(dist, known):
        return dist.condition(known), dist.log_partition

    counter = CompileCounterWithBackend("aot_eager")
    fast = compiled(narrowed, counter, dynamic=True)
    for n in (5, 8):
        span, known = torch.randn(2, n, n, n), torch.full((2, n), UNKNOWN).index_fill(1, torch.tensor(1), 0)
        dist = HeadedSpan(span, [n - 1, 2])
        dist = dist.loss_augmented(dist.argmax, span.abs(), "both").condition(known.clamp(max=UNKNOWN))
        (own, log_partition), (eager, _) = fast(dist, known), narrowed(dist, known)
        assert_close(
            [log_partition, own.max, own.marginals], [dist.log_partition, eager.max, eager.marginals]
        )
    assert counter.frame_count == 1


def test_a_subclass_with_attributes_survives_a_graph_break(arc):
    class Tempered(Eisner):
        def __init__(self, arc, temperature):
            super().__init__(arc / temperature, LENGTHS)
            self.temperature = temperature

        @property
        def free_energy(self):
            return self.temperature * self.log_partition

    def answer(arc):
        dist = Tempered(arc, 2.0).loss_augmented(GOLD)
        dist.multiroot = True
        torch._dynamo.graph_break()
        return (
            dist.free_energy,
            dist.entries(GOLD)["arc"].sum(0),
            dist.sample((), torch.Generator().manual_seed(0)),
        )

    assert_close(torch.compile(answer, backend="aot_eager")(arc), answer(arc))


def test_per_sample_gradients_compile_with_a_shared_part():
    emission, transition, tags = torch.randn(3, 4, 2), torch.randn(2, 2), torch.randint(2, (3, 4))

    def loss(transition, emission, tags):
        return -LinearChain({"emission": emission[None], "transition": transition}).log_prob(tags[None])[0]

    each = func.vmap(func.grad(loss), (None, 0, 0))
    expected = [
        torch.autograd.grad(loss(transition.requires_grad_(), *row), transition)[0]
        for row in zip(emission, tags, strict=True)
    ]
    assert_close(compiled(each)(transition.detach(), emission, tags), torch.stack(expected))


def test_an_exported_program_runs_in_another_process_at_another_length(tmp_path, arc):
    class Layer(nn.Module):
        def forward(self, arc, lengths):
            return Eisner(arc, lengths).marginals.arc

    size = torch.export.Dim("size", min=2)
    program = torch.export.export(Layer(), (arc, LENGTHS), dynamic_shapes=({1: size, 2: size}, None))
    torch.export.save(program, tmp_path / "layer.pt2")
    script = """
import torch
from semiparse import Eisner
arc, lengths = torch.randn(2, 8, 8).double().requires_grad_(), torch.tensor([7, 5])
both = torch.export.load(path).module()(arc, lengths), Eisner(arc, lengths).marginals.arc
torch.testing.assert_close(*([x, *torch.autograd.grad(x.square().sum(), arc)] for x in both))
"""
    # As text, since importing this module there would register the operator whatever `semiparse` does.
    run_in_new_process(exec, script, {"path": tmp_path / "layer.pt2"})


def test_a_make_fx_graph_parses_new_scores(arc):
    graph = make_fx(lambda arc: Eisner(arc).log_partition)(arc)
    arcs = torch.randn(3, *arc.shape).double()
    assert_close(func.vmap(graph)(arcs), torch.stack([Eisner(each).log_partition for each in arcs]))


MODES = [func.jacfwd, func.jacrev]


@pairwise({"structure": [Eisner, NonProjective], "backend": BACKENDS, "outer": MODES, "inner": MODES})
def test_forward_and_reverse_mode_nest_in_any_order(structure, backend, outer, inner, arc):
    def entropy(arc):
        return structure(arc, LENGTHS, backend=backend).entropy.sum()

    assert_close(outer(inner(entropy))(arc), functional.hessian(entropy, arc))


def test_dual_tensors_keep_their_tangents(arc):
    direction = torch.randn_like(arc)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(Eisner(forward_ad.make_dual(arc, direction)).log_partition).tangent
    assert_close(tangent, (Eisner(arc).marginals.arc * direction).sum((1, 2)))


def test_a_structure_made_outside_vmap_takes_batched_arguments(arc):
    dist = Eisner(arc, LENGTHS)
    trees, costs, temperatures = dist.sample((2, 3)), torch.rand(2, 5, 5), torch.tensor([0.5, 2.0])
    for ask, inputs in [
        (dist.log_prob, trees),
        (func.vmap(dist.margin_loss), trees),
        (lambda cost: dist.margin_loss(GOLD, cost), costs),
        (lambda cost: dist.margin_loss(GOLD.tolist(), cost), costs),
        (lambda cost: dist.expected_cost(GOLD.numpy(), cost), temperatures),
        (lambda temperature: dist.evaluate(PlainLog(temperature)), temperatures),
        (lambda temperature: dist.evaluate(LogSemiring(temperature)), temperatures),
    ]:
        assert_close(func.vmap(ask)(inputs), stacked([ask(each) for each in inputs]))


@on_both_backends
def test_sampling_follows_vmaps_randomness_setting(backend):
    def draw(arc):
        return Eisner(arc, backend=backend).sample()

    arcs = torch.zeros(2, 3, 12, 12)
    assert torch.equal(*func.vmap(draw, randomness="same")(arcs))
    assert not torch.equal(*func.vmap(draw, randomness="different")(arcs))
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(draw)(arcs)


def test_a_temperature_has_a_gradient(arc):
    def sharpness(temperature):
        dist = Eisner(arc.masked_fill(arc < -1, -torch.inf), LENGTHS)
        return dist.rsample(2, "relaxed", temperature, torch.Generator().manual_seed(0)).arc.square().sum()

    temperature = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(sharpness, temperature)
    assert_close(func.grad(sharpness)(temperature), *torch.autograd.grad(sharpness(temperature), temperature))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_checkpoints_and_narrow_scores_compile(arc, dtype):
    def attend(arc):
        with torch.autocast("cpu"):
            return Eisner(arc.mT, LENGTHS).rsample(2, "relaxed").arc

    assert_compiles(
        lambda scores: checkpoint(attend, scores.arc, use_reentrant=False), {"arc": arc.to(dtype)}
    )


@pytest.mark.parametrize("transform", [compiled, func.grad])
@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda arc: Eisner(arc, LENGTHS + 1).max, "sentence 0 has length 5"),
        (
            lambda arc: Eisner(arc, LENGTHS).margin_loss(GOLD.clamp(min=1)),
            "sentence 0 is not one that Eisner",
        ),
        (lambda arc: Eisner(arc, LENGTHS).score(GOLD[0]), r"must end in \(B, N\)"),
        (lambda arc: Eisner(arc[:, 1:]).max, "part 'arc' has shape"),
    ],
)
def test_bad_input_gets_the_eager_message(arc, transform, ask, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        transform(lambda arc: ask(arc).sum())(arc)


def test_a_semiring_that_holds_a_module_is_refused(arc):
    with pytest.raises(TypeError, match="cannot take a Linear"):
        func.grad(lambda arc: Eisner(arc).evaluate(PlainLog(nn.Linear(1, 1))).sum())(arc)


def test_eager_queries_do_not_import_the_compiler():
    script = """
import sys, torch, semiparse
semiparse.Eisner(torch.zeros(1, 3, 3, requires_grad=True)).rsample().arc.sum().backward()
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jit_trace_is_refused_as_it_would_freeze_the_results(arc):
    with pytest.raises(RuntimeError, match=r"does not work under torch\.jit\.trace"):
        torch.jit.trace(lambda arc: Eisner(arc).log_partition, arc)
