"""The spanning-tree solvers, above all where a determinant would fail. `tests/structures` has the rest."""

import math
from fractions import Fraction

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from semiparse import UNKNOWN, NonProjective
from tests.support.combinations import pairwise
from tests.support.families import Spanning
from tests.support.parameters import BACKENDS, on_both_backends

in_both_root_modes = pytest.mark.parametrize("multiroot", [False, True])

SOLVERS = {"backend": BACKENDS, "multiroot": [False, True]}
FAMILY = Spanning(NonProjective)
LENGTHS = [6, 1, 2, 3, *[4] * 8, *[5] * 8, 6]


def nothing(arc, mask):
    pass


def some_arcs(arc, mask):
    arc[torch.rand_like(arc) < 0.4] = mask


def all_but_the_root_for_one_word(arc, mask):
    for matrix, n in zip(arc, LENGTHS, strict=True):
        matrix[1:, torch.randint(1, n + 1, ())] = mask


def all_but_the_root_and_each_other_for_two_words(arc, mask):
    for matrix, n in zip(arc, LENGTHS, strict=True):
        order = torch.randperm(n) + 1
        matrix[order[2:, None], order[:2]] = mask


def all_but_the_root_for_two_words(arc, mask):
    arc[:, 1:, 2:4] = mask


def every_way_into_a_cycle(arc, mask):
    arc[::2, [0, 3, 4, 5, 6], 1:3] = mask


EDITS = [
    nothing,
    some_arcs,
    all_but_the_root_for_one_word,
    all_but_the_root_and_each_other_for_two_words,
    all_but_the_root_for_two_words,
    every_way_into_a_cycle,
]


def edited(edit, scale=1, mask=-math.inf):
    arc = torch.randn(len(LENGTHS), 7, 7) * scale
    edit(arc, mask)
    return arc


def brute_force(arc, multiroot):
    return FAMILY.sentences({"arc": arc.double()}, LENGTHS, multiroot, 7)


def assert_near(actual, expected, atol=2e-5):
    assert_close(actual, torch.stack(list(expected)), atol=atol, rtol=1e-6, check_dtype=False)


@pairwise(SOLVERS | {"scale": [1, 100], "edit": EDITS})
def test_every_query_equals_brute_force_in_float32(backend, multiroot, scale, edit):
    arc = edited(edit, scale)
    dist, sentences = NonProjective(arc, LENGTHS, multiroot, backend), brute_force(arc, multiroot)
    assert_near(dist.log_partition, (s.log_partition for s in sentences), atol=1e-4)
    assert_near(dist.marginals.arc, (s.marginal("arc") for s in sentences))
    assert_near(dist.entropy, (s.cross_entropy(s) for s in sentences))
    assert dist.count.tolist() == [s.allowed.sum() for s in sentences]

    ranked = [torch.cat([s.scores, torch.full((30,), -math.inf)]).topk(30).values for s in sentences]
    assert_near(dist.kmax(30).T, ranked)
    assert_near(dist.score(dist.topk(30)).T, ranked, atol=1e-4)
    assert_near(dist.score(dist.argmax), (each[0] for each in ranked), atol=1e-4)
    assert_near(dist.log_prob(dist.argmax), (s.log_probs.max() for s in sentences), atol=1e-4)

    samples = dist.sample(2000)
    assert torch.equal(dist.score(samples).isfinite().all(0), dist.count > 0)
    assert_near(dist.parts(samples).arc.mean(0), (s.marginal("arc") for s in sentences), atol=0.06)

    gains = [(s.parts["arc"] * s.marginal("arc")).sum((1, 2)).where(s.allowed, 0).max() for s in sentences]
    assert_near((dist.parts(dist.mbr).arc * dist.marginals.arc).sum((1, 2)), gains, atol=1e-4)

    gold = torch.stack([s.rows[(torch.rand(len(s.rows)) + s.allowed).argmax()] for s in sentences])
    known = gold.masked_fill(torch.rand(gold.shape) < 0.6, UNKNOWN).where(gold >= 0, -1)
    masses = (s.log_probs[s.agrees_with(y)].logsumexp(0) for s, y in zip(sentences, known, strict=True))
    assert_near(dist.log_prob(known), masses, atol=2e-4)
    kept = dist.count > 0
    losses = [
        (s.scores + s.costs(y, {})).max() - s.scores[s.index(y)] for s, y in zip(sentences, gold, strict=True)
    ]
    alive = NonProjective(arc[kept], torch.tensor(LENGTHS)[kept], multiroot, backend)
    assert_near(alive.margin_loss(gold[kept]), torch.stack(losses)[kept], atol=1e-4)


