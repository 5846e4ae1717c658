"""Threads that share one sentence get the same bits as one thread."""

from concurrent.futures import Future

import pytest
import torch
from torch.testing import assert_close

from semiparse import CKY, Eisner, EisnerSatta, HeadSplitEisner2O
from semiparse.backends import launch
from semiparse.backends.tasks import team_size
from semiparse.deduction.analysis import program_of
from semiparse.runtime import threads
from tests.support.brute_force import random_scores
from tests.support.random_rules.case import assert_agree, case_of
from tests.support.schedules import force_teams


@pytest.mark.parametrize("structure", [HeadSplitEisner2O, EisnerSatta, CKY])
def test_three_threads_and_one(structure, monkeypatch):
    scores = torch.randn(2, 36, 36, 2) if structure is CKY else random_scores(structure, 2, 37, torch.float32)

    def answers():
        dist = structure(scores, [36, 2])
        return dist.argmax, dist.marginals

    alone, launches = answers(), force_teams(monkeypatch, 3)
    for _ in range(5):
        assert_close(answers(), alone, atol=0, rtol=0)
    assert len(launches) == 20


@pytest.mark.parametrize("seed", [3, 8])
def test_random_rules(seed, monkeypatch):
    launches, case = force_teams(monkeypatch, 2), case_of(seed, "mixed")
    assert_agree(dict(case.parse("compiled").marginals), case.marginals)
    assert len(launches) >= len(case.lengths)


def test_a_long_sentence_gets_a_team(monkeypatch):
    arc, launches, run_as_team = torch.randn(1, 301, 301), [], launch.run_as_team
    monkeypatch.setattr(launch, "run_as_team", lambda *given: launches.append(run_as_team(*given)))
    expected = Eisner(arc).log_partition
    torch.set_num_threads(2)
    assert torch.equal(Eisner(arc).log_partition, expected)
    assert len(launches) == 1


def test_a_member_that_never_starts_holds_nothing_up(monkeypatch):
    arc = torch.randn(1, 41, 41)
    expected, launches = Eisner(arc).log_partition, force_teams(monkeypatch, 4)
    monkeypatch.setattr(threads._pool(), "submit", lambda *given: Future())
    assert torch.equal(Eisner(arc).log_partition, expected)
    assert len(launches) == 1


def test_the_size_of_a_team():
    def size(longest, batch_size=1, components=2, threads=16):
        return team_size(program_of(Eisner, False), longest, batch_size, components, threads)

    assert (size(100), size(300), size(300, components=1), size(4000)) == (1, 2, 1, 16)
    assert (size(4000, batch_size=8), size(4000, batch_size=9), size(4000, threads=1)) == (16, 1, 1)
