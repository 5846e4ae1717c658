"""The two ways to run a kernel."""

import pytest

from semiparse.kernels.interpreter import interpret
from semiparse.kernels.native import Function


def interpreted(kernel, tasks, **arguments):
    interpret(kernel, arguments, range(tasks))


def compiled(kernel, tasks, **arguments):
    Function(kernel)(tasks, **arguments)


both_ways = pytest.mark.parametrize("run", [interpreted, compiled])
