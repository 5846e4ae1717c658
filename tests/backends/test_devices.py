"""Every backend off the CPU, on a stand-in device. `test_cuda.py` uses a real one."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from semiparse import PCFG, Eisner, semirings
from semiparse.utils import tensors
from tests.structures.test_structures import SUITES
from tests.support import stand_in_device
from tests.support.combinations import label
from tests.support.device_suite import OnDevice, suites_on
from tests.support.stand_in_device import DEVICE
from tests.support.tensors import on_device, to_scalar
from tests.support.user_semirings import TRACEABLE

pytestmark = pytest.mark.usefixtures("log")

aten = torch.ops.aten
LENGTHS = [4, 2]
STRUCTURES = ["HeadedSpan", "NonProjective", "LinearChain"]


def inputs(family, lengths, dtype=torch.float32):
    """Scores that need a gradient, and a tree of each sentence."""
    scores = tree_map(lambda x: x.to(dtype), family.random_scores(len(lengths), max(lengths) + 1))
    gold = family.dist(scores, lengths, backend="torch").sample()
    return tree_map(torch.Tensor.requires_grad_, scores), gold


@pytest.fixture
def log(monkeypatch):
    """What the stand-in device is asked to do. PyTorch has no generator for it, so it gets the CPU's."""
    monkeypatch.setattr(torch, "Generator", stand_in_device.HostGenerator)
    stand_in_device.log.clear()
    return stand_in_device.log


class OnTheStandIn(OnDevice):
    device, backends = DEVICE, ("auto", "torch")

    # PyTorch's transforms do not know the stand-in.
    test_torch_compile_needs_one_graph_for_all_lengths = test_vjp_of_semiring_queries_agrees_with_autograd = (
        None
    )
    test_vmap_of_grad_agrees_with_a_loop = test_jvp_agrees_with_autograd = None
    test_the_hessian_of_log_z_is_the_covariance_of_the_parts = None
    test_gradients = None  # It is slow, and those below are held to the CPU's.


globals().update(suites_on(OnTheStandIn, STRUCTURES, lengths=(3, 1, 2), long_lengths=(9, 4)))


def in_settings(*settings):
    """Each is the name of a suite and a backend."""
    cases = [(SUITES[name].family, backend) for name, backend in settings]
    return pytest.mark.parametrize(("family", "backend"), cases, ids=label)


def answers_and_gradients(family, scores, lengths, gold, backend):
    shared = scores | {name: scores[name][0] for name in family.shareable}
    p, q = (family.dist(x, lengths, backend=backend) for x in (shared, tree_map(torch.neg, shared)))
    found = [p.max, p.argmax, p.kmax(2), p.log_partition, p.marginals, p.entropy, p.kl(q), p.mbr]
    found += [
        p.score(gold),
        p.log_prob(gold),
        p.margin_loss(gold),
        p.expected_cost(gold),
        p.loss_augmented(gold).max,
    ]
    return found, torch.autograd.grad(to_scalar(found), list(scores.values()))


def check_against_the_cpu(family, backend, dtype=torch.float32, tolerance=1e-4):
    scores, gold = inputs(family, LENGTHS, dtype=dtype)
    found = answers_and_gradients(family, on_device(DEVICE, scores), LENGTHS, gold, backend)
    assert {each.device for each in tree_leaves(found)} == {DEVICE}
    expected = answers_and_gradients(family, scores, LENGTHS, gold, backend)
    assert_close(found, expected, check_device=False, rtol=tolerance, atol=tolerance)


@in_settings(
    ("Eisner2O", "torch"),
    ("NonProjective", "compiled"),
    ("NonProjective", "torch"),
    ("LinearChain", "auto"),
    ("CTC", "torch"),
    ("Alignment", "auto"),
)
def test_a_device_without_float64_answers_every_query(family, backend, monkeypatch):
    monkeypatch.setattr(tensors, "WITHOUT_FLOAT64", {DEVICE.type})
    check_against_the_cpu(family, backend)
    scores, _ = inputs(family, [20])
    there, here = (family.dist(x, backend=backend) for x in (on_device(DEVICE, scores), scores))
    assert_close((there.count, there.log_count), (here.count, here.log_count))
    if family.has_rules:
        counting = semirings.CountingSemiring
        assert_close(*((dist.evaluate(counting), dist.chart(counting)) for dist in (there, here)))


