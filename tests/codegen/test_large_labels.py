"""Many labels: their number is an argument of the kernel, and products with shared matrices run in BLAS."""

import math

import pytest
import torch
from torch.testing import assert_close

from semiparse import PCFG, LinearChain, SemiMarkov
from semiparse.backends import launcher
from semiparse.codegen import sizes
from tests.manual import documented_class
from tests.support.random_rules.case import assert_agree, case_of
from tests.support.schedules import force_stages
from tests.support.tensors import seeded

LENGTHS = [7, 1, 5]
LowRankPCFG, BilexicalCKY = map(documented_class, ("LowRankPCFG", "BilexicalCKY"))
SHAPES = {
    LinearChain: {"emission": (3, 7, 11), "transition": (11, 11), "start": (11,), "end": (3, 11)},
    SemiMarkov: {"segment": (3, 7, 3, 6), "transition": (6, 6)},
    PCFG: {"terminal": (3, 7, 3), "binary": (10, 13, 13), "root": (10,)},
    LowRankPCFG: {"terminal": (3, 7, 9), "root": (6,), "parent": (6, 5), "left": (15, 5), "right": (15, 5)},
}


def scores_of(shapes, dtype=torch.float64):
    return {name: torch.randn(shape, dtype=dtype, requires_grad=True) for name, shape in shapes.items()}


def with_gradients(value, scores, **options):
    weights = torch.randn(value.shape, generator=seeded(), dtype=value.dtype)
    return value, torch.autograd.grad(value.nan_to_num(neginf=0), list(scores.values()), weights, **options)


def assert_same_log_partition(structure, scores, lengths=LENGTHS, **tolerances):
    dists = (structure(scores, lengths, backend=backend) for backend in ("compiled", "torch"))
    assert_close(*(with_gradients(dist.log_partition, scores) for dist in dists), **tolerances)


@pytest.fixture
def in_stages(monkeypatch):
    return force_stages(monkeypatch)


@pytest.mark.parametrize("structure", SHAPES)
def test_stages_give_log_z_and_its_gradient(structure, in_stages):
    assert_same_log_partition(structure, scores_of(SHAPES[structure]))
    assert in_stages == ["float64"]


def test_log_prob_later_derivatives_and_a_second_backward_pass(in_stages):
    scores, tags = scores_of(SHAPES[LinearChain]), torch.randint(11, (3, 7))

    def answers(backend):
        value = LinearChain(scores, LENGTHS, backend=backend).log_prob(tags)
        twice = [with_gradients(value, scores, retain_graph=True) for _ in range(2)]
        _, gradients = with_gradients(value, scores, create_graph=True)
        return twice, with_gradients(sum(each.square().sum() for each in gradients), scores)

    assert_close(answers("compiled"), answers("torch"))
    assert in_stages == ["float64"]


@pytest.mark.parametrize(
    ("penalty", "attempts"),
    [(math.inf, ["float32"]), (5, ["float32"]), (100, [None, "float64"]), (2000, [None, None])],
)
def test_a_path_that_underflows_is_not_lost(penalty, attempts, in_stages):
    """Each tag pays to change, and the emissions force the first and the last."""
    scores = {name: part.detach() for name, part in scores_of(SHAPES[LinearChain], torch.float32).items()}
    scores["transition"] = scores["transition"].masked_fill(~torch.eye(11).bool(), -penalty)
    scores["emission"][0, 0, 1:] = scores["emission"][0, 6, :-1] = scores["transition"][:, 4] = -math.inf
    scores = {name: part.requires_grad_() for name, part in scores.items()}
    assert_same_log_partition(LinearChain, scores, atol=1e-3, rtol=1e-4)
    assert in_stages == attempts


def test_masks_and_nan_do_what_they_do_without_stages(in_stages):
    scores = {name: part.detach() for name, part in scores_of(SHAPES[LinearChain], torch.float32).items()}
    scores["transition"][:, 2] = scores["emission"][..., 5] = torch.finfo().min
    scores["emission"][1, 1:] = math.nan  # In padding.
    assert_same_log_partition(LinearChain, {name: part.requires_grad_() for name, part in scores.items()})
    assert in_stages == ["float32"]
    with torch.no_grad():
        scores["emission"][2, 3, 0] = math.nan
        assert LinearChain(scores, LENGTHS).log_partition.isnan().tolist() == [False, False, True]