@pairwise(SOLVERS | {"scale": [1, 100], "edit": EDITS[:4]})
def test_kl_is_infinite_just_where_q_forbids_a_tree_however_unlikely(backend, multiroot, scale, edit):
    p = edited(edit, scale)
    q = (torch.randn_like(p) * scale).masked_fill(torch.rand_like(p) < 0.05, -math.inf)
    expected = (
        torch.tensor(math.inf) if (s.allowed & ~t.allowed).any() else s.cross_entropy(t) - s.cross_entropy(s)
        for s, t in zip(brute_force(p, multiroot), brute_force(q, multiroot), strict=True)
    )
    p, q = (NonProjective(each, LENGTHS, multiroot, backend) for each in (p, q))
    assert_near(p.kl(q), expected)


@on_both_backends
def test_q_may_forbid_an_arc_that_p_allows_but_no_tree_has(backend):
    p = torch.randn(50, 6, 6)
    p[:, [0, 1, 2, 5], 3:5] = -math.inf
    p[:, 2, 3:5] = 0  # Words 3 and 4 lie below word 2, so neither can head it.
    q = p.clone()
    q[:, 3:5, 2] = -math.inf
    assert_close(NonProjective(p, backend=backend).kl(NonProjective(q, backend=backend)), torch.zeros(50))


@pairwise(SOLVERS | {"edit": EDITS[1:4], "mask": [-1e4, -1e9, torch.finfo().min]})
def test_an_avoidable_mask_is_like_minus_infinity(backend, multiroot, edit, mask):
    arc = edited(edit)
    kept = NonProjective(arc, LENGTHS, multiroot).count > 0
    arc, lengths = arc[kept], torch.tensor(LENGTHS)[kept]
    dist, strict = (NonProjective(each, lengths, multiroot, backend) for each in (arc.clamp(min=mask), arc))
    for query in ("log_partition", "arc_marginals", "entropy", "argmax"):
        assert_close(getattr(dist, query), getattr(strict, query))
    exists = strict.kmax(5).isfinite()
    assert_close(dist.topk(5)[exists], strict.topk(5)[exists])
    assert strict.score(dist.sample(50)).isfinite().all()


@on_both_backends
@in_both_root_modes
@pytest.mark.parametrize("edit", EDITS[4:])
@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_a_mask_in_every_tree_is_a_score_like_any_other(backend, multiroot, edit, mask):
    arc = edited(edit, mask=mask)
    dist, sentences = NonProjective(arc, LENGTHS, multiroot, backend), brute_force(arc, multiroot)
    assert_near(dist.marginals.arc, (s.marginal("arc") for s in sentences), atol=1e-3)
    assert_near(dist.entropy, (s.cross_entropy(s) for s in sentences), atol=1e-3)
    assert_near(dist.log_prob(dist.argmax), (s.log_probs.max() for s in sentences), atol=1e-3)


# Where all scores tie, some differences of adjoints are exactly 0.
@pairwise(SOLVERS | {"edit": EDITS[2:4], "scale": [0, 1]})
def test_derivatives_where_a_pivot_is_zero(backend, multiroot, edit, scale):
    arc = edited(edit, scale).double().requires_grad_()

    def queries(arc):
        dist = NonProjective(arc, LENGTHS, multiroot, backend)
        return dist.log_partition, dist.marginals.arc, dist.entropy

    assert gradcheck(queries, arc, fast_mode=True)
    assert gradgradcheck(queries, arc, fast_mode=True)


@on_both_backends
@in_both_root_modes
@pytest.mark.parametrize("size", [2, 4])
def test_the_marginals_of_one_word_have_a_gradient_of_zero(backend, multiroot, size):
    arc = torch.randn(2, size, size, requires_grad=True)
    marginals = NonProjective(arc, [1, 1], multiroot, backend).marginals.arc
    (gradient,) = torch.autograd.grad(marginals[:, 0, 1].sum(), arc)
    assert_close(gradient, torch.zeros_like(arc))


