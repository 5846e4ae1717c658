"""Every kind of kernel, run by the interpreter, which checks each address, each read and each race."""

from dataclasses import dataclass

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, EisnerSatta, HeadedSpan, HeadSplitEisner2O
from semiparse.backends.compiled import launch
from semiparse.deduction.reading import parts_of
from semiparse.kernels import Kernel
from semiparse.kernels.interpreter import interpret
from semiparse.semirings import MaxSemiring
from tests.library.random_rules.generator import random_system
from tests.library.random_rules.translation import structure_of

LENGTHS = [6, 1, 3]  # A float64 kernel has four lanes.


@dataclass
class Interpreted:
    kernel: Kernel
    effort = 1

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
        queries = dist.argmax, dist.loss_augmented(dist.argmax).kmax(3), dist.marginals, dist.count
        return curvature, sample, *queries, dist.chart(MaxSemiring)


@pytest.mark.parametrize(
    ("structure", "multiroot"),
    [
        *((each, False) for each in (Eisner, HeadedSpan, EisnerSatta)),
        (HeadSplitEisner2O, True),
        *((structure_of(random_system(seed)), False) for seed in range(6)),
    ],
)
def test_the_interpreter_finds_no_fault_and_agrees_with_the_machine_code(structure, multiroot, monkeypatch):
    scores = {
        name: torch.randn(3, *[8] * part.rank, dtype=torch.float64, requires_grad=True)
        for name, part in parts_of(structure).items()
    }
    native = answers(structure, scores, multiroot)
    monkeypatch.setattr(launch, "_function", lambda build, *settings: Interpreted(build(*settings)))
    monkeypatch.setattr(launch, "Call", InterpretedCall)
    assert_close(answers(structure, scores, multiroot), native)
