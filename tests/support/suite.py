"""What must hold for every structure. A test class inherits a suite and names its `family`.

Most tests vary by backend, root mode and kind of scores. A class with `full_product = True` runs every
combination. In any other, each test meets each value at least once, and the values are paired differently
from one test to the next. So every structure meets brute force in each query on both backends.

Compiling kernels is slow, so a class without the full product compiles fewer:

- Each root mode has its own kernels. The kernels run with one root, and PyTorch with several. Only the test
  of counts runs both backends in both modes.
- The kernel for Hessian-vector products is the largest. Tests marked `second_order` run in PyTorch alone.
"""

import math
import random
from functools import partial
from itertools import product

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from semiparse import UNKNOWN
from semiparse.semirings import EntropySemiring
from semiparse.testing import check_structure
from tests.support.case import Case
from tests.support.combinations import each_value
from tests.support.parameters import BACKENDS
from tests.support.torch_suite import DistributionSuite


def varying(names, values):
    """Like `pytest.mark.parametrize`, but the suite decides how to combine it with the other factors."""

    def decorate(test):
        test.factors = {names: values}
        return test

    return decorate


each_charge = varying(
    "charge, weights", [("spurious", "numbers"), ("missed", "numbers"), ("both", "tensors")]
)


class StructureSuite(DistributionSuite):
    family = None
    full_product = False
    device, backends = "cpu", BACKENDS  # The first runs kernels.

    def pytest_generate_tests(self, metafunc):
        factors = self.factors(metafunc)
        if self.full_product:
            for names, values in factors.items():
                metafunc.parametrize(names, values)
        elif factors:
            metafunc.parametrize(*each_value(factors, shift=self.position(metafunc)))

    def position(self, metafunc):
        return [name for name in dir(self) if name.startswith("test_")].index(metafunc.function.__name__)

    def factors(self, metafunc):
        """The values of each parameter that a test takes."""
        backends, modes, kinds = self.backends, self.family.root_modes, ["random", "ties", "forbidden"]
        settings = list(product(backends, modes))
        if not self.full_product:
            if metafunc.definition.get_closest_marker("second_order") and self.device == "cpu":
                backends = ["torch"]
            settings = [(each, modes[-1 if each == "torch" else 0]) for each in backends]
            modes = modes[:1]
        if {"backend", "multiroot"} <= set(metafunc.fixturenames):
            factors = {"backend, multiroot": settings}
        else:
            factors = {"backend": backends, "multiroot": modes}
            factors = {name: values for name, values in factors.items() if name in metafunc.fixturenames}
        if "kind" in metafunc.fixturenames:
            factors["kind"] = [*kinds, "shared"] if self.family.shareable else kinds
        return factors | getattr(metafunc.function, "factors", {})

    @pytest.fixture
    def case(self, kind, multiroot, backend):
        return Case(self.family, multiroot, backend, kind)

    @property
    def structure(self):
        return self.family.structure

    def test_counts_are_the_known_sequence(self, backend):
        for multiroot in self.family.root_modes:
            dist = self.family.dist(self.family.random_scores(6, 7), range(1, 7), multiroot, backend)
            assert dist.count.tolist() == [self.family.count(n, multiroot) for n in range(1, 7)]

    def test_the_derivations_are_the_trees(self, multiroot):
        def listed(n):
            trees = self.family.listed(n, multiroot)
            return [{name: tree[name] for name in self.structure.part_names} for tree in trees]

        check_structure(self.structure, listed, max_words=3, multiroot=multiroot)

    def test_best_tree(self, case):
        dist = case.dist
        assert_close(dist.max, case.each(lambda s: s.scores.max()))
        for sentence, row in zip(case.sentences, self.family.rows(dist.argmax), strict=True):
            if sentence.allowed.any():
                assert_close(sentence.scores[sentence.index(row)], sentence.scores.max())
            else:
                assert (row == self.family.no_tree).all()
        assert_close(case.gradient(dist.max), case.like_scores(dist.parts(dist.argmax)))

    def test_partition_and_marginals(self, case):
        marginals = {name: case.each(lambda s, name=name: s.marginal(name)) for name in case.scores}
        assert_close(case.dist.log_partition, case.each(lambda s: s.log_partition))
        assert_close(dict(case.dist.marginals), marginals)
        assert_close(case.gradient(case.dist.log_partition), case.like_scores(marginals))

    def test_given_trees(self, case):
        rows = torch.stack([case.some_rows(), case.some_rows()])
        trees = case.trees(rows)
        assert_close(
            case.dist.score(trees),
            torch.stack([case.each(lambda s, y: s.scores[s.index(y)], each) for each in rows]),
        )
        assert_close(case.dist.log_prob(trees)[1], case.each(lambda s, y: s.log_probs[s.index(y)], rows[1]))
        parts, entries = case.dist.parts(trees), case.dist.entries(trees)
        for name in case.scores:
            assert_close(
                parts[name][0],
                case.each(lambda s, y, name=name: s.parts[name][s.index(y)].double(), rows[0]),
            )
            repeated = parts[name].nonzero().repeat_interleave(parts[name][parts[name] > 0].long(), dim=0)
            assert sorted(entries[name].tolist()) == repeated.tolist()

    def test_the_gradient_of_a_log_probability_is_the_trees_counts_less_the_marginals(self, case):
        rows, weights = case.some_rows(), torch.randn(len(case.sentences)).double()

        def expected(sentence, row, weight, name):
            counts = sentence.parts[name][sentence.index(row)]
            return weight * sentence.allowed.any() * (counts - sentence.marginal(name))

        log_prob = case.dist.log_prob(case.trees(rows))
        assert_close(log_prob, case.each(lambda s, y: s.log_probs[s.index(y)], rows))
        by_sentence = {name: case.each(partial(expected, name=name), rows, weights) for name in case.scores}
        assert_close(case.gradient(weights * log_prob), case.like_scores(by_sentence))

    @each_charge
    def test_costs(self, case, charge, weights):
        rows, cost = case.some_rows(), case.cost(weights, charge)
        costs, gold = case.costs(rows, cost, charge), case.trees(rows)
        augmented = case.dist.loss_augmented(gold, cost, charge)
        best = case.each(lambda s, own: (s.scores + own).max(), costs)
        assert_close([augmented.max, augmented.kmax(1)[0], augmented.score(augmented.argmax)], [best] * 3)
        assert_close(augmented.log_partition, case.each(lambda s, own: (s.scores + own).logsumexp(0), costs))
        assert_close(augmented.score(gold), case.dist.score(gold))
        assert_close(
            case.dist.expected_cost(gold, cost, charge), case.each(lambda s, own: s.probs @ own, costs)
        )

    @each_charge
    def test_margin_loss(self, case, kind, multiroot, backend, charge, weights):
        kept, rows, cost = case.each(lambda s: s.allowed.any()), case.some_rows(), case.cost(weights, charge)
        shared = self.family.shareable if kind == "shared" else ()
        scores = {name: part if name in shared else part[kept] for name, part in case.scores.items()}
        dist = self.family.dist(scores, torch.tensor(self.family.lengths)[kept], multiroot, backend)
        costs = case.costs(rows, cost, charge)
        expected = case.each(lambda s, y, own: (s.scores + own).max() - s.scores[s.index(y)], rows, costs)
        gold = case.trees(rows[kept])
        cost = {name: weight[kept] if weights == "tensors" else weight for name, weight in cost.items()}
        loss = dist.margin_loss(gold, cost, charge)
        assert_close(loss, expected[kept])
        best, own = dist.parts(dist.loss_augmented(gold, cost, charge).argmax), dist.parts(gold)
        for name, gradient in case.gradient(loss).items():
            difference = (best[name] - own[name]).index_put((loss == 0,), loss.new_zeros(()))
            assert_close(*(gradient, difference.sum(0)) if name in shared else (gradient[kept], difference))

    @pytest.mark.parametrize("charge", ["missed", "both"])
    def test_missed_entries_can_be_charged_only_if_no_tree_repeats_one(self, charge):
        dist = self.family.dist(self.family.random_scores(1, 5))
        for name in dist.part_names:
            cost = dict.fromkeys(dist.part_names, 0) | {name: 1}
            if name in self.family.repeatable:
                with pytest.raises(ValueError, match=f"what a tree misses of '{name}'"):
                    dist.expected_cost(dist.argmax, cost, charge)
            else:
                assert dist.expected_cost(dist.argmax, cost, charge) > -1e-9

    @torch.no_grad()  # A semiring that needs a gradient would run in PyTorch on any backend.
    def test_counts_and_entropy(self, case):
        counts, entropy = (
            case.each(lambda s: s.allowed.sum().double()),
            case.each(lambda s: s.cross_entropy(s)),
        )
        assert torch.equal(case.dist.count, counts)
        assert_close(case.dist.log_count, counts.log())
        assert_close(case.dist.entropy, entropy)
        if self.family.has_rules:
            assert_close(case.dist.evaluate(EntropySemiring), entropy)

    @pytest.mark.second_order
    def test_the_entropy_with_its_gradient(self, case):
        assert_close(case.dist.entropy, case.each(lambda s: s.cross_entropy(s)))
        assert all(part.isfinite().all() for part in case.gradient(case.dist.entropy).values())

    @varying("other_kind", ["shared", "forbidden"])
    def test_divergences(self, case, multiroot, backend, other_kind):
        q = Case(self.family, multiroot, backend, other_kind)
        assert_close(case.dist.cross_entropy(q.dist), case.each(lambda s, t: s.cross_entropy(t), q.sentences))
        kl = case.dist.kl(q.dist)
        assert_close(kl, case.each(lambda s, t: s.cross_entropy(t) - s.cross_entropy(s), q.sentences))
        assert all(part.isfinite().all() for part in q.gradient(kl).values())

    def test_k_best(self, case):
        k = 14  # More than the shortest sentences have trees.
        padded = case.each(lambda s: torch.cat([s.scores, torch.full((k,), -math.inf)]).topk(k).values).T
        assert_close(case.dist.kmax(k), padded)
        for sentence, rows, scores in zip(
            case.sentences, self.family.rows(case.dist.topk(k)).unbind(1), padded.T, strict=True
        ):
            found = [sentence.index(row) for row in rows[scores > -math.inf]]
            assert len(set(found)) == len(found)
            assert_close(sentence.scores[found], scores[scores > -math.inf])
            assert (rows[len(found) :] == self.family.no_tree).all()

    def test_minimum_bayes_risk(self, case):
        for sentence, row in zip(case.sentences, self.family.rows(case.dist.mbr), strict=True):
            gains = sum(
                (sentence.parts[name] * sentence.marginal(name))[..., None].flatten(1).sum(1)
                for name in self.family.mbr_parts()
            ).where(sentence.allowed, -math.inf)
            if sentence.allowed.any():
                assert_close(gains[sentence.index(row)], gains.max())
            else:
                assert (row == self.family.no_tree).all()

    def test_samples_fit_the_distribution_and_are_independent(self, multiroot, backend):
        n, draws = self.family.sampled_words, (40, 150)
        one = {name: part / 3 for name, part in self.family.random_scores(1, 5).items()}
        (sentence,) = self.family.sentences(one, [n], multiroot, 5)
        dist = self.family.dist(
            {name: torch.cat([part, part]) for name, part in one.items()}, [n, n], multiroot, backend
        )
        samples, again = (
            self.family.rows(dist.sample(draws, torch.Generator().manual_seed(1))) for _ in "ab"
        )
        assert torch.equal(samples, again)
        which = (samples.view(6000, 2, 1, -1) == sentence.rows).all(-1).double()
        assert (which.sum(-1) == 1).all()
        observed, expected = which[:, 0].T @ which[:, 1], 6000 * torch.outer(sentence.probs, sentence.probs)
        chi_squared = ((observed - expected) ** 2 / expected).sum()
        assert torch.special.gammaincc(torch.tensor((expected.numel() - 1) / 2), chi_squared / 2) > 1e-4

    def test_samples_have_the_marginals_as_their_mean(self, multiroot, backend):
        dist = self.family.dist(self.family.random_scores(1, 5), None, multiroot, backend)
        mean = {name: part.mean(0) for name, part in dist.parts(dist.sample(1500)).items()}
        assert_close(mean, dict(dist.marginals), atol=0.09, rtol=0)

    def test_samples_are_allowed_trees(self, case):
        has_trees = case.each(lambda s: s.allowed.any())
        samples = case.dist.sample((20,))
        assert torch.equal(case.dist.score(samples).isfinite(), has_trees.expand(20, -1))
        assert (self.family.rows(samples)[:, ~has_trees] == self.family.no_tree).all()

    @varying("value", [math.nan, math.inf])
    def test_a_nan_or_infinite_score_affects_only_its_sentence(self, multiroot, backend, value):
        """One sentence for each usable entry of each part, and a last that is clean."""
        n = max(self.family.lengths[0] - 2, 3)
        clean, masks = self.family.random_scores(1, n + 1), self.family.usable(n, multiroot, n + 1)
        usable = [(name, tuple(at)) for name in clean for at in masks[name].nonzero()]
        scores = {name: part.repeat_interleave(len(usable) + 1, dim=0) for name, part in clean.items()}
        for b, (name, at) in enumerate(usable):
            scores[name][b][at] = value
        dist, alone = (self.family.dist(each, None, multiroot, backend) for each in (scores, clean))
        for values in (dist.max[:-1], dist.log_partition[:-1]):
            assert (values.isnan() if math.isnan(value) else ~values.isfinite()).all()
        rows = self.family.rows(dist.argmax)
        assert (rows[:-1] == self.family.no_tree).all()
        assert_close(rows[-1], self.family.rows(alone.argmax)[0])
        assert_close({name: part[-1:] for name, part in dist.marginals.items()}, dict(alone.marginals))

    def test_backends_agree_on_long_sentences(self, multiroot):
        lengths = self.family.long_lengths
        scores = self.family.random_scores(2, max(lengths) + 1)
        compiled, pytorch = (
            self.family.dist(scores, lengths, multiroot, each) for each in (self.backends[0], "torch")
        )
        gold = compiled.sample()
        for query in (
            lambda d: self.family.rows(d.argmax),
            lambda d: d.log_partition,
            lambda d: dict(d.marginals),
            lambda d: d.margin_loss(gold),
        ):
            assert_close(query(compiled), query(pytorch))

    @pytest.mark.second_order
    @varying("query", ["max", "log_partition", "marginals", "entropy", "kl"])
    def test_gradients(self, multiroot, backend, query):
        """`p` shares the parts that it can, and `q` does not."""
        names = self.structure.part_names

        def compute(*tensors):
            p, q = (
                self.family.dist(dict(zip(names, tensors[side::2], strict=True)), [4, 2], multiroot, backend)
                for side in (0, 1)
            )
            if query == "kl":
                return p.kl(q), q.kl(p)
            return tuple(p.marginals.values()) if query == "marginals" else getattr(p, query)

        p, q = (self.family.random_scores(2, 5) for _ in "pq")
        p |= {name: p[name][0].clone() for name in self.family.shareable}
        tensors = [each[name].requires_grad_() for name in names for each in (p, q)]
        assert gradcheck(compute, tensors, fast_mode=True, nondet_tol=0 if self.device == "cpu" else 1e-10)

    def test_a_part_that_one_word_does_not_need_has_a_gradient_too(self, backend):
        scores = {name: part.requires_grad_() for name, part in self.family.random_scores(2, 4).items()}
        dist = self.family.dist(scores, [1, 1], backend=backend)
        gradients = torch.autograd.grad(dist.log_partition.sum(), list(scores.values()))
        assert_close(gradients, tuple(dist.marginals.values()))

    @pytest.mark.second_order
    def test_the_marginals_of_one_word_have_a_gradient(self, backend):
        scores = {name: part.requires_grad_() for name, part in self.family.random_scores(2, 2).items()}

        def marginals(*parts):
            dist = self.family.dist(dict(zip(scores, parts, strict=True)), backend=backend)
            return tuple(dist.marginals.values())

        assert all(part.requires_grad for part in marginals(*scores.values()))
        assert gradcheck(marginals, list(scores.values()), fast_mode=True)

    def test_an_empty_batch(self, backend):
        scores = self.family.random_scores(0, 5)
        scores |= {name: self.family.random_scores(1, 5)[name][0] for name in self.family.shareable}
        dist, width = (
            self.family.dist(scores, [], backend=backend),
            self.family.table(2, False, 5)[0].shape[1],
        )
        trees = dist.argmax
        assert {self.family.rows(each).shape for each in (trees, dist.mbr, dist.sample())} == {(0, width)}
        assert self.family.rows(dist.topk(3)).shape == (3, 0, width)
        values = [dist.max, dist.log_partition, dist.count, dist.entropy, dist.kl(dist)]
        values += [
            query(trees) for query in (dist.score, dist.log_prob, dist.margin_loss, dist.expected_cost)
        ]
        assert {value.shape for value in values} == {(0,)}