@in_settings(
    ("Eisner2O", "torch"),
    ("NonProjective", "torch"),
    ("PCFG", "torch"),
    ("LinearChain", "auto"),
    ("Transducer", "torch"),
)
def test_every_operation_can_be_made_deterministic_and_none_is_narrowed_by_autocast(family, backend, log):
    torch.use_deterministic_algorithms(True)
    try:
        check_against_the_cpu(family, backend)
    finally:
        torch.use_deterministic_algorithms(False)
    assert not {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.addmv} & set(log.launches)


@pytest.mark.parametrize(
    ("name", "backend", "dtype"),
    [
        ("Eisner", "torch", torch.bfloat16),
        ("NonProjective", "torch", torch.float16),
        ("NonProjective", "auto", torch.bfloat16),
        ("LinearChain", "compiled", torch.float16),
    ],
    ids=str,
)
def test_narrow_scores_are_parsed_in_float32_under_autocast(name, backend, dtype):
    family = SUITES[name].family
    with torch.autocast("cpu", torch.bfloat16):  # It reaches what the stand-in runs.
        check_against_the_cpu(family, backend, dtype, tolerance=2e-2)
        scores = tree_map(torch.detach, inputs(family, LENGTHS, dtype=dtype)[0])
        narrow = family.dist(on_device(DEVICE, scores), LENGTHS, backend=backend)
        found = narrow.log_partition, narrow.marginals
    wide = family.dist(tree_map(lambda x: x.float(), scores), LENGTHS, backend=backend)
    assert_close(found, (wide.log_partition, wide.marginals), check_device=False)


@in_settings(("HeadSplitEisner2O", "auto"), ("NonProjective", "torch"), ("PCFG", "torch"))
@pytest.mark.parametrize("elsewhere", ["scores", "lengths and gold"])
def test_lengths_gold_and_costs_may_be_on_another_device(family, backend, elsewhere):
    (scores, gold), lengths = inputs(family, LENGTHS), torch.tensor(LENGTHS)
    cost = tree_map(lambda x: x.detach().abs(), scores)
    charge = "spurious" if family.structure is PCFG else "both"  # A grammar's rules repeat.

    def losses(scores, lengths, gold, cost):
        dist = family.dist(scores, lengths, backend=backend)
        return (
            dist.log_prob(gold),
            dist.margin_loss(gold, cost, charge),
            dist.expected_cost(gold, cost),
            dist.lengths,
        )

    others = lengths, gold, cost
    found = (
        losses(on_device(DEVICE, scores), *others)
        if elsewhere == "scores"
        else losses(scores, *on_device(DEVICE, others))
    )
    assert {each.is_cpu for each in found} == {elsewhere != "scores"}
    assert_close(found, losses(scores, *others), check_device=False)


def test_a_divergence_between_two_devices_is_refused():
    arc = torch.zeros(1, 3, 3)
    with pytest.raises(ValueError, match="same device"):
        Eisner(arc).kl(Eisner(arc.to(DEVICE)))


@pytest.mark.parametrize("semiring", [*TRACEABLE, semirings.LogSemiring, semirings.CountingSemiring])
def test_any_semiring_runs_in_the_hosts_kernels(semiring, log):
    arc = torch.randn(2, 30, 30)
    expected, there = Eisner(arc).evaluate(semiring), semiring()
    if hasattr(semiring, "temperatures"):
        there.temperatures = semiring.temperatures.to(DEVICE)
    Eisner(arc.to(DEVICE)).evaluate(there)  # It is tried first.
    log.clear()
    found = Eisner(arc.to(DEVICE)).evaluate(there)
    assert len(log.launches) < 80
    assert found.device == DEVICE
    assert_close(found.cpu(), expected)


def hessian_vector_product(dist, scores, gold):
    marginals = list(dist.marginals.values())
    return torch.autograd.grad(marginals, list(scores.values()), [part.detach() for part in marginals])


QUERIES = {
    "argmax": lambda dist, scores, gold: dist.argmax,
    "marginals": lambda dist, scores, gold: dist.marginals,
    "hessian_vector_product": hessian_vector_product,
    "margin_loss": lambda dist, scores, gold: dist.margin_loss(gold),
}


@pytest.mark.parametrize("backend", ["auto", "compiled"])
@pytest.mark.parametrize("query", QUERIES)
def test_the_hosts_kernels_answer_with_few_operations_on_the_device(query, backend, log):
    family = SUITES["HeadSplitEisner2O"].family
    scores, gold = inputs(family, [40] * 2)
    there = on_device(DEVICE, scores)
    dist = family.dist(there, backend=backend)
    log.clear()
    found = QUERIES[query](dist, there, gold)
    assert len(log.launches) < 50
    assert_close(found, QUERIES[query](family.dist(scores), scores, gold), check_device=False)
