"""Every kernel that the queries launch is compiled for three cards, and one of the builds is emulated."""

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, LinearChain
from semiparse.targets import Triton
from tests.devices import emulation
from tests.devices.cards import CARDS, check_it_compiles
from tests.devices.inherited import SUITES, WITH_RULES
from tests.devices.queries import check_against_the_cpu
from tests.library.families import Tags
from tests.library.users_semirings import TRACEABLE

pytestmark = [pytest.mark.triton, pytest.mark.timeout(1800)]

# Every class that the library exports, once, and one with labelled arcs. Each takes a minute or two.
STRUCTURES = [
    name for name in WITH_RULES if name not in ("PCFG", "LabelledEisner2O", "SiblingSpanFromTheManual")
]


@pytest.fixture
def launched(monkeypatch):
    functions = set()

    def launch(target, function, *arguments):
        functions.add(function)
        emulation.launch(target, function, *arguments)

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr("semiparse.structures.inputs.require_triton", lambda device: None)
    monkeypatch.setattr(Triton, "launch", launch)
    return functions


def check_they_compile(functions):
    for function in functions:
        for card in CARDS:
            check_it_compiles(function, card)


@pytest.mark.parametrize(
    ("name", "multiroot", "dtype"),
    [*((name, False, torch.float32) for name in STRUCTURES), ("Eisner", True, torch.float64)],
    ids=str,
)
def test_named_queries(name, multiroot, dtype, launched):
    check_against_the_cpu(SUITES[name].family, [6, 2], multiroot, dtype)
    assert {each.kernel.name for each in launched} >= {
        "total",
        "chart",
        "gradient",
        "best",
        "ranked",
        "drawn",
    }
    check_they_compile(launched)


@pytest.mark.parametrize("semiring", TRACEABLE)
def test_traced_semirings(semiring, launched):
    arc = torch.randn(1, 5, 5)
    assert_close(
        *(Eisner(arc, backend=each).evaluate(semiring) for each in ("triton", "torch")), rtol=1e-4, atol=1e-4
    )
    assert len(launched) == 1
    check_they_compile(launched)


@pytest.mark.parametrize(("family", "words"), [(SUITES["Eisner"].family, 70), (Tags(LinearChain, 70), 3)])
def test_more_spans_or_labels_than_threads(family, words, launched):
    check_against_the_cpu(family, [words], False, torch.float32, ["argmax", "marginals"])
    assert len(launched) == 3