@pytest.mark.parametrize("weight", [1e-30, -1e30, 0.0])
def test_the_weights_of_a_loss_may_have_any_magnitude(weight, in_stages):
    scores = scores_of(SHAPES[LinearChain], torch.float32)
    (LinearChain(scores, LENGTHS).log_partition * weight).sum().backward()
    assert scores["transition"].grad.sum().item() == pytest.approx(10 * weight, rel=1e-5, abs=0)
    assert in_stages == ["float32"]


def test_the_backward_pass_reads_the_scores_that_autograd_saved(in_stages):
    scores = scores_of(SHAPES[LinearChain])
    expected = with_gradients(LinearChain(scores, LENGTHS, backend="torch").log_partition, scores)
    copies = {name: 1 * part for name, part in scores.items()}
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        total = LinearChain(copies, LENGTHS).log_partition
    copies["emission"].detach().normal_()
    assert_close(with_gradients(total, scores), expected)
    assert in_stages == ["float64"]


def test_a_lower_matmul_precision_does_not_apply(in_stages):
    torch.set_float32_matmul_precision("medium")
    try:
        assert_same_log_partition(LinearChain, scores_of(SHAPES[LinearChain], torch.float32))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert in_stages == ["float64"]


def test_a_matrix_for_each_sentence_is_not_staged(in_stages):
    assert_same_log_partition(LinearChain, scores_of(SHAPES[LinearChain] | {"transition": (3, 11, 11)}))
    assert not in_stages


def test_a_large_hmm_is_staged_and_another_size_compiles_nothing(monkeypatch):
    compiled, compile_kernel = [], launcher.compile_kernel
    monkeypatch.setattr(
        launcher, "compile_kernel", lambda *x: compiled.append(x[-1].output) or compile_kernel(*x)
    )
    for tags in (301, 455):
        scores = scores_of({"emission": (12, 4, tags), "transition": (tags, tags)})
        assert_same_log_partition(LinearChain, scores, None)
        assert_close(LinearChain(scores).argmax, LinearChain(scores, backend="torch").argmax)
    assert compiled == ["stages", "best_tree"]


def test_all_large_sizes_have_the_same_machine_code():
    def llvm(tags):
        return (
            LinearChain(scores_of({"emission": (1, 2, tags), "transition": (tags, tags)}))
            .compiled("marginals")
            .llvm
        )

    assert llvm(200) == llvm(1500) != llvm(100)


@pytest.fixture
def any_size_is_an_argument(monkeypatch):
    """A subclass then gets kernels of its own."""
    monkeypatch.setattr(sizes, "MOST_CONSTANT", 2)
    return lambda structure: type(structure.__name__, (structure,), {})


def test_concatenated_kinds_whose_sizes_are_arguments(any_size_is_an_argument):
    structure, scores = any_size_is_an_argument(PCFG), scores_of(SHAPES[PCFG])
    dists = [structure(scores, LENGTHS, backend=backend) for backend in ("compiled", "torch")]
    assert "labels:nonterminal" in dists[0].compiled("max").ir
    with torch.no_grad():
        assert_close(
            *((dist.marginals, dist.argmax, dist.loss_augmented(dists[1].argmax).max) for dist in dists)
        )


@pytest.mark.parametrize("seed", [5, 9])
def test_random_rules_whose_sizes_are_arguments(seed, any_size_is_an_argument):
    case = case_of(seed, "with labels")
    dist = any_size_is_an_argument(type(case.parse("compiled")))(case.given(), case.lengths, case.multiroot)
    assert "labels:" in dist.compiled("max").ir
    assert_agree(case.as_given(dist.argmax), case.as_given(case.best_parts))
    assert_agree(dict(dist.marginals), case.marginals)


@pytest.mark.parametrize("spread", [1, 400])
def test_a_bilexical_grammar_has_a_matrix_for_each_head(spread):
    rule = (3, 7, 10, 10, 10)
    scores = scores_of(
        {"word": (3, 7, 10), "top": (3, 7, 10), "link": (3, 7, 7), "head_left": rule, "head_right": rule}
    )
    scores = {name: (spread * part).detach().requires_grad_() for name, part in scores.items()}
    assert str(BilexicalCKY(scores).compiled("marginals").schedule).count("as a product") == 4
    assert_same_log_partition(BilexicalCKY, scores)
