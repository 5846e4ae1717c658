"""The comparisons on a GPU or another device, most telling first. Each time includes the wait for it."""

from __future__ import annotations

import time

import drop_in
import torch
from contenders import STRUCTURES, SUPAR, SUPAR_2O, TORCH_STRUCT, Batch, Call, peer_of
from measure import interleaved, print_table, ratio, rounded
from with_labels import OURS, pcfg

from semiparse import Eisner

QUERIES = ("argmax", "marginals")


def compare_on(device: torch.device) -> None:
    if device.type == "cuda":
        print(f"\n## {torch.cuda.get_device_name(device)}")
        eisner_alone(device)
    against_peers(device, Batch.full(32, 40, device), ("compiled", "auto", "torch"))
    other_structures(device)
    against_peers(device, Batch.full(256, 40, device), ("compiled", "auto"))


def timed(device: torch.device, calls: dict, rounds: int = 3) -> dict:
    def waited_for(call: Call) -> Call:
        call()  # It may have to compile.
        return lambda: (call(), torch.accelerator.synchronize(device))

    return interleaved({key: waited_for(call) for key, call in calls.items()}, rounds)


def eisner_alone(device: torch.device) -> None:
    """A CUDA graph leaves out Python, so it shows the time of the kernel and of the few around it."""
    rows = []
    for batch in (Batch.full(32, 40, device), Batch.full(256, 40, device)):
        for query in QUERIES:
            call, start = batch.ours(Eisner, query), time.perf_counter()
            call()
            first = time.perf_counter() - start
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                call()
            seconds = timed(device, {"call": call, "graph": graph.replay})
            rows.append([batch.name, f"`{query}`", *(rounded(x * 1e3) for x in (first, *seconds.values()))])
    print_table("`Eisner`", ["", "", "first call, ms", "a call, ms", "as a CUDA graph, ms"], rows)


def against_peers(device: torch.device, batch: Batch, backends: tuple[str, ...]) -> None:
    batch.check_agreement(backends)
    for query in QUERIES:
        calls = {
            (each, backend): batch.ours(each, query, backend) for each in STRUCTURES for backend in backends
        }
        seconds = timed(device, calls | batch.peers(query))
        rows = [
            [f"`{each.__name__}`", *(ratio(peer_of(each, seconds), seconds[each, x]) for x in backends)]
            for each in STRUCTURES
        ]
        peers = ", ".join(
            f"{peer} {rounded(seconds[peer] * 1e3)}" for peer in (SUPAR, TORCH_STRUCT, SUPAR_2O)
        )
        print_table(f"`{query}` at {batch.name} (ms: {peers})", ["speed-up (ms)", *backends], rows)


def other_structures(device: torch.device) -> None:
    for name, calls in [
        ("`CRF`, 32×128, 20 tags", lambda: drop_in.crf(32, 128, 20, 1.0, device)[0]),
        ("`ctc_loss`, 32 × 400 frames, 60 labels", lambda: drop_in.ctc(32, 400, 60, 32, device)),
        ("`PCFG`, 4×30, 30 + 60 symbols", lambda: pcfg(4, 30, 30, 60, device).sums),
    ]:
        seconds = timed(device, calls())
        own = seconds.pop(OURS)
        rows = [[peer, ratio(each, own)] for peer, each in seconds.items()]
        print_table(f"{name}, with the backward pass", ["against", "speed-up (ms)"], rows)
