"""`Structure.compiled` shows the kernel that a query runs, and the emitters follow any valid schedule."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from semiparse import PCFG, Eisner, Eisner2O, LinearChain, NonProjective
from semiparse.backends import launcher
from semiparse.codegen import pipeline
from semiparse.codegen.schedule import LoopKind
from semiparse.codegen.scheduler import choose_schedule
from semiparse.codegen.storage import Storage
from semiparse.semirings import EntropySemiring
from tests.support.schedules import always_launch

QUERIES = {
    "max": lambda dist: dist.max,
    "argmax": lambda dist: dist.argmax,
    "margin_loss": lambda dist: dist.margin_loss([[-1, 0, 1]]),
    "kmax": lambda dist: dist.kmax(2),
    "topk": lambda dist: dist.topk(2),
    "log_partition": lambda dist: dist.log_partition,
    "marginals": lambda dist: dist.marginals,
    "sample": lambda dist: dist.sample(),
    "entropy": lambda dist: dist.entropy,
    "count": lambda dist: dist.count,
    EntropySemiring: lambda dist: dist.evaluate(EntropySemiring),
}


@pytest.fixture
def launched(monkeypatch):
    """The compilation of each kernel that is launched. It bypasses the cache of kernels."""
    compilations = []
    always_launch(monkeypatch)

    def uncached(*arguments):
        compilations.append(compilation := pipeline.compile_kernel(*arguments))
        return compilation.schedule, compilation.machine_code

    monkeypatch.setattr(launcher, "_cached_kernel", uncached)
    monkeypatch.setattr(launcher.Launcher, "plan", launcher.Launcher.plan.__wrapped__)
    return compilations


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("has_a_cost", [False, True])
def test_compiled_shows_the_kernel_that_the_query_launches(query, has_a_cost, launched):
    dist = Eisner(torch.randn(1, 3, 3))
    dist = dist.loss_augmented([[-1, 2, 0]]) if has_a_cost else dist
    QUERIES[query](dist)
    assert [each.llvm for each in launched] == [dist.compiled(query).llvm]


def test_each_stage_prints():
    compilation = Eisner(torch.randn(1, 3, 3, requires_grad=True), backend="torch").compiled("argmax")
    assert "open_r[i,j] += link_r[i,k]" in str(compilation.program)
    assert "r_comb: time = j-i; for i:vector; sum over k" in str(compilation.schedule)
    assert "for time from 0 to n:" in compilation.ir
    assert "fadd <8 x float>" in compilation.llvm
    assert "run:" in compilation.assembly


def test_what_has_no_kernel_to_show():
    with pytest.raises(ValueError, match=r"must be one of 'max', .*, not 'mbr'"):
        Eisner(torch.zeros(1, 3, 3)).compiled("mbr")
    with pytest.raises(ValueError, match="NonProjective has no rules"):
        NonProjective(torch.zeros(1, 3, 3)).compiled("argmax")


def each_nest(schedule, change):
    groups = ("prologue", "wavefront", "epilogue")
    return replace(schedule, **{group: tuple(map(change, getattr(schedule, group))) for group in groups})


def serial(schedule):
    def loops(nest, group):
        return tuple(loop._replace(kind=LoopKind.SERIAL) for loop in getattr(nest, group))

    def change(nest):
        return replace(
            nest, matmul=None, **{each: loops(nest, each) for each in ("positions", "labels", "terms")}
        )

    return each_nest(schedule, change)


def serial_and_labels_outermost(schedule):
    storage = {
        item: Storage((), each.positions, each.inner_labels + each.outer_labels, each.region)
        for item, each in schedule.storage.items()
    }
    return replace(serial(schedule), storage=storage)


def two_lanes(schedule):
    return replace(each_nest(schedule, lambda nest: replace(nest, unroll=1)), lanes=2)


SHAPES = {
    Eisner2O: {"arc": (3, 8, 8), "sib": (3, 8, 8, 8)},
    LinearChain: {"emission": (3, 7, 9), "transition": (9, 9)},
    PCFG: {"terminal": (3, 7, 2), "binary": (5, 7, 7), "root": (5,)},
}


@pytest.mark.parametrize(
    ("structure", "reschedule"),
    [
        (Eisner2O, serial),
        (Eisner2O, two_lanes),
        (LinearChain, two_lanes),
        (PCFG, serial_and_labels_outermost),
    ],
)
def test_another_schedule_gives_other_code_and_the_same_marginals(
    structure, reschedule, launched, monkeypatch
):
    scores, lengths = {name: torch.randn(shape) for name, shape in SHAPES[structure].items()}, [7, 2, 5]
    dist = structure(scores, lengths)
    usual = dist.compiled("marginals").llvm
    monkeypatch.setattr(pipeline, "choose_schedule", lambda *given: reschedule(choose_schedule(*given)))
    assert_close(dist.marginals, structure(scores, lengths, backend="torch").marginals)
    assert [each.llvm != usual for each in launched] == [True]
