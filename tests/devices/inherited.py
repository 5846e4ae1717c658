"""The inherited suite again, somewhere else."""

import copy

import pytest
import torch

from tests.library import test_structures

SUITES = {
    name.removeprefix("Test"): each for name, each in vars(test_structures).items() if name[:4] == "Test"
}
WITH_RULES = [name for name, suite in SUITES.items() if suite.family.has_rules]


class Elsewhere:
    """A base that goes before a suite. Tensors are made on its `device`."""

    test_the_derivations_are_the_trees = None  # It has no scores.

    @pytest.fixture(autouse=True)
    def _on_the_device(self):
        with torch.device(self.device):
            yield


class TwoCases(Elsewhere):
    """For where it is slow: two of the pairs of a kind of scores and a root mode."""

    def cases(self, test):
        return [
            ("forbidden", False),
            ("shared" if self.family.shareable else "ties", self.family.root_modes[-1]),
        ]

    def variety(self, metafunc):
        if "kind" not in metafunc.fixturenames:
            return [("multiroot", self.family.root_modes[-1:])]
        metafunc.parametrize(("kind", "multiroot"), self.cases(metafunc.function.__name__))
        return []


def again(base, names, **settings):
    """A test class for each of these suites, by its name. Each gets its own family, with these settings."""
    classes = {}
    for name in names:
        family = copy.copy(SUITES[name].family)
        vars(family).update(settings)
        members = {"family": family, "__module__": base.__module__}
        classes[f"Test{name}"] = type(f"Test{name}", (base, SUITES[name]), members)
    return classes
