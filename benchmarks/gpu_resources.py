"""What `Eisner`'s GPU kernels need at 40 words, beside a CUDA kernel written by hand. It needs no GPU."""

from __future__ import annotations

import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import torch
from measure import print_table

from semiparse import Eisner
from semiparse.codegen.gpu.layout import GpuLayout

PTXAS = Path(sysconfig.get_path("platlib"), "nvidia/cuda_nvcc/bin/ptxas")
WORDS = 40
# Reference figures, in the order of the table. That kernel has a block for each sentence, and three or five
# squares of 40 × 41 floats. Its registers are from nvcc 13.0 and ptxas 12.9.
BY_HAND = {"argmax": (2, 0, 64, 32, 19_680), "marginals": (2, 2, 63, 40, 32_800)}


def registers(ptx: str, architecture: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [PTXAS, "--verbose", "--gpu-name", architecture, "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"Used (\d+) registers", report)[0])


def gpu_resources() -> None:
    if not PTXAS.exists():
        print("\nThe GPU kernels' resources were not measured, as ptxas is installed only on Linux.")
        return
    rows = []
    for query, by_hand in BY_HAND.items():
        kernel = Eisner(torch.zeros(1, WORDS + 1, WORDS + 1)).compiled(query, "cuda")
        sizes = {"chart_size": GpuLayout(kernel.program, [WORDS]).size, "stack_size": 0}
        figures = (
            len(kernel.schedule.inside.wavefront),
            len(kernel.schedule.outside.wavefront) * (query == "marginals"),
            *(registers(kernel.assembly, architecture) for architecture in ("sm_75", "sm_90")),
            kernel.machine_code.scratch(1, sizes).shared_bytes,
        )
        rows.append(
            [f"`{query}`", *(f"{own:,} / {other:,}" for own, other in zip(figures, by_hand, strict=True))]
        )
    header = [
        "ours / by hand",
        "barriers a width, inside",
        "outside",
        "registers, sm_75",
        "sm_90",
        "shared bytes",
    ]
    print_table(f"`Eisner`'s GPU kernels at {WORDS} words", header, rows)
