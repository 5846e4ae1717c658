"""What several files of tests start from."""

import pytest
import torch

on_both_back_ends = pytest.mark.parametrize("backend", ["compiled", "torch"])

EMISSION, TRANSITION = torch.zeros(2, 4, 3), torch.zeros(3, 3)
CHAIN = {"emission": EMISSION, "transition": TRANSITION}
