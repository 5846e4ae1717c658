"""Every kind of kernel, run by the interpreter, which checks each address, each read and each race."""

from dataclasses import dataclass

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
from semiparse.backends import running
from semiparse.deduction.reading import kinds_of
from semiparse.deduction.schedule import program_of
from semiparse.kernels import Kernel
from semiparse.kernels.interpreter import interpret
from semiparse.semirings import MaxSemiring
from tests.library.random_rules import description
from tests.library.random_rules.generator import random_system
from tests.library.random_rules.labels import system_with_labels
from tests.library.random_rules.translation import structure_of

LENGTHS = [6, 1, 3]  # A float64 kernel has four lanes.
SIZES = description.SIZES | {"tag": 6, "length": 2, "label": 5, "nonterminal": 5, "preterminal": 2}


@dataclass(eq=False)
class Interpreted:
    kernel: Kernel

    @property
    def effort(self):
        return {}

    def scratch_bytes(self, arguments):
        return 1


@dataclass
class InterpretedCall:
    function: Interpreted
    arguments: dict

    def run(self, first, last):
        interpret(self.function.kernel, self.arguments, range(first, last))


def answers(structure, scores, multiroot):
    dist = structure(scores, LENGTHS, multiroot, "compiled")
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
        *((structure_of(random_system(seed)), False) for seed in range(6)),
        *((structure_of(system_with_labels(seed)), False) for seed in range(3)),
    ],
)
def test_the_interpreter_finds_no_fault_and_agrees_with_the_machine_code(structure, multiroot, monkeypatch):
    program = program_of(structure, multiroot, tuple((kind, SIZES[kind]) for kind in kinds_of(structure)))
    scores = {
        name: torch.randn(3, *program.shape(part, 8), dtype=torch.float64, requires_grad=True)
        for name, part in program.parts.items()
    }
    native = answers(structure, scores, multiroot)
    monkeypatch.setattr(running, "compiled", lambda build, *settings: Interpreted(build(*settings)))
    monkeypatch.setattr(running, "Call", InterpretedCall)
    assert_close(answers(structure, scores, multiroot), native)
