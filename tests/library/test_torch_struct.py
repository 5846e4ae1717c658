import math

import pytest
import torch
import torch_struct
from torch.testing import assert_close

from semiparse import Eisner, HeadSplitEisner2O, interop
from tests.library.oracle import random_scores

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_eisner_agrees_with_dependency_crf(multiroot, backend):
    potentials, lengths = (
        torch.randn(3, 25, 25, dtype=torch.float64, requires_grad=True),
        torch.tensor([25, 7, 16]),
    )
    peer = torch_struct.DependencyCRF(potentials, lengths, multiroot=multiroot)
    dist = Eisner(interop.arcs_from_torch_struct(potentials), lengths, multiroot, backend)
    assert_close(dist.partition, peer.partition)
    assert_close(dist.max, peer.max)
    assert_close(dist.entropy, peer.entropy)
    assert_close(interop.arcs_to_torch_struct(dist.arc_marginals), peer.marginals)
    assert_close(interop.heads_to_torch_struct(dist.argmax).double(), peer.argmax)
    assert_close(interop.heads_from_torch_struct(peer.argmax), dist.argmax)


def test_its_semirings_run_in_our_structures():
    scores = random_scores(HeadSplitEisner2O, 3, 8)
    scores["arc"][:, 2, 3] = -math.inf
    dist = HeadSplitEisner2O(scores, [7, 3, 5])
    assert_close(dist.evaluate(torch_struct.LogSemiring), dist.log_partition)
    assert_close(dist.evaluate(torch_struct.MaxSemiring), dist.max)
    assert_close(dist.evaluate(torch_struct.KMaxSemiring(3)), dist.max)  # Its `unconvert` keeps the best.
    assert_close(dist.evaluate(torch_struct.EntropySemiring), dist.entropy)
    assert_close(dict(dist.gradient(torch_struct.LogSemiring)), dict(dist.marginals))
    weights = HeadSplitEisner2O({name: part.exp() for name, part in scores.items()}, [7, 3, 5])
    assert_close(weights.evaluate(torch_struct.StdSemiring), dist.log_partition.exp())


def test_sparsemax_agrees_with_the_peers_own_parser():
    potentials = torch.randn(2, 6, 6, requires_grad=True)
    peer = torch_struct.DepTree(torch_struct.SparseMaxSemiring)
    peer.multiroot = True
    dist = Eisner(interop.arcs_from_torch_struct(potentials), multiroot=True)
    # Sparsemax is no true semiring: its sum of one term loses 1, and our goal is one sum more.
    assert_close(dist.evaluate(torch_struct.SparseMaxSemiring) + 1, peer.sum(potentials))
    assert_close(
        interop.arcs_to_torch_struct(dist.gradient(torch_struct.SparseMaxSemiring).arc),
        peer.marginals(potentials),
    )
