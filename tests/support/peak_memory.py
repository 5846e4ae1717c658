"""The peak memory of each query, as Linux counts it."""

import ctypes
import re
from pathlib import Path

import torch

import semiparse
from semiparse.runtime import scratch
from semiparse.semirings import EntropySemiring

# The shapes for one sentence, and of the parts that all share.
CASES = {
    "Eisner": ({"arc": (21, 21)}, {}),
    "LinearChain": ({"emission": (20, 100)}, {"transition": (100, 100)}),
    "CKY": ({"bracket": (15, 15, 10)}, {}),
    "Alignment": ({"match": (40, 30)}, {"open": ()}),
}
QUERIES = {
    "argmax": lambda dist, gold: dist.argmax,
    "topk": lambda dist, gold: dist.topk(8 if dist.backend == "compiled" else 2),  # PyTorch's search is slow.
    "kmax": lambda dist, gold: dist.kmax(8),
    "sample": lambda dist, gold: dist.sample(8),
    "marginals": lambda dist, gold: dist.marginals,
    "mbr": lambda dist, gold: dist.mbr,
    "count": lambda dist, gold: dist.count,
    "evaluate": lambda dist, gold: dist.evaluate(EntropySemiring),
    "chart": lambda dist, gold: dist.chart(EntropySemiring),
}
LOSSES = {
    "log_partition": lambda dist, gold: dist.log_partition,
    "log_prob": lambda dist, gold: dist.log_prob(gold),
    "margin_loss": lambda dist, gold: dist.margin_loss(gold),
    "expected_cost": lambda dist, gold: dist.expected_cost(gold),
    "entropy": lambda dist, gold: dist.entropy,
    "kl": lambda dist, gold: dist.kl(dist),
    "rsample": lambda dist, gold: sum(part.square().sum() for part in dist.rsample().values()),
}
MIB = 2**20
M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak(name, query, backend, batch_size, max_bytes):
    """The most memory that the query and any backward pass added to the process, or 0 if it was refused."""
    own, shared = CASES[name]
    scores = {part: torch.randn(batch_size, *shape) for part, shape in own.items()}
    scores |= {part: torch.randn(shape) for part, shape in shared.items()}
    structure = getattr(semiparse, name)
    gold = structure(scores).argmax if query in LOSSES else None
    dist = structure(
        {part: each.requires_grad_(query in LOSSES) for part, each in scores.items()},
        backend=backend,
        max_bytes=max_bytes,
    )
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = resident("VmRSS")
    try:
        result = (QUERIES | LOSSES)[query](dist, gold)
        if query in LOSSES:
            result.sum().backward()
    except MemoryError:
        return 0
    return resident("VmHWM") - before


def share_of_the_limit(name, query, backend):
    """The memory taken, as a share of a limit that is a little under what the query takes with no limit."""

    def warm_peak(batch_size, limit):
        """Compiling is not counted, and both the batch size and the limit may choose another kernel."""
        peak(name, query, backend, batch_size, limit)
        scratch.release()
        return peak(name, query, backend, batch_size, limit)

    batch_size = 32
    while (taken := warm_peak(batch_size, 2**33)) < 12 * MIB and batch_size < 2**12:
        batch_size *= 4 if taken < 3 * MIB else 2
    limit = max(int(0.9 * taken), 8 * MIB)
    return warm_peak(batch_size, limit) / limit


def assert_within_the_limit(name, backend, queries):
    """Run it in a new process: it makes malloc return every large block to the system once freed."""
    assert ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**16)
    torch.set_num_threads(1)
    shares = {query: share_of_the_limit(name, query, backend) for query in queries}
    assert all(round(share, 2) <= 1 for share in shares.values()), shares
