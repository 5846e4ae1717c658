"""`"auto"` and `"torch"` off the CPU, shown on the stand-in device."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from semiparse import PCFG, Eisner, semirings
from semiparse.utils import tensors
from tests.devices.inherited import SUITES, TwoCases, again
from tests.devices.queries import QUERIES, inputs, on_device
from tests.devices.stand_in import DEVICE
from tests.library.conventions import total
from tests.library.users_semirings import TRACEABLE

pytestmark = pytest.mark.usefixtures("log")

aten = torch.ops.aten
LENGTHS = [4, 2]


class OnTheStandIn(TwoCases):
    device, backends = DEVICE, ("auto", "torch")

    # PyTorch's transforms do not know the stand-in.
    test_a_compiled_graph_serves_every_length = test_any_semiring_can_be_transformed = None
    test_vmap_of_grad_is_a_loop_of_autograd = test_jvp_is_autograds = None
    test_the_hessian_of_log_z_is_the_covariance_of_the_parts = None
    test_gradients = None  # It is slow, and those below are held to the CPU's.


globals().update(
    again(
        OnTheStandIn, ["HeadedSpan", "NonProjective", "LinearChain"], lengths=(3, 1, 2), long_lengths=(9, 4)
    )
)


@pytest.fixture(params=["HeadSplitEisner2O", "NonProjective", "PCFG"])
def family(request):
    return SUITES[request.param].family


@pytest.fixture(params=["auto", "torch"])
def backend(request):
    return request.param


def answers_and_gradients(family, scores, lengths, gold, backend="auto"):
    shared = scores | {name: scores[name][0] for name in family.shareable}
    p, q = (family.structure(x, lengths, backend=backend) for x in (shared, tree_map(torch.neg, shared)))
    found = [p.max, p.argmax, p.kmax(2), p.log_partition, p.marginals, p.entropy, p.kl(q), p.mbr]
    found += [
        p.score(gold),
        p.log_prob(gold),
        p.margin_loss(gold),
        p.expected_cost(gold),
        p.loss_augmented(gold).max,
    ]
    return found, torch.autograd.grad(total(found), list(scores.values()))


def check_against_the_cpu(family, backend, dtype=torch.float32, tolerance=1e-4):
    scores, gold = inputs(family, LENGTHS, dtype=dtype)
    found = answers_and_gradients(family, on_device(scores), LENGTHS, gold, backend)
    assert {each.device for each in tree_leaves(found)} == {DEVICE}
    expected = answers_and_gradients(family, scores, LENGTHS, gold)
    assert_close(found, expected, check_device=False, rtol=tolerance, atol=tolerance)


def test_a_device_without_float64_answers_every_query(family, backend, monkeypatch):
    monkeypatch.setattr(tensors, "WITHOUT_FLOAT64", {DEVICE.type})
    check_against_the_cpu(family, backend)
    scores, _ = inputs(family, [20])
    there, here = (family.structure(x, backend=backend) for x in (on_device(scores), scores))
    assert_close((there.count, there.log_count), (here.count, here.log_count))
    if family.has_rules:
        counting = semirings.CountingSemiring
        assert_close(*((dist.evaluate(counting), dist.chart(counting)) for dist in (there, here)))


def test_every_operation_can_be_made_deterministic_and_none_is_narrowed_by_autocast(family, backend, log):
    torch.use_deterministic_algorithms(True)
    try:
        check_against_the_cpu(family, backend)
    finally:
        torch.use_deterministic_algorithms(False)
    assert not {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.addmv} & set(log.launches)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_narrow_scores_are_parsed_in_float32_under_autocast(family, backend, dtype):
    with torch.autocast("cpu", torch.bfloat16):  # It reaches what the stand-in runs.
        check_against_the_cpu(family, backend, dtype, tolerance=2e-2)
        scores = tree_map(torch.detach, inputs(family, LENGTHS, dtype=dtype)[0])
        narrow = family.structure(on_device(scores), LENGTHS, backend=backend)
        found = narrow.log_partition, narrow.marginals
    wide = family.structure(tree_map(lambda x: x.float(), scores), LENGTHS)
    assert_close(found, (wide.log_partition, wide.marginals), check_device=False)


@pytest.mark.parametrize("elsewhere", ["scores", "lengths and gold"])
def test_lengths_gold_and_costs_may_be_on_another_device(family, backend, elsewhere):
    (scores, gold), lengths = inputs(family, LENGTHS), torch.tensor(LENGTHS)
    cost = tree_map(lambda x: x.detach().abs(), scores)
    charge = "spurious" if family.structure is PCFG else "both"  # A grammar's rules repeat.

    def losses(scores, lengths, gold, cost):
        dist = family.structure(scores, lengths, backend=backend)
        return (
            dist.log_prob(gold),
            dist.margin_loss(gold, cost, charge),
            dist.expected_cost(gold, cost),
            dist.lengths,
        )

    others = lengths, gold, cost
    found = (
        losses(on_device(scores), *others) if elsewhere == "scores" else losses(scores, *on_device(others))
    )
    assert {each.is_cpu for each in found} == {elsewhere != "scores"}
    assert_close(found, losses(scores, *others), check_device=False)


def test_a_divergence_between_two_devices_is_refused():
    arc = torch.zeros(1, 3, 3)
    with pytest.raises(ValueError, match="same device"):
        Eisner(arc).kl(Eisner(arc.to(DEVICE)))


@pytest.mark.parametrize("semiring", [*TRACEABLE, semirings.LogSemiring, semirings.CountingSemiring])
def test_semirings_go_through_the_host_too(semiring, log):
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


@pytest.mark.parametrize("query", ["argmax", "marginals", "gradient_of_marginals", "margin_loss"])
def test_auto_takes_the_hosts_kernels_for_a_usual_batch(query, log):
    family, lengths = SUITES["HeadSplitEisner2O"].family, [40] * 32
    scores, gold = inputs(family, lengths)
    dist = family.structure(on_device(scores))
    log.clear()
    found = QUERIES[query](dist, gold)
    assert len(log.launches) < 50
    assert_close(found, QUERIES[query](family.structure(scores), gold), check_device=False)
