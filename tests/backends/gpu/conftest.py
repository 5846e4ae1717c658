from contextlib import contextmanager

import pytest
import torch

from tests.support.gpu.card import needs_host_threads, plug_in
from tests.support.parameters import ON_A_GPU
from tests.support.stand_in_device import DEVICE, log


class StandIn:
    device = DEVICE

    def __init__(self, monkeypatch):
        self.card = plug_in(monkeypatch)

    @contextmanager
    def without_waiting(self):
        log.clear()
        yield
        assert not log.waits

    def captured(self, step):
        """What the step returns, and a function that computes that again in place, as a CUDA graph does."""
        step()
        with self.card.capture() as replay:
            return step(), replay


class Cuda:
    device = torch.device("cuda", 0)

    @contextmanager
    def without_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def captured(self, step):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            results = step()
        return results, graph.replay


@pytest.fixture(
    params=[pytest.param("stand-in", marks=needs_host_threads), pytest.param("cuda", marks=ON_A_GPU)]
)
def gpu(request, monkeypatch):
    return Cuda() if request.param == "cuda" else StandIn(monkeypatch)


@pytest.fixture
def card(monkeypatch):
    return plug_in(monkeypatch)
