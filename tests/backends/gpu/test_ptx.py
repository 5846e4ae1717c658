"""NVIDIA's assembler accepts each kernel, and keeps its values in registers."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch

from semiparse import Eisner
from semiparse.runtime import jit
from tests.support.gpu import host_threads
from tests.support.gpu.card import WITH_RULES, force_stages, plug_in
from tests.support.stand_in_device import DEVICE
from tests.support.tensors import on_device
from tests.support.user_semirings import TRACEABLE

PTXAS = Path(sysconfig.get_path("platlib"), "nvidia/cuda_nvcc/bin/ptxas")
OTHER_QUERIES = ["log_partition", "topk", "sample", "entropy", "count", "margin_loss"]

pytestmark = pytest.mark.skipif(not PTXAS.exists(), reason="ptxas is installed only on Linux")


def assemble(ptx, folder):
    """The registers on each architecture."""
    (source := folder / "kernel.ptx").write_text(ptx)
    registers = {}
    for architecture in ("sm_75", "sm_90"):
        command = [PTXAS, "--verbose", "--gpu-name", architecture, source, "-o", folder / "kernel.cubin"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " 0 bytes stack frame, 0 bytes spill stores" in report
        registers[architecture] = int(re.search(r"Used (\d+) registers", report)[1])
    assert not re.search(r"\b(atom|red)\.", ptx)
    return registers


def assemble_launches(name, queries, monkeypatch, folder):
    """Each kernel that the queries launch, retries included. None is run."""
    card, family = plug_in(monkeypatch, makes_ptx=True), WITH_RULES[name]
    monkeypatch.setattr(host_threads, "run", lambda *given: 0)
    scores = on_device(DEVICE, {part: x.float() for part, x in family.random_scores(1, 6).items()})
    for query in queries:
        getattr(family.dist(scores, backend="compiled"), query)
    kernels = {launch.llvm for launch in card.launches}
    assert len(kernels) >= 2 * len(queries)
    for llvm in kernels:
        assemble(jit.ptx(llvm).decode(), folder)


@pytest.mark.parametrize("name", WITH_RULES)
def test_the_kernels_of_the_built_in_structures(name, monkeypatch, tmp_path):
    assemble_launches(name, ["max", "marginals"], monkeypatch, tmp_path)
    family, query = WITH_RULES[name], OTHER_QUERIES[list(WITH_RULES).index(name) % len(OTHER_QUERIES)]
    assemble(family.dist(family.random_scores(1, 6)).compiled(query, "cuda").assembly, tmp_path)


def test_a_kernel_in_stages(monkeypatch, tmp_path):
    force_stages(monkeypatch)
    assemble_launches("PCFG", ["marginals"], monkeypatch, tmp_path)


@pytest.mark.parametrize("semiring", TRACEABLE)
def test_a_traced_semiring(semiring, tmp_path):
    assemble(Eisner(torch.randn(1, 6, 6)).compiled(semiring, "cuda").assembly, tmp_path)


@pytest.mark.parametrize(("query", "most_registers"), [("argmax", 48), ("marginals", 60)])
def test_eisner_has_two_barriers_for_each_width_and_its_charts_in_shared_memory(
    query, most_registers, tmp_path
):
    compilation = Eisner(torch.randn(1, 41, 41)).compiled(query, "cuda")
    assert [len(each.wavefront) for each in (compilation.schedule.inside, compilation.schedule.outside)] == [
        2,
        2,
    ]
    assert "ld.shared" in compilation.assembly
    assert assemble(compilation.assembly, tmp_path)["sm_90"] <= most_registers
