"""The two ways to run a kernel."""

import pytest

from semiparse.ir.interpreter import interpret
from semiparse.runtime.cpu import CompiledKernel


def interpreted(kernel, tasks, **arguments):
    interpret(kernel, arguments, range(tasks))


def compiled(kernel, tasks, **arguments):
    CompiledKernel(kernel)(tasks, **arguments)


each_way = pytest.mark.parametrize("run", [interpreted, compiled])
