"""Every kind of kernel, run by the interpreter, which checks each address, each read and each race."""

import pytest
import torch
from torch.testing import assert_close

from semiparse import (
    CKY,
    DMV,
    PCFG,
    Eisner,
    Eisner2O,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner2O,
    LinearChain,
    NonProjective,
    Scores,
    SemiMarkov,
)
from semiparse.backends import launch, launcher, staged
from semiparse.backends.spanning import compiled as spanning
from semiparse.codegen import pipeline
from semiparse.deduction.analysis import program_of
from semiparse.deduction.reading import kinds_of
from semiparse.ir.interpreter import interpret
from semiparse.ir.passes import eliminate_dead_code
from semiparse.runtime.cpu import ExternalArray
from semiparse.semirings import MaxSemiring
from tests.support.random_rules import description
from tests.support.random_rules.case import Case, K, assert_agree, system_of
from tests.support.random_rules.translation import structure_of
from tests.support.schedules import always_launch, force_checkpoints, force_groups, force_stages, force_teams
from tests.support.user_semirings import Moments

LENGTHS = [6, 1]  # A float64 kernel has four lanes.
SIZES = description.SIZES | {"tag": 6, "length": 2, "label": 5, "nonterminal": 5, "preterminal": 2}


class Interpreted:
    """In place of a `CompiledKernel`. It reports no cost, so it never goes to the threads."""

    def __init__(self, kernel):
        self.kernel, self.cost = kernel, {}

    def scratch_bytes(self, arguments):
        return 1

    def run(self, tasks, arguments, scratch):
        self.run_some(range(tasks), arguments)

    def run_some(self, tasks, arguments, kept=None):
        tensors = {name: each.owner for name, each in arguments.items() if type(each) is ExternalArray}
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        interpret(self.kernel, arguments | arrays, tasks, kept=kept)


@pytest.fixture
def interpreted(monkeypatch):
    """The names of the kernels that the compiled backend has handed to the interpreter."""
    names = []
    always_launch(monkeypatch)

    def load(kernel, llvm=None):
        names.append(kernel.name)
        return Interpreted(kernel)

    def by_hand(generate, *settings):
        return load(eliminate_dead_code(generate(*settings)))

    monkeypatch.setattr(pipeline, "CompiledKernel", load)
    monkeypatch.setattr(launcher, "_cached_kernel", launcher._cached_kernel.__wrapped__)
    monkeypatch.setattr(launcher.Launcher, "plan", launcher.Launcher.plan.__wrapped__)
    monkeypatch.setattr(spanning, "_cached_kernel", by_hand)
    monkeypatch.setattr(spanning, "_plan", spanning._plan.__wrapped__)
    return names


def scores_for(structure, multiroot):
    program = program_of(structure, multiroot, tuple((kind, SIZES[kind]) for kind in kinds_of(structure)))
    return {
        name: torch.randn(len(LENGTHS), *program.shape(part, [8]), dtype=torch.float64, requires_grad=True)
        for name, part in program.parts.items()
    }


def answers(dist, scores):
    (entropy_gradient, *_) = torch.autograd.grad(dist.entropy.sum(), list(scores.values()))
    with torch.no_grad():
        best, has_chart = dist.argmax, not isinstance(dist, NonProjective)
        return {
            "Hessian-vector product": entropy_gradient,
            "best": best,
            "k best": dist.loss_augmented(best).kmax(4),
            "marginals": dist.marginals,
            "samples are trees": dist.score(dist.sample(2)).isfinite(),
            "chart": dist.chart(MaxSemiring) if has_chart else {},
        }


def assert_agrees_with_pytorch(structure, multiroot, interpreted):
    scores = scores_for(structure, multiroot)
    found, expected = (
        answers(structure(scores, LENGTHS, multiroot, backend), scores) for backend in ("compiled", "torch")
    )
    assert_close(found, expected)
    assert len(interpreted) >= 5


