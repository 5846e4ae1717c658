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
