"""What several files of tests start from."""

import pytest
import torch

from semiparse import Eisner, NonProjective

on_both_back_ends = pytest.mark.parametrize("backend", ["compiled", "torch"])
on_both_solvers = pytest.mark.parametrize("structure", [Eisner, NonProjective])

EMISSION, TRANSITION = torch.zeros(2, 4, 3), torch.zeros(3, 3)
CHAIN = {"emission": EMISSION, "transition": TRANSITION}
