"""The structure suite on a device other than the CPU."""

import copy

import pytest
import torch

from tests.structures.test_structures import SUITES


class OnDevice:
    """A base class that goes before a suite. Tensors are made on its `device`."""

    full_product = False
    test_the_derivations_are_the_trees = None  # It takes no scores.

    @pytest.fixture(autouse=True)
    def _default_device(self):
        with torch.device(self.device):
            yield


def suites_on(base, names, **settings):
    """A test class for each named suite. Each has a copy of the family, with these attributes changed."""
    classes = {}
    for name in names:
        family = copy.copy(SUITES[name].family)
        vars(family).update(settings)
        members = {"family": family, "__module__": base.__module__}
        classes[f"Test{name}"] = type(f"Test{name}", (base, SUITES[name]), members)
    return classes
