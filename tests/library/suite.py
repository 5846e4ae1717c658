"""What must hold for every dependency structure. A test class inherits it and names its `structure`."""

import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from semiparse import UNKNOWN
from tests.library import oracle

LENGTHS = [6, 1, 4, 2, 5, 3, 6, 3]
SIZE = 8  # One more than any sentence needs.


class Case:
    """A batch of mixed lengths with NaN in every unusable entry, and its brute-force twin."""

    def __init__(self, structure, multiroot, backend, kind):
        scores = oracle.random_scores(structure, len(LENGTHS), SIZE)
        if kind == "ties":
            scores = {name: part.round().clamp(0, 1) for name, part in scores.items()}
        if kind == "forbidden":
            scores = {
                name: part.masked_fill(torch.rand_like(part) < 0.08, -math.inf)
                for name, part in scores.items()
            }
            next(iter(scores.values()))[-1] = -math.inf
        self.scores = {
            name: part.requires_grad_() for name, part in oracle.poisoned(scores, LENGTHS, multiroot).items()
        }
        self.dist = structure(self.scores, LENGTHS, multiroot, backend)
        self.sentences = oracle.sentences(scores, LENGTHS, multiroot)

    def each(self, compute, *batches):
        return torch.stack([compute(*row) for row in zip(self.sentences, *batches, strict=True)])

    def gradient(self, value):
        return dict(
            zip(self.scores, torch.autograd.grad(value.sum(), list(self.scores.values())), strict=True)
        )

    def some_trees(self):
        """An allowed tree of each sentence that has one."""
        return self.each(lambda s: s.heads[(torch.rand(len(s.heads)) + s.allowed).argmax()])


