"""What the rewrites find in the paper's rules. That they keep every answer is tested on random rules."""

import pytest

from semiparse import Eisner, EisnerSatta, HeadSplitEisner
from semiparse.deduction.analysis import program_of
from semiparse.deduction.rewrites import propagate_copies, share_sums, stage_parts


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize(("structure", "sums"), [(Eisner, 3), (HeadSplitEisner, 4)])
def test_the_two_links_share_a_sum_while_finish_only_copies(structure, multiroot, sums):
    program = share_sums(propagate_copies(program_of(structure, multiroot)))
    assert sum(bool(step.summed) for step in program.steps) == sums


def test_only_a_part_that_is_read_many_times_is_staged():
    assert [step.name for step in stage_parts(program_of(EisnerSatta, False)).first_steps] == ["staged_arc"]
    assert not stage_parts(program_of(Eisner, False)).first_steps
