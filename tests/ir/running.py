"""The two ways to run a kernel."""

import pytest

from semiparse.ir.interpreter import interpret
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.runtime.cpu import compile_ir


def interpreted(kernel, tasks, **arguments):
    interpret(verify(eliminate_dead_code(kernel)), arguments, range(tasks))


def compiled(kernel, tasks, **arguments):
    compile_ir(kernel).run(tasks, arguments)


each_way = pytest.mark.parametrize("run", [interpreted, compiled])
