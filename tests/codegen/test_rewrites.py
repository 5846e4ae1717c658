"""What the passes over programs find in the paper's rules, and that they keep every answer."""

from dataclasses import replace

import pytest
import torch

from semiparse import Eisner, EisnerSatta, HeadSplitEisner
from semiparse.deduction import Rule, rule
from semiparse.deduction.analysis import program_of
from semiparse.deduction.rewrites import pack_parts, propagate_copies, share_sums, verify_program
from semiparse.parts import arc
from semiparse.structures.eisner import done_l, link_r, open_r
from tests.support.random_rules.case import assert_agree, case_of, is_multiroot, system_of
from tests.support.random_rules.translation import structure_of

PASSES = (propagate_copies, share_sums, pack_parts)


def changes(rewrite, seed):
    program = program_of(structure_of(system_of(seed, "mixed")), is_multiroot(seed))
    return rewrite(program).all_steps != program.all_steps


@pytest.mark.parametrize("rewrite", PASSES)
def test_random_rules_that_a_pass_changes_keep_their_results(rewrite):
    seed = next((seed for seed in range(100) if changes(rewrite, seed)), None)
    assert seed is not None, "the generator in tests/support/random_rules writes no rules for this pass"
    case = case_of(seed, "mixed")
    dist = case.parse("compiled")
    assert_agree(dict(dist.marginals), case.marginals)
    assert_agree(dist.log_partition, case.log_partition)


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize(("structure", "sums"), [(Eisner, 3), (HeadSplitEisner, 4)])
def test_the_two_links_share_a_sum_while_finish_only_copies(structure, multiroot, sums):
    program = share_sums(propagate_copies(program_of(structure, multiroot)))
    assert sum(bool(step.summed) for step in program.steps) == sums


def test_sums_over_different_ranges_are_not_shared():
    class Narrow(Eisner):
        @rule
        def r_link(self, i, k, j):
            return Rule(link_r[i, j], open_r[i, k] * done_l[k + 1, j] * arc[i, j], k <= i + 1)

    compiled, pytorch = (Narrow(torch.zeros(1, 7, 7), backend=each) for each in ("compiled", "torch"))
    assert compiled.count == pytorch.count < Eisner(torch.zeros(1, 7, 7)).count


def test_only_a_part_that_is_read_many_times_is_packed():
    assert [step.name for step in pack_parts(program_of(EisnerSatta, False)).prologue] == ["packed_arc"]
    assert not pack_parts(program_of(Eisner, False)).prologue


@pytest.mark.parametrize(
    ("break_it", "message"),
    [
        (lambda program: replace(program, regions={}), "an item has no region"),
        (
            lambda program: program.map_steps(lambda step: replace(step, premises=step.outer)),
            "no premise has",
        ),
        (
            lambda program: program.map_steps(lambda step: replace(step, zone=step.zone.over([]))),
            "has no range",
        ),
    ],
)
def test_a_pass_that_breaks_an_invariant_is_caught(break_it, message):
    with pytest.raises(AssertionError, match=message):
        verify_program(break_it(program_of(Eisner, False)))
