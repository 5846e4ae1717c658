"""The PyTorch back end keeps its plans, within a bound on their bytes."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from semiparse import Eisner, Eisner2O
from semiparse.backends.pytorch import plan
from semiparse.deduction.analysis import program_of
from semiparse.utils.tensors import CPU

MIB = 2**20


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(plan, "KEPT_BYTES", MIB)


def moves(words, structure=Eisner):
    return plan.moves(program_of(structure, False), words + 1, CPU)


def bytes_in_moves():
    """Of every move that is still alive, whoever holds it."""
    gc.collect()
    alive = (each for each in gc.get_objects() if type(each) is plan.Move)
    return sum(rows.flat.nbytes for move in alive for rows in move.reads)


def test_long_sentences_leave_no_more_than_128_mib_behind():
    for words in range(146, 151):
        moves(words)
    assert 64 * MIB < bytes_in_moves() <= 128 * MIB


def test_the_plans_for_all_lengths_up_to_50_are_kept():
    program = program_of(Eisner2O, False)
    wanted = [(make, words + 1) for words in range(1, 51) for make in (plan.moves, plan.usable)]
    made = [make(program, size, CPU) for make, size in wanted]
    assert all(make(program, size, CPU) is first for (make, size), first in zip(wanted, made, strict=True))


def test_the_plan_that_was_used_longest_ago_goes_first(little_room):
    often, once = moves(10), moves(11)
    for words in range(12, 18):
        moves(words)
        assert moves(10) is often
    assert moves(11) is not once


def test_a_plan_that_cannot_fit_drives_out_no_other(little_room):
    small = moves(10)
    assert moves(50) is not moves(50)
    assert moves(10) is small


def test_threads_share_the_plans(little_room):
    lengths = [*range(8, 16)] * 3
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(moves, lengths))
    assert [len(each) for each in plans] == [len(moves(words)) for words in lengths]
    assert sum(kept.nbytes for kept in plan._kept.values()) <= MIB