class OptionalPartsSuite(StructureSuite):
    def test_a_part_that_is_left_out_scores_zero(self, backend):
        scores = self.family.random_scores(3, 5)
        zeros = {name: torch.zeros_like(scores.pop(name)) for name in self.family.optional}
        without, given = (self.family.dist(x, [4, 2, 3], backend=backend) for x in (scores, scores | zeros))
        gold = given.sample()
        for query in (
            lambda d: self.family.rows(d.argmax),
            lambda d: dict(d.marginals),
            lambda d: dict(d.parts(gold)),
            lambda d: (d.log_prob(gold), d.margin_loss(gold), d.entropy, d.kl(given), given.kl(d)),
        ):
            assert_close(query(without), query(given))


class WordByWordSuite(StructureSuite):
    """For trees that give each word a head or a tag, and so can be partly known."""

    def test_partly_known_trees(self, case):
        rows = case.some_rows()
        rows = rows.masked_fill((rows >= 0) & (torch.rand(rows.shape) < 0.6), UNKNOWN)
        log_mass = case.each(lambda s, y: s.log_probs[s.agrees_with(y)].logsumexp(0), rows)
        assert_close(case.dist.log_prob(case.trees(rows.expand(2, -1, -1))), log_mass.expand(2, -1))
        restricted = case.dist.condition(case.trees(rows))
        assert type(restricted) is self.structure
        assert set(restricted.marginals) == set(case.scores)
        assert_close(restricted.max, case.each(lambda s, y: s.scores[s.agrees_with(y)].max(), rows))
        assert_close(restricted.kl(case.dist), -log_mass.nan_to_num(neginf=0))

    def test_an_empty_batch_can_be_conditioned(self, backend):
        dist = self.family.dist(self.family.random_scores(0, 5), [], backend=backend)
        assert_close(dist.condition(dist.argmax).argmax, dist.argmax)


