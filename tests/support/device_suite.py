"""The structure suite on a device other than the CPU."""

import copy

import pytest
import torch

from tests.structures.test_structures import SUITES
from tests.support.combinations import each_value


class OnDevice:
    """A base class that goes before a suite. Tensors are made on its `device`."""

    full_product = False
    test_the_derivations_are_the_trees = None  # It takes no scores.

    def pytest_generate_tests(self, metafunc):
        """To save time, each test gets one case in each structure, and they take turns."""
        if factors := self.factors(metafunc):
            names, cases = each_value(factors, shift=self.position(metafunc))
            metafunc.parametrize(names, [cases[self.turn % len(cases)]])

    @pytest.fixture(autouse=True)
    def _default_device(self):
        with torch.device(self.device):
            yield


def suites_on(base, names, **settings):
    """A test class for each named suite. Each has a copy of the family, with these attributes changed."""
    classes = {}
    for turn, name in enumerate(names):
        family = copy.copy(SUITES[name].family)
        vars(family).update(settings)
        members = {"family": family, "turn": turn, "__module__": base.__module__}
        classes[f"Test{name}"] = type(f"Test{name}", (base, SUITES[name]), members)
    return classes
