"""`max_bytes` bounds all that a query takes: charts, results, temporaries and the backward pass."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from semiparse import CKY, PCFG, LinearChain
from tests.library.common import on_both_back_ends
from tests.library.peaks import LOSSES, MIB, QUERIES

LIMIT = {"max_bytes": 64 * MIB}


@on_both_back_ends
def test_a_thousand_dense_trees_are_refused(backend):
    dist = CKY(torch.randn(8, 40, 40, 10), backend=backend, **LIMIT)
    with pytest.raises(MemoryError, match="1,000 trees of 40 words"):
        dist.topk(1000)
    assert dist.topk(10)["bracket"].sum() == 10 * 8 * 79


@on_both_back_ends
def test_a_copy_of_a_shared_grammar_for_each_best_tree_is_refused(backend):
    grammar = {"binary": torch.randn(30, 90, 90), "root": torch.randn(30)}
    with pytest.raises(MemoryError, match="smaller batch"):
        _ = PCFG(grammar | {"terminal": torch.randn(256, 5, 60)}, backend=backend, **LIMIT).argmax


@on_both_back_ends
def test_a_backward_pass_that_cannot_fit_is_refused_before_the_forward_one(backend):
    scores = {"emission": torch.randn(32, 4, 800), "transition": torch.randn(800, 800, requires_grad=True)}
    with pytest.raises(MemoryError, match="raise max_bytes"):
        _ = LinearChain(scores, backend=backend, **LIMIT).entropy


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(
    ("structure", "backend"), [("LinearChain", "compiled"), ("CKY", "compiled"), ("Eisner", "torch")]
)
def test_a_query_is_refused_or_stays_within_the_limit(structure, backend):
    child = subprocess.run(
        [sys.executable, "-m", "tests.library.peaks", structure, backend, *QUERIES, *LOSSES],
        env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    shares = json.loads(child.stdout)
    assert len(shares) == len(QUERIES | LOSSES)
    assert {query: share for query, share in shares.items() if share > 1} == {}
