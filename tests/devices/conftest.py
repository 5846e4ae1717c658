import pytest
import torch

from tests.devices import stand_in


class HostGenerator(torch.Generator):
    def __new__(cls, device=None):
        return cls.__base__()


@pytest.fixture
def log(monkeypatch):
    """What the stand-in device is asked to do. PyTorch has no generator for it, so it gets the CPU's."""
    monkeypatch.setattr(torch, "Generator", HostGenerator)
    stand_in.log.clear()
    return stand_in.log


@pytest.fixture
def interpreting(monkeypatch):
    """Triton interprets its kernels, and on the stand-in device too."""
    pytest.importorskip("triton")
    from semiparse.kernels.triton_function import TritonFunction

    def held(function, *arguments, values=TritonFunction._values):
        stand_in.log.launches.append(function.kernel.name)
        return (getattr(value, "held", value) for value in values(function, *arguments))

    monkeypatch.setattr(TritonFunction, "_values", held)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