@pytest.mark.parametrize(
    ("structure", "multiroot"),
    [
        *(
            (each, False)
            for each in (Eisner, HeadedSpan, EisnerSatta, DMV, LinearChain, SemiMarkov, CKY, PCFG)
        ),
        (HeadSplitEisner2O, True),
        (NonProjective, False),
        (NonProjective, True),
    ],
)
def test_the_kernels_of_the_built_in_structures(structure, multiroot, interpreted):
    assert_agrees_with_pytorch(structure, multiroot, interpreted)


@pytest.mark.parametrize("structure", [Eisner2O, SemiMarkov, structure_of(system_of(1, "one"))])
def test_the_gradient_of_a_traced_semiring(structure, interpreted):
    scores = Scores(scores_for(structure, False)).detach()
    assert_close(*(structure(scores, LENGTHS, backend=x).gradient(Moments) for x in ("compiled", "torch")))
    assert interpreted == ["total", "marginals"]


@pytest.mark.parametrize("structure", [HeadSplitEisner2O, EisnerSatta, CKY])
def test_the_kernels_of_a_group(structure, interpreted, monkeypatch):
    counts, lengths = force_groups(monkeypatch), [5, 1, 4, 2]
    scores = {
        name: part.detach().repeat_interleave(2, 0) for name, part in scores_for(structure, False).items()
    }
    dists = [structure(scores, lengths, backend=backend) for backend in ("compiled", "torch")]
    assert_close(*((dist.marginals, dist.loss_augmented(dists[1].argmax).max) for dist in dists))
    assert (set(counts), set(interpreted)) == ({4}, {"marginals", "best_tree"})


@pytest.mark.parametrize(
    "structure", [HeadSplitEisner2O, EisnerSatta, CKY, structure_of(system_of(4, "one"))]
)
def test_no_two_members_of_a_team_race(structure, interpreted, monkeypatch):
    def phase_by_phase(kernel, arguments, phases, work):
        kept = {}
        for phase in range(phases):
            kernel.run_some(range(2 * phase, 2 * phase + 2), arguments, kept)

    monkeypatch.setattr(launch, "run_as_team", phase_by_phase)
    launches, scores = force_teams(monkeypatch, 2), Scores(scores_for(structure, False)).detach()
    assert_close(*(structure(scores, [7, 1], backend=x).marginals for x in ("compiled", "torch")))
    assert len(launches) >= 2


@pytest.mark.parametrize("structure", [LinearChain, PCFG])
def test_the_stages_of_a_kernel(structure, interpreted, monkeypatch):
    kept = {}

    class Launch(dict):
        def __init__(self, kernel, arguments, scratch):
            super().__init__(arguments)
            self.run = lambda first, last: kernel.run_some(range(first, last), self, kept)

    monkeypatch.setattr(staged, "Launch", Launch)
    attempts, scores = force_stages(monkeypatch), scores_for(structure, False)
    matrix = "binary" if structure is PCFG else "transition"
    scores[matrix] = scores[matrix][0]
    totals = (structure(scores, [5, 3], backend=x).log_partition.sum() for x in ("compiled", "torch"))
    assert_close(*(torch.autograd.grad(total, list(scores.values())) for total in totals))
    assert attempts == ["float64"]


@pytest.mark.parametrize(("seed", "batch"), [(1, "one"), (3, "one"), (4, "one"), (3, "with labels")])
def test_the_kernels_of_random_rules(seed, batch, interpreted):
    assert_agrees_with_pytorch(structure_of(system_of(seed, batch)), False, interpreted)


@pytest.mark.parametrize(
    ("seed", "batch", "lengths", "has_checkpoints"),
    [
        (22, "grid", [(6, 5), (1, 0)], True),
        (15, "two spans", [(5, 2), (1, 1)], False),
        (4, "chain", [9], True),  # It reads the result of a matrix product one label at a time.
    ],
)
def test_the_kernels_of_random_lattices(seed, batch, lengths, has_checkpoints, interpreted, monkeypatch):
    if has_checkpoints:
        force_checkpoints(monkeypatch)
    case = Case(seed, system_of(seed, batch), lengths)
    dist = case.parse("compiled")
    assert case.count[0] > K
    assert_agree(dict(dist.marginals), case.marginals)
    assert_agree(dist.max, case.kmax[0])
    assert set(interpreted) == {"marginals", "best_tree"}
