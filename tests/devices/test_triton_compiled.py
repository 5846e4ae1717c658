"""Every kernel that the queries launch, compiled ahead of time for three cards."""

import pytest
import torch

from semiparse import Eisner
from semiparse.targets import Triton
from tests.devices.cards import CARDS, check_it_compiles
from tests.devices.inherited import SUITES, WITH_RULES
from tests.devices.queries import QUERIES, inputs
from tests.library.users_semirings import TRACEABLE

pytestmark = [pytest.mark.triton, pytest.mark.timeout(1200), pytest.mark.parametrize("card", CARDS)]


@pytest.fixture
def compile_launched(interpreting, monkeypatch, card):
    launched, launch = {}, Triton.launch

    def noted(target, function, *arguments):
        launched[function] = None
        launch(target, function, *arguments)

    def compile_them():
        monkeypatch.delenv("TRITON_INTERPRET")
        for function in launched:
            check_it_compiles(function, card)
        return {function.kernel.name for function in launched}

    monkeypatch.setattr(Triton, "launch", noted)
    return compile_them


@pytest.mark.parametrize(
    ("name", "multiroot", "dtype"),
    [*((name, False, torch.float32) for name in WITH_RULES), ("Eisner", True, torch.float64)],
    ids=str,
)
def test_named_queries(name, multiroot, dtype, compile_launched):
    family = SUITES[name].family
    scores, gold = inputs(family, [2], multiroot, dtype)
    for query in QUERIES.values():
        query(family.structure(scores, [2], multiroot, "triton"), gold)
    assert compile_launched() >= {"total", "chart", "gradient", "best", "ranked", "drawn"}


def test_traced_semirings(compile_launched):
    for semiring in TRACEABLE:
        Eisner(torch.zeros(1, 3, 3), backend="triton").evaluate(semiring)
    assert compile_launched() == {"total"}
