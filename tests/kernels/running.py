"""The three ways to run a kernel."""

import os
from unittest import mock

import numpy as np
import pytest
import torch

from semiparse.kernels.interpreter import interpret
from semiparse.kernels.native import Function


def interpreted(kernel, tasks, **arguments):
    interpret(kernel, arguments, range(tasks))


def compiled(kernel, tasks, **arguments):
    Function(kernel)(tasks, **arguments)


def in_triton(kernel, tasks, **arguments):
    """By Triton's interpreter, on copies of the arrays."""
    triton_function = pytest.importorskip("semiparse.kernels.triton_function")
    copies = {name: torch.from_numpy(x.copy()) for name, x in arguments.items() if isinstance(x, np.ndarray)}
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        triton_function.TritonFunction(kernel)(tasks, torch.device("cpu"), arguments | copies)
    for name, copy in copies.items():
        arguments[name][...] = copy.numpy()


each_way = pytest.mark.parametrize("run", [interpreted, compiled, in_triton])
