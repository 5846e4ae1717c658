"""What the rewrites find in the paper's rules. That they keep every answer is tested on random rules."""

import pytest

from semiparse import Eisner, EisnerSatta, HeadSplitEisner
from semiparse.deduction.rewrites import with_shared_sums, with_staged_parts, without_copies
from semiparse.deduction.schedule import program_of


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize(("structure", "sums"), [(Eisner, 3), (HeadSplitEisner, 4)])
def test_the_two_links_share_a_sum_while_finish_only_copies(structure, multiroot, sums):
    program = with_shared_sums(without_copies(program_of(structure, multiroot)))
    assert sum(bool(step.summed) for step in program.steps) == sums


def test_only_a_part_that_is_read_many_times_is_staged():
    assert [step.name for step in with_staged_parts(program_of(EisnerSatta, False)).first_steps] == [
        "staged_arc"
    ]
    assert not with_staged_parts(program_of(Eisner, False)).first_steps
