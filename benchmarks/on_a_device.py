"""The headline comparison on a GPU or another device, with each backend that runs there."""

from __future__ import annotations

import torch
from contenders import STRUCTURES, SUPAR, SUPAR_2O, TORCH_STRUCT, Batch, Call, peer_of
from measure import interleaved, print_table, ratio, rounded


def against_peers_on(device: torch.device, sentences: int, words: int) -> None:
    batch = Batch.full(sentences, words, device)
    backends = ("auto", "torch")
    batch.check_agreement(backends)

    def waited_for(call: Call) -> Call:
        call()  # It may have to compile.
        return lambda: (call(), torch.accelerator.synchronize(device))

    for query in ("argmax", "marginals"):
        calls = {
            (each, backend): batch.ours(each, query, backend) for each in STRUCTURES for backend in backends
        }
        calls |= batch.peers(query)
        seconds = interleaved({key: waited_for(call) for key, call in calls.items()}, rounds=5)
        rows = [
            [
                f"`{each.__name__}`",
                *(ratio(peer_of(each, seconds), seconds[each, backend]) for backend in backends),
            ]
            for each in STRUCTURES
        ]
        peers = ", ".join(
            f"{peer} {rounded(seconds[peer] * 1e3)}" for peer in (SUPAR, TORCH_STRUCT, SUPAR_2O)
        )
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
        print_table(f"`{query}` at {batch.name} on {name} (ms: {peers})", ["speed-up (ms)", *backends], rows)
