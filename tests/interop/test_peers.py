"""Results equal those of torch-struct and pytorch-crf, through the converters in `interop`."""

import math

import pytest
import torch
import torch_struct
import torchcrf
from torch.testing import assert_close

from semiparse import CKY, PCFG, Eisner, HeadSplitEisner, LinearChain, SemiMarkov, interop
from tests.support.brute_force import random_scores
from tests.support.families import Grammar, Segments, Tags
from tests.support.parameters import on_both_backends

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")


@pytest.mark.parametrize("multiroot", [False, True])
@on_both_backends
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
    scores = random_scores(HeadSplitEisner, 3, 8)
    scores["arc"][:, 2, 3] = -math.inf
    dist = HeadSplitEisner(scores, [7, 3, 5])
    assert_close(dist.evaluate(torch_struct.LogSemiring), dist.log_partition)
    assert_close(dist.evaluate(torch_struct.MaxSemiring), dist.max)
    assert_close(dist.evaluate(torch_struct.KMaxSemiring(3)), dist.max)  # Its `unconvert` keeps the best.
    assert_close(dist.evaluate(torch_struct.EntropySemiring), dist.entropy)
    assert_close(dict(dist.gradient(torch_struct.LogSemiring)), dict(dist.marginals))
    weights = HeadSplitEisner({name: part.exp() for name, part in scores.items()}, [7, 3, 5])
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


def leaves(scores):
    return {name: part.requires_grad_() for name, part in scores.items()}


@on_both_backends
def test_a_chain_agrees_with_linear_chain_crf(backend):
    scores, lengths = leaves(Tags(LinearChain, tags=5).random_scores(3, 10)), torch.tensor([9, 2, 5])
    dist, edges = (
        LinearChain(scores, lengths, backend=backend),
        interop.chain_to_torch_struct(scores, lengths),
    )
    peer = torch_struct.LinearChainCRF(edges, lengths)
    assert_close((dist.partition, dist.max, dist.entropy), (peer.partition, peer.max, peer.entropy))
    assert_close(dist.marginals.transition, peer.marginals.sum(1).mT)
    assert_close(interop.tags_to_torch_struct(dist.argmax, 5).double(), peer.argmax)
    assert_close(interop.tags_from_torch_struct(peer.argmax), dist.argmax)


@on_both_backends
@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (interop.EdgeChain, torch_struct.LinearChainCRF, (3, 8, 4, 4)),
        (interop.EdgeSemiMarkov, torch_struct.SemiMarkovCRF, (3, 8, 4, 3, 3)),
    ],
)
def test_potentials_on_edges_are_taken_as_they_are(ours, theirs, shape, backend):
    edges, lengths = torch.randn(shape).double().requires_grad_(), torch.tensor([9, 9, 9])
    dist, peer = ours(edges, lengths - 1, backend=backend), theirs(edges, lengths)
    assert_close((dist.partition, dist.max), (peer.partition, peer.max))
    assert_close((dist.marginals.edge, dist.argmax.edge), (peer.marginals, peer.argmax))


@on_both_backends
def test_segments_agree_with_semi_markov_crf(backend):
    scores = leaves(Segments(SemiMarkov, longest=3, tags=3).random_scores(2, 9))
    dist = SemiMarkov(scores, backend=backend)
    peer = torch_struct.SemiMarkovCRF(interop.semi_markov_to_torch_struct(scores))
    assert_close((dist.partition, dist.max), (peer.partition, peer.max))
    for ours, theirs in [(dist.marginals, peer.marginals), (dist.argmax, peer.argmax)]:
        assert_close(dict(ours), dict(interop.segments_from_torch_struct(theirs)))


@on_both_backends
def test_cky_agrees_with_tree_crf(backend):
    bracket, lengths = torch.randn(3, 9, 9, 2).double().requires_grad_(), torch.tensor([9, 2, 5])
    dist, peer = CKY(bracket, lengths, backend=backend), torch_struct.TreeCRF(bracket, lengths)
    assert_close((dist.partition, dist.max, dist.entropy), (peer.partition, peer.max, peer.entropy))
    assert_close((dist.marginals.bracket, dist.argmax.bracket), (peer.marginals, peer.argmax))


@on_both_backends
def test_a_grammar_agrees_with_sent_cfg(backend):
    scores, lengths = leaves(Grammar(PCFG, 2, 3).random_scores(3, 9)), torch.tensor([8, 2, 5])
    del scores["bracket"]
    potentials = interop.grammar_to_torch_struct(scores)
    dist = PCFG(interop.grammar_from_torch_struct(potentials), lengths, backend=backend)
    peer = torch_struct.SentCFG(potentials, lengths)
    assert_close((dist.partition, dist.max), (peer.partition, peer.max))
    for ours, theirs in [(dist.marginals, peer.marginals), (dist.argmax, peer.argmax)]:
        assert_close(dict(ours), dict(interop.grammar_from_torch_struct(theirs)))
        assert_close(interop.grammar_to_torch_struct(ours), tuple(theirs))


def test_a_chain_agrees_with_pytorch_crf():
    crf, emission, lengths = torchcrf.CRF(7, batch_first=True), torch.randn(3, 9, 7), torch.tensor([9, 1, 5])
    parts = {"transition": crf.transitions, "start": crf.start_transitions, "end": crf.end_transitions}
    dist, mask = LinearChain(parts | {"emission": emission}, lengths), torch.arange(9) < lengths[:, None]
    tags = torch.randint(7, (3, 9))
    assert_close(dist.log_prob(tags), crf(emission, tags, mask, reduction="none"))
    assert [row[row >= 0].tolist() for row in dist.argmax] == crf.decode(emission, mask)
