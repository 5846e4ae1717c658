"""Compiling Triton's kernels for cards that are not here."""

import re

import pytest

triton = pytest.importorskip("triton")
GPUTarget = triton.backends.compiler.GPUTarget

CARDS = {
    "sm_75": GPUTarget("cuda", 75, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def check_it_compiles(function, card):
    """The check for races takes a lane to be one thread, so that is checked too."""
    stages = function.compile_for(CARDS[card]).asm
    assert stages["hsaco" if card.startswith("gfx") else "cubin"].startswith(b"\x7fELF")
    layouts = re.findall(
        r"sizePerThread = \[(\d+)\], threadsPerWarp = \[(\d+)\], warpsPerCTA = \[(\d+)\]", stages["ttgir"]
    )
    threads = [(int(each), int(warp) * int(warps)) for each, warp, warps in layouts]
    assert threads == ([(1, function.kernel.lanes)] if "tensor<" in stages["ttgir"] else [])
    assert _writes_and_barriers(stages["ttgir"]) == _writes_and_barriers(stages["ttir"])


def _writes_and_barriers(code):
    """In order, with the number of loads before each."""
    between = re.split(r"(tt\.store|\w+\.barrier)", code)
    return [each if number % 2 else each.count("tt.load") for number, each in enumerate(between)]
