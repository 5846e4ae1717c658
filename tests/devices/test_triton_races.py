"""Triton's kernels in the IR's interpreter, which checks each address, and takes each lane for a thread."""

import copy

import pytest
import torch
from torch.testing import assert_close

from semiparse.kernels.interpreter import interpret
from semiparse.kernels.ir import Op, all_nodes
from semiparse.kernels.verifier import KernelError
from semiparse.targets import Triton
from tests.devices.inherited import SUITES, WITH_RULES
from tests.devices.queries import QUERIES, check_against_the_cpu
from tests.library.families import Tags
from tests.library.test_kernels_interpreted import RANDOM_SYSTEMS, answers, scores_for


@pytest.fixture
def launches(interpreting, monkeypatch):
    """Each kernel that is launched, with its arguments as they were before."""
    made = []

    def launch(target, function, tasks, arguments):
        arrays = {
            name: each.numpy(force=True) if torch.is_tensor(each) else each
            for name, each in arguments.items()
        }
        made.append((function.kernel, copy.deepcopy(arrays), range(tasks)))
        interpret(function.kernel, arrays, range(tasks), threaded=True)

    monkeypatch.setattr(Triton, "launch", launch)
    return made


@pytest.mark.triton
@pytest.mark.parametrize(
    ("name", "multiroot"), [(name, mode) for name in WITH_RULES for mode in SUITES[name].family.root_modes]
)
def test_no_kernel_of_a_structure_has_a_fault(name, multiroot, launches):
    check_against_the_cpu(SUITES[name].family, [5, 2], multiroot, torch.float64)
    assert len(launches) >= len(QUERIES)


@pytest.mark.triton
@pytest.mark.parametrize("structure", RANDOM_SYSTEMS)
def test_no_kernel_of_random_rules_has_a_fault(structure, launches):
    scores = scores_for(structure, False)
    assert_close(*(answers(structure, scores, False, backend) for backend in ("triton", "compiled")))
    assert launches


@pytest.mark.triton
@pytest.mark.parametrize(
    ("family", "words"),
    [
        (SUITES["Eisner2O"].family, 67),
        (SUITES["CKY"].family, 67),
        (Tags(SUITES["LinearChain"].family.structure, 70), 19),
    ],
)
def test_nor_with_more_spans_or_labels_than_lanes(family, words, launches):
    check_against_the_cpu(family, [words], False, torch.float64, ["argmax", "marginals"])
    assert launches


def follows_a_step(node):
    return node.op is Op.WHEN


def follows_a_push(node):
    return node.op is Op.STORE and node.inputs[0].detail == "agenda"


def follows_a_credit(node):
    return node.op is Op.ADD_TO


@pytest.mark.parametrize(
    ("name", "query", "is_removed"),
    [
        ("Eisner", "log_partition", follows_a_step),
        ("Eisner", "argmax", follows_a_push),
        ("CKY", "marginals", follows_a_credit),
    ],
)
def test_it_fails_when_a_barrier_is_removed(name, query, is_removed, launches):
    check_against_the_cpu(SUITES[name].family, [5], False, torch.float64, [query])
    kernel, arguments, tasks = launches[0]
    places = [
        (body, at)
        for body in (node.body for node in all_nodes(kernel.body))
        for at in range(1, len(body))
        if body[at].op is Op.BARRIER and is_removed(body[at - 1])
    ]

    def without_each_in_turn():
        for body, at in places:
            barrier = body.pop(at)
            try:
                interpret(kernel, copy.deepcopy(arguments), tasks, threaded=True)
            finally:
                body.insert(at, barrier)

    with pytest.raises(KernelError, match="race for"):
        without_each_in_turn()
