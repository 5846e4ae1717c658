"""What sets `NonProjective` apart: crossing arcs, and no rules."""

import math

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, NonProjective, labelled
from semiparse.deduction import GOAL, Rule, RuleError, rule
from semiparse.drawing import draw_chart, draw_derivation, draw_marginals, draw_rules
from semiparse.parts import arc as arc_part
from semiparse.semirings import MaxSemiring
from semiparse.testing import check_structure
from tests.support.parameters import on_both_backends


def test_crossing_heads_are_a_tree_and_a_cycle_is_not():
    arc, crossing = torch.randn(1, 5, 5), [[-1, 3, 4, 0, 3]]
    dist = NonProjective(arc)
    assert Eisner(arc).score(crossing) == -math.inf
    assert_close(dist.score(crossing)[0], arc[0, [3, 4, 0, 3], [1, 2, 3, 4]].sum())
    for heads in ([-1, 2, 1, 0, 3], [-1, 1, 0, 2, 2], [-1, 0, 0, 1, 1]):
        assert dist.log_prob([heads]) == -math.inf
        with pytest.raises(ValueError, match=r"sentence 0 .* free of cycles"):
            dist.margin_loss([heads])
    for head in (-1, 9):
        with pytest.raises(ValueError, match=f"out of range, {head} at position 4"):
            dist.log_prob([[-1, 0, 1, 1, head]])


@on_both_backends
def test_queries_that_need_rules_are_refused_with_the_reason(backend):
    dist = NonProjective(torch.zeros(1, 4, 4), backend=backend)
    for query in (dist.evaluate, dist.gradient, dist.chart):
        with pytest.raises(ValueError, match=r"no rules: .* needs division"):
            query(MaxSemiring)
    for call in (
        NonProjective.rules,
        lambda: draw_rules(NonProjective),
        lambda: draw_chart(dist, "open_r"),
        lambda: draw_derivation(dist),
        lambda: check_structure(NonProjective),
        lambda: labelled(NonProjective),
    ):
        with pytest.raises(ValueError, match="no rules"):
            call()
    assert "root" in str(draw_marginals(dist))


def test_a_subclass_answers_alike_but_may_not_have_rules():
    class Mine(NonProjective):
        pass

    class Ruled(NonProjective):
        @rule
        def accept(self, n):
            return Rule(GOAL, arc_part[0, n])

    dist = Mine(torch.zeros(1, 5, 5))
    assert_close(dist.log_prob(dist.argmax).exp(), torch.tensor([1 / 64]))
    with pytest.raises(RuleError, match="rule accept of Ruled: the class can have none"):
        Ruled(torch.zeros(1, 5, 5))
