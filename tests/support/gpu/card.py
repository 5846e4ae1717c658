"""Make the stand-in device a GPU, whose kernels run on host threads or in the IR's interpreter."""

import platform
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace

import pytest
import torch

from semiparse.backends import dispatch
from semiparse.backends.gpu import launcher, stages
from semiparse.codegen.gpu import pipeline
from semiparse.distribution import state
from semiparse.ir.interpreter import interpret
from semiparse.runtime import cuda, jit
from tests.structures.test_structures import SUITES
from tests.support import stand_in_device
from tests.support.gpu.driver import HIGH, Driver
from tests.support.stand_in_device import DEVICE, log

WITH_RULES = {name: suite.family for name, suite in SUITES.items() if suite.family.has_rules}

needs_host_threads = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("cc"), reason="it needs POSIX barriers and a C compiler"
)


@dataclass
class Card:
    """The stand-in driver's state. Threads are slow here, so a block has few unless a test asks for more."""

    most_threads: int = 64
    shared_bytes: int = 99 * 2**10
    multiprocessors: int = 4
    is_initialised: bool = False
    sources: dict = field(default_factory=dict)  # The LLVM of each PTX.
    modules: dict = field(default_factory=dict)
    streams: dict = field(
        default_factory=lambda: {HIGH + 1: 0, HIGH + 2: 0, HIGH + 3: 1}
    )  # To their devices.
    stream: int = HIGH + 1  # PyTorch's current one.
    launches: list = field(default_factory=list)

    @contextmanager
    def capture(self):
        """Like a CUDA graph, it yields a function that repeats the device's work, but not the host's."""
        log.clear()
        graph = log.graph = []
        try:
            yield lambda: [work() for work in graph]
        finally:
            log.graph = None
        assert not log.waits


def plug_in(monkeypatch, makes_ptx=False):
    """Unless it `makes_ptx`, which doubles the time that compiling takes, the LLVM stands for that."""
    card, compile_ptx = Card(), jit.ptx
    library = Driver(card).as_library()

    def ptx(llvm):
        _SOURCES[code := compile_ptx(llvm) if makes_ptx else llvm.encode()] = llvm
        return code

    card.sources = _SOURCES
    monkeypatch.setattr(jit, "ptx", ptx)
    monkeypatch.setattr(cuda, "ctypes", SimpleNamespace(**vars(cuda.ctypes) | {"CDLL": lambda name: library}))
    monkeypatch.setattr(dispatch, "is_gpu", lambda device: device.type == DEVICE.type)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=card.stream))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: log.graph is not None)
    monkeypatch.setattr(torch, "Generator", stand_in_device.HostGenerator)
    monkeypatch.setattr(launcher, "_cached_kernel", cache(_COMPILE) if makes_ptx else _KERNELS)
    monkeypatch.setattr(state, "solver_for", cache(dispatch.solver_for.__wrapped__))
    for owner, name in [(cuda, "_driver"), (cuda, "card_of"), (cuda, "_load"), (state, "_plan")]:
        monkeypatch.setattr(owner, name, cache(getattr(owner, name).__wrapped__))
    log.clear()
    return card


_COMPILE = launcher._cached_kernel.__wrapped__
_KERNELS, _SOURCES = cache(_COMPILE), {}


def force_stages(monkeypatch):
    """Launch each phase by itself, on several blocks, and leave every product to BLAS."""
    monkeypatch.setattr(launcher, "_STAGE_TERMS", 1)
    monkeypatch.setattr(launcher.GpuLauncher, "_plan", launcher.GpuLauncher._plan.__wrapped__)


def interpret_kernels(monkeypatch):
    """After `plug_in`. It returns a list that gains the name of each kernel that the interpreter runs."""
    names = []

    class WithItsIR(cuda.GpuKernel):
        def __init__(self, kernel, llvm):
            super().__init__(kernel, llvm)
            self.ir = kernel

    def interpreted(plan, problem, arguments):
        arrays = {name: x.held.detach().numpy() for name, x in arguments.items() if torch.is_tensor(x)}
        kernel, tasks, kept = plan.kernel.ir, range(plan.grid.tasks), {}

        def run(**integers):
            names.append(kernel.name)
            interpret(kernel, plan.sizes | arguments | arrays | integers, tasks, kept, plan.sizes["threads"])

        return SimpleNamespace(run=run)

    monkeypatch.setattr(pipeline, "GpuKernel", WithItsIR)
    monkeypatch.setattr(launcher, "Launch", interpreted)
    monkeypatch.setattr(stages, "Launch", interpreted)
    monkeypatch.setattr(launcher, "_cached_kernel", cache(_COMPILE))
    return names