@pairwise(SOLVERS | {"tied": [False, True], "edit": EDITS[:4]})
def test_a_large_k_lists_every_tree_once_and_in_order(backend, multiroot, tied, edit):
    arc = edited(edit)
    arc = arc.round() if tied else arc
    chosen = slice(4, 8 if backend == "torch" else 20)
    dist = NonProjective(arc[chosen], LENGTHS[chosen], multiroot, backend)
    trees, scores = dist.topk(1300), dist.kmax(1300)
    assert (scores[1:] <= scores[:-1]).all()
    assert_close(dist.score(trees), scores)
    for rows, sentence in zip(trees.unbind(1), brute_force(arc, multiroot)[chosen], strict=True):
        assert sorted(rows[rows[:, 1] >= 0].tolist()) == sorted(sentence.rows[sentence.allowed].tolist())


@in_both_root_modes
def test_the_backends_agree_on_the_k_best_on_long_sentences(multiroot):
    arc = torch.randn(3, 26, 26, dtype=torch.float64)
    arc[1:].masked_fill_(torch.rand(2, 26, 26) < 0.7, -math.inf)
    compiled, pytorch = (NonProjective(arc, [25, 17, 25], multiroot, each) for each in ("compiled", "torch"))
    assert_close(compiled.topk(25), pytorch.topk(25))


@pairwise(SOLVERS | {"scale": [1, 10, 100]})
def test_float32_stays_precise_on_long_sentences(backend, multiroot, scale):
    arc = torch.randn(2, 151, 151) * scale
    dist = NonProjective(arc, multiroot=multiroot, backend=backend)
    precise = NonProjective(arc.double(), multiroot=multiroot, backend="torch")
    assert_near(dist.marginals.arc, precise.marginals.arc)
    assert_near(dist.log_partition, precise.log_partition)
    assert (dist.marginals.arc >= 0).all()
    assert_close(dist.argmax, precise.argmax)


@on_both_backends
@in_both_root_modes
def test_the_marginals_are_those_of_the_matrix_tree_theorem(backend, multiroot):
    arc = torch.randn(2, 41, 41, dtype=torch.float64, requires_grad=True)
    from_root, among_words = arc[:, :1, 1:].exp(), arc[:, 1:, 1:].exp()
    laplacian = (among_words.sum(1) + from_root[:, 0] * multiroot).diag_embed() - among_words
    expected = (laplacian if multiroot else torch.cat([from_root, laplacian[:, 1:]], dim=1)).logdet()
    dist = NonProjective(arc, multiroot=multiroot, backend=backend)
    assert_close(dist.log_partition, expected)
    assert_close(dist.marginals.arc, torch.autograd.grad(expected.sum(), arc)[0])


def count_by_fractions(allowed):
    """The trees in which position 0 may have any number of dependents, with no rounding."""
    n = len(allowed)
    weights, count = [[Fraction(int(each)) for each in row] for row in allowed.tolist()], 1
    for k in range(n - 1, 0, -1):
        pivot = sum(weights[h][k] for h in range(k))
        count *= pivot
        for h in range(k if pivot else 0):
            weights[h] = [a + weights[h][k] * b / pivot for a, b in zip(weights[h], weights[k], strict=True)]
    return count


@on_both_backends
def test_counts_are_exact_up_to_2_to_the_53(backend):
    lengths = range(9, 15)
    for multiroot in (False, True):
        dist = NonProjective(torch.zeros(6, 15, 15), lengths, multiroot, backend)
        assert dist.count.tolist() == [(n + multiroot) ** (n - 1) for n in lengths]
    allowed = torch.rand(8, 18, 18) < 0.5
    expected = [count_by_fractions(each) for each in allowed]
    assert sum(2**45 < each < 2**53 for each in expected) >= 4
    counts = NonProjective(allowed.log(), multiroot=True, backend=backend).count.tolist()
    assert all(count == exact for count, exact in zip(counts, expected, strict=True) if exact <= 2**53)


@on_both_backends
def test_a_count_past_float64_is_infinite_and_its_logarithm_is_not(backend):
    dist = NonProjective(torch.zeros(1, 151, 151), backend=backend)
    assert dist.count.item() == math.inf
    assert dist.log_count.item() == pytest.approx(149 * math.log(150), abs=1e-9)


@on_both_backends
def test_a_huge_score_in_no_tree_has_no_effect(backend):
    arc = torch.randn(2, 6, 6)
    arc[:, [0, 1, 4, 5], 3] = arc[:, 3, 2] = -math.inf  # Only word 2 can head word 3.
    expected = NonProjective(arc.clone())
    arc[:, 3, 2] = 1e5
    dist = NonProjective(arc, backend=backend)
    for query in ("log_partition", "arc_marginals", "argmax"):
        assert_close(getattr(dist, query), getattr(expected, query))