class StructureSuite:
    structure = None

    @pytest.fixture(params=[False, True], ids=["one root", "multiroot"])
    def multiroot(self, request):
        return request.param

    @pytest.fixture(params=["compiled", "torch"])
    def backend(self, request):
        return request.param

    @pytest.fixture(params=["random", "ties", "forbidden"])
    def case(self, request, multiroot, backend):
        return Case(self.structure, multiroot, backend, request.param)

    def test_counts_are_the_known_sequence(self, multiroot, backend):
        dist = self.structure(oracle.random_scores(self.structure, 6, 7), range(1, 7), multiroot, backend)
        assert dist.count.tolist() == ([1, 3, 12, 55, 273, 1428] if multiroot else [1, 2, 7, 30, 143, 728])

    def test_best_tree(self, case):
        dist = case.dist
        assert_close(dist.max, case.each(lambda s: s.scores.max()))
        for sentence, heads in zip(case.sentences, dist.argmax, strict=True):
            if sentence.allowed.any():
                assert_close(sentence.scores[sentence.index(heads)], sentence.scores.max())
            else:
                assert (heads == -1).all()
        assert_close(case.gradient(dist.max), dict(dist.parts(dist.argmax)))

    def test_partition_and_marginals(self, case):
        marginals = {name: case.each(lambda s, name=name: s.marginal(name)) for name in case.scores}
        assert_close(case.dist.log_partition, case.each(lambda s: s.log_partition))
        assert_close(dict(case.dist.marginals), marginals)
        assert_close(case.gradient(case.dist.log_partition), marginals)
        assert_close(case.dist.arc_marginals, case.each(lambda s: s.marginal("arc")))

    def test_given_trees(self, case):
        trees = torch.stack([case.some_trees(), case.some_trees()])
        assert_close(
            case.dist.score(trees),
            torch.stack([case.each(lambda s, y: s.scores[s.index(y)], each) for each in trees]),
        )
        assert_close(case.dist.log_prob(trees)[1], case.each(lambda s, y: s.log_probs[s.index(y)], trees[1]))
        parts, entries = case.dist.parts(trees), case.dist.entries(trees)
        for name in case.scores:
            assert_close(
                parts[name][0],
                case.each(lambda s, y, name=name: s.parts[name][s.index(y)].double(), trees[0]),
            )
            assert sorted(entries[name].tolist()) == parts[name].nonzero().tolist()

    def test_costs(self, case):
        gold, cost = case.some_trees(), {self.structure.part_names[-1]: 1.5}
        augmented = case.dist.loss_augmented(gold, cost)
        best = case.each(lambda s, y: (s.scores + s.costs(y, cost)).max(), gold)
        assert_close(augmented.max, best)
        assert_close(augmented.score(augmented.argmax), best)
        assert_close(
            augmented.log_partition, case.each(lambda s, y: (s.scores + s.costs(y, cost)).logsumexp(0), gold)
        )
        assert_close(
            case.dist.expected_cost(gold, cost), case.each(lambda s, y: s.probs @ s.costs(y, cost), gold)
        )

    def test_margin_loss(self, case, multiroot, backend):
        kept = torch.tensor([b for b, sentence in enumerate(case.sentences) if sentence.allowed.any()])
        scores, gold = {name: part[kept] for name, part in case.scores.items()}, case.some_trees()
        dist = self.structure(scores, torch.tensor(LENGTHS)[kept], multiroot, backend)
        expected = case.each(lambda s, y: (s.scores + s.costs(y, {})).max() - s.scores[s.index(y)], gold)[
            kept
        ]
        loss = dist.margin_loss(gold[kept])
        assert_close(loss, expected)
        rival, own = dist.parts(dist.loss_augmented(gold[kept]).argmax), dist.parts(gold[kept])
        for name, gradient in case.gradient(loss).items():
            assert_close(gradient[kept][loss > 0], (rival[name] - own[name])[loss > 0])
            assert not gradient[kept][loss == 0].any()

    def test_counts_and_entropy(self, case):
        counts = case.each(lambda s: s.allowed.sum().double())
        assert torch.equal(case.dist.count, counts)
        assert_close(case.dist.log_count, counts.log())
        assert_close(case.dist.entropy, case.each(lambda s: s.surprise_at(s)))
        assert all(part.isfinite().all() for part in case.gradient(case.dist.entropy).values())

    @pytest.mark.parametrize("kind", ["random", "forbidden"])
    def test_divergences(self, case, multiroot, backend, kind):
        q = Case(self.structure, multiroot, backend, kind)
        assert_close(case.dist.cross_entropy(q.dist), case.each(lambda s, t: s.surprise_at(t), q.sentences))
        kl = case.dist.kl(q.dist)
        assert_close(kl, case.each(lambda s, t: s.surprise_at(t) - s.surprise_at(s), q.sentences))
        assert all(part.isfinite().all() for part in q.gradient(kl).values())

    def test_k_best(self, case):
        k = 14  # More than three words have trees.
        padded = case.each(lambda s: torch.cat([s.scores, torch.full((k,), -math.inf)]).topk(k).values).T
        assert_close(case.dist.kmax(k), padded)
        for sentence, trees, scores in zip(
            case.sentences, case.dist.topk(k).unbind(1), padded.T, strict=True
        ):
            found = [sentence.index(heads) for heads in trees[scores > -math.inf]]
            assert len(set(found)) == len(found)
            assert_close(sentence.scores[found], scores[scores > -math.inf])
            assert (trees[len(found) :] == -1).all()

    def test_minimum_bayes_risk(self, case):
        for sentence, heads in zip(case.sentences, case.dist.mbr, strict=True):
            gains = (
                (sentence.parts["arc"] * sentence.marginal("arc"))
                .sum((1, 2))
                .where(sentence.allowed, -math.inf)
            )
            if sentence.allowed.any():
                assert_close(gains[sentence.index(heads)], gains.max())
            else:
                assert (heads == -1).all()

    def test_known_heads(self, case):
        heads = case.some_trees()
        heads = heads.masked_fill((heads >= 0) & (torch.rand(heads.shape) < 0.6), UNKNOWN)
        log_mass = case.each(lambda s, y: s.log_probs[s.agrees_with(y)].logsumexp(0), heads)
        assert_close(case.dist.log_prob(heads.expand(2, -1, -1)), log_mass.expand(2, -1))
        restricted = case.dist.condition(heads)
        assert type(restricted) is self.structure
        assert set(restricted.marginals) == set(case.scores)
        assert_close(restricted.max, case.each(lambda s, y: s.scores[s.agrees_with(y)].max(), heads))
        assert_close(restricted.kl(case.dist), -log_mass.nan_to_num(neginf=0))

    def test_samples_fit_the_distribution_and_are_independent(self, multiroot, backend):
        one = {name: part / 3 for name, part in oracle.random_scores(self.structure, 1, 5).items()}
        (sentence,) = oracle.sentences(one, [3], multiroot)
        dist = self.structure(
            {name: torch.cat([part, part]) for name, part in one.items()}, [3, 3], multiroot, backend
        )
        samples = dist.sample((40, 150), generator=torch.Generator().manual_seed(1))
        assert torch.equal(samples, dist.sample((40, 150), generator=torch.Generator().manual_seed(1)))
        which = (samples.view(-1, 2, 1, 5) == sentence.heads).all(-1).double()
        assert (which.sum(-1) == 1).all()
        observed, expected = which[:, 0].T @ which[:, 1], 6000 * torch.outer(sentence.probs, sentence.probs)
        chi_squared = ((observed - expected) ** 2 / expected).sum()
        assert torch.special.gammaincc(torch.tensor((expected.numel() - 1) / 2), chi_squared / 2) > 1e-4

    def test_samples_are_allowed_trees(self, case):
        has_trees = case.each(lambda s: s.allowed.any())
        samples = case.dist.sample((20,))
        assert torch.equal(case.dist.score(samples).isfinite(), has_trees.expand(20, -1))
        assert (samples[:, ~has_trees] == -1).all()

    @pytest.mark.parametrize("value", [math.nan, math.inf])
    def test_a_bad_score_spoils_only_its_sentence(self, multiroot, backend, value):
        """One sentence for each usable entry of each part, and a last that is clean."""
        clean = oracle.random_scores(self.structure, 1, 5)
        usable = [
            (name, tuple(at))
            for name in clean
            for at in oracle.indicators(4, multiroot, name, 5).any(0).nonzero()
        ]
        scores = {name: part.repeat_interleave(len(usable) + 1, dim=0) for name, part in clean.items()}
        for b, (name, at) in enumerate(usable):
            scores[name][b][at] = value
        dist, alone = (
            self.structure(scores, None, multiroot, backend),
            self.structure(clean, None, multiroot, backend),
        )
        for values in (dist.max[:-1], dist.log_partition[:-1]):
            assert (values.isnan() if math.isnan(value) else ~values.isfinite()).all()
        assert (dist.argmax[:-1] == -1).all()
        assert_close((dist.argmax[-1], dist.arc_marginals[-1]), (alone.argmax[0], alone.arc_marginals[0]))

    def test_back_ends_agree_on_long_sentences(self, multiroot):
        scores = oracle.random_scores(self.structure, 2, 61)
        compiled, pytorch = (
            self.structure(scores, [60, 33], multiroot, backend) for backend in ("compiled", "torch")
        )
        gold = compiled.sample()
        for query in (
            lambda d: d.argmax,
            lambda d: d.log_partition,
            lambda d: dict(d.marginals),
            lambda d: d.margin_loss(gold),
        ):
            assert_close(query(compiled), query(pytorch))

    @pytest.mark.parametrize("query", ["max", "log_partition", "marginals", "entropy", "kl"])
    def test_gradients(self, multiroot, backend, query):
        names = self.structure.part_names

        def compute(*tensors):
            p, q = (
                self.structure(dict(zip(names, tensors[side::2], strict=True)), [4, 2], multiroot, backend)
                for side in (0, 1)
            )
            return (
                p.kl(q)
                if query == "kl"
                else tuple(p.marginals.values())
                if query == "marginals"
                else getattr(p, query)
            )

        pairs = zip(*(oracle.random_scores(self.structure, 2, 5).values() for _ in "pq"), strict=True)
        assert gradcheck(compute, [part.requires_grad_() for pair in pairs for part in pair], fast_mode=True)

    def test_an_empty_batch(self, backend):
        dist = self.structure(oracle.random_scores(self.structure, 0, 5), [], backend=backend)
        heads = dist.argmax
        assert (
            heads.shape
            == dist.mbr.shape
            == dist.sample().shape
            == dist.condition(heads).argmax.shape
            == (0, 5)
        )
        assert dist.topk(3).shape == (3, 0, 5)
        values = [dist.max, dist.log_partition, dist.count, dist.entropy, dist.kl(dist)]
        values += [
            query(heads) for query in (dist.score, dist.log_prob, dist.margin_loss, dist.expected_cost)
        ]
        assert {value.shape for value in values} == {(0,)}