class SpanSuite(StructureSuite):
    """For trees that can be given as lists of labelled spans."""

    def listed_spans(self, n):
        return [self.family.spans(tree) for tree in self.family.listed(n, False)]

    def test_all_of_a_trees_spans_stand_for_it(self, case):
        rows = torch.stack([case.some_rows(), case.some_rows()])
        trees, dist = case.trees(rows), case.dist
        spans = [
            [
                self.listed_spans(n)[s.index(y)] if y.any() else []
                for n, s, y in zip(self.family.lengths, case.sentences, sample, strict=True)
            ]
            for sample in rows
        ]
        assert dist.spans(trees) == spans
        for query in (dist.score, dist.log_prob, dist.parts):
            assert_close(query(spans), query(trees))
        gold = case.trees(rows[0])
        assert_close(dist.expected_cost(spans[0]), dist.expected_cost(gold))
        assert_close(dist.loss_augmented(spans[0]).max, dist.loss_augmented(gold).max)

    def test_some_spans_select_the_trees_that_contain_them(self, case):
        """Each sample takes spans from one tree, or from two, which may well conflict."""
        generator, given, agrees = random.Random(0), [[] for _ in range(8)], [[] for _ in range(8)]
        for n in self.family.lengths:
            listed = self.listed_spans(n)
            for sample in range(8):
                pool = [span for _ in range(1 + sample % 2) for span in generator.choice(listed or [[]])]
                spans = [
                    (i, j, generator.choice([y, UNKNOWN]))
                    for i, j, y in generator.sample(pool, min(len(pool), generator.randrange(5)))
                ]
                given[sample].append(spans)
                open_too = [{*tree, *((i, j, UNKNOWN) for i, j, _ in tree)} for tree in listed]
                agrees[sample].append(
                    torch.tensor([tree >= set(spans) for tree in open_too], dtype=torch.bool)
                )
        log_mass = torch.stack(
            [case.each(lambda s, x: s.log_probs[: len(x)][x].logsumexp(0), x) for x in agrees]
        )
        assert_close(case.dist.log_prob(given), log_mass)
        restricted = case.dist.condition(given[0])
        assert type(restricted) is self.structure
        assert_close(
            restricted.count, case.each(lambda s, x: s.allowed[: len(x)][x].sum().double(), agrees[0])
        )
        assert_close(restricted.kl(case.dist), -log_mass[0].nan_to_num(neginf=0))

    def test_an_empty_batch_has_no_spans(self, backend):
        dist = self.family.dist(self.family.random_scores(0, 5), [], backend=backend)
        assert (dist.spans(dist.argmax), dist.spans(dist.topk(2))) == ([], [[], []])
        assert dist.log_prob([]).shape == dist.margin_loss([]).shape == dist.condition([]).max.shape == (0,)


class DependencySuite(WordByWordSuite):
    def test_arc_marginals(self, case):
        arcs = case.each(lambda s: s.marginal("arc"))
        assert_close(case.dist.arc_marginals, arcs.view(*arcs.shape[:3], -1).sum(3))


class PairSuite(StructureSuite):
    """For two sequences."""

    def test_the_derivations_are_the_trees(self, multiroot):
        """At every pair of lengths, in one ragged batch."""
        check_structure(self.structure, self.family.listed_for, max_words=4, multiroot=multiroot)
