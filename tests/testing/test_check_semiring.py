"""`check_semiring` passes what is one, and names the law that anything else breaks."""

import math
import re

import pytest
import torch
import torch_struct

from semiparse import semirings
from semiparse.testing import check_semiring
from tests.support.user_semirings import TRACEABLE, MagnitudeOfTheBest, MinPlus, Moments

SCORES = {"arc": torch.linspace(-3, 3, 18).view(2, 3, 3)}
BUILT_IN = [
    semirings.MaxSemiring,
    semirings.LogSemiring(0.3),
    semirings.RealSemiring,
    semirings.CountingSemiring,
    semirings.BooleanSemiring,
    semirings.KBestSemiring(3),
    semirings.EntropySemiring,
    semirings.ExpectationSemiring({"arc": SCORES["arc"].cos()}),
    semirings.LossAugmentedMaxSemiring({"arc": SCORES["arc"] > 1}, SCORES["arc"].abs()),
]
FOREIGN = [torch_struct.LogSemiring, torch_struct.MaxSemiring, torch_struct.StdSemiring]


def min_plus_with(**members):
    return type("Broken", (MinPlus,), members)


def broken_laws(semiring, scores=None):
    with pytest.raises(AssertionError) as caught:
        check_semiring(semiring, scores)
    return dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])


@pytest.mark.parametrize("scores", [None, SCORES])
@pytest.mark.parametrize(
    "semiring", [*BUILT_IN, *FOREIGN, *(x for x in TRACEABLE if x is not MagnitudeOfTheBest)]
)
def test_a_semiring_passes_and_leaves_the_random_state_alone(semiring, scores):
    state = torch.get_rng_state()
    check_semiring(semiring, scores)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("semiring", "law"),
    [
        (min_plus_with(zero=0.0), "zero is the identity of sum"),
        (min_plus_with(one=1.0), "one is the identity of times"),
        (min_plus_with(times=lambda self, a, b: a + 2 * b), "times is commutative"),
        (
            min_plus_with(times=lambda self, a, b: a + b + (a * b).nan_to_num(0, 0, 0).abs()),
            "times is associative",
        ),
        (min_plus_with(times=lambda self, a, b: a.minimum(b), one=math.inf), "zero annihilates in times"),
        (min_plus_with(sum=lambda self, values: values[0]), "sum is commutative"),
        (min_plus_with(sum=lambda self, values: values.mean(0)), "sum is associative"),
        (min_plus_with(sum=lambda self, values: values.sum(0), zero=0.0), "times is distributive over sum"),
        (
            min_plus_with(sum=lambda self, values: values[:2].amin(0)),
            "a sum of many terms is taken pair by pair",
        ),
        (min_plus_with(sum=lambda self, values: values.amin(0) + 1e-3), "a sum of one term is that term"),
        (
            type("NoProductRule", (Moments,), {"times": lambda self, a, b: a * b}),
            "one is the identity of times",
        ),
        (MagnitudeOfTheBest, "sum is commutative"),  # The first of two that tie wins.
        (torch_struct.SparseMaxSemiring, "sum is associative"),
    ],
)
def test_a_broken_law_is_named(semiring, law):
    assert law in broken_laws(semiring)


def test_only_broken_laws_are_named_and_with_values_that_break_them():
    class MaxTimes(semirings.RealSemiring):
        lift = semirings.Semiring.lift

        def sum(self, values):
            return values.amax(0)

    check_semiring(MaxTimes, {"arc": SCORES["arc"].exp()})
    faults = broken_laws(MaxTimes)
    assert not any("commutative" in law or "associative" in law for law in faults)
    a, b, c = map(float, re.findall(r"\b[abc] = (-?[\d.]+)", faults["times is distributive over sum"]))
    assert a * max(b, c) != max(a * b, a * c)


@pytest.mark.parametrize(
    ("members", "message"),
    [({"zero": (0, 0)}, "zero has components"), ({"sum": lambda self, x: x.amin(-1)}, "sum must give")],
)
def test_a_wrong_shape_is_named(members, message):
    with pytest.raises(AssertionError, match=message):
        check_semiring(min_plus_with(**members))
