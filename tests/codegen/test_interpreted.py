"""Every kind of kernel, run by the interpreter, which checks each address, each read and each race."""

import pytest
import torch
from torch.testing import assert_close

from semiparse import (
    CKY,
    DMV,
    PCFG,
    Eisner,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner2O,
    LinearChain,
    NonProjective,
    SemiMarkov,
)
from semiparse.backends.targets import Host
from semiparse.deduction.analysis import program_of
from semiparse.deduction.reading import kinds_of
from semiparse.ir.interpreter import interpret
from semiparse.runtime.cpu import ExternalArray
from semiparse.semirings import MaxSemiring
from tests.library.random_rules import description
from tests.library.random_rules.generator import random_system
from tests.library.random_rules.labels import system_with_labels
from tests.library.random_rules.translation import structure_of

LENGTHS = [6, 1, 3]  # A float64 kernel has four lanes.
SIZES = description.SIZES | {"tag": 6, "length": 2, "label": 5, "nonterminal": 5, "preterminal": 2}


RANDOM_SYSTEMS = [
    *(structure_of(random_system(seed)) for seed in range(6)),
    *(structure_of(system_with_labels(seed)) for seed in range(3)),
]


class Interpreted:
    """It reports no effort, so no launch goes to the threads, which would need machine code."""

    def __init__(self, build, *settings):
        self.kernel, self.effort = build(*settings), {}

    def scratch_bytes(self, arguments):
        return 1


def launch(host, function, tasks, arguments):
    arrays = {
        name: each.owner.numpy(force=True) for name, each in arguments.items() if type(each) is ExternalArray
    }
    interpret(function.kernel, arguments | arrays, range(tasks))


def scores_for(structure, multiroot):
    program = program_of(structure, multiroot, tuple((kind, SIZES[kind]) for kind in kinds_of(structure)))
    return {
        name: torch.randn(3, *program.shape(part, 8), dtype=torch.float64, requires_grad=True)
        for name, part in program.parts.items()
    }


def answers(structure, scores, multiroot, backend="compiled"):
    dist = structure(scores, LENGTHS, multiroot, backend)
    (curvature, *_) = torch.autograd.grad(dist.entropy.sum(), list(scores.values()))
    with torch.no_grad():
        sample = dist.sample(2, torch.Generator().manual_seed(0))
        queries = dist.argmax, dist.loss_augmented(dist.argmax).kmax(6), dist.marginals, dist.count
        return curvature, sample, *queries, {} if structure is NonProjective else dist.chart(MaxSemiring)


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
        *((each, False) for each in RANDOM_SYSTEMS),
    ],
)
def test_the_interpreter_finds_no_fault_and_agrees_with_the_machine_code(structure, multiroot, monkeypatch):
    scores = scores_for(structure, multiroot)
    native = answers(structure, scores, multiroot)
    monkeypatch.setattr(Host, "compiled", Interpreted)
    monkeypatch.setattr(Host, "launch", launch)
    assert_close(answers(structure, scores, multiroot), native)
