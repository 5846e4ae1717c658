"""Both back ends agree with a plain interpreter on random rule systems."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner
from semiparse.semirings import MaxSemiring
from tests.library.common import on_both_back_ends
from tests.library.random_rules import interpreter
from tests.library.random_rules.description import POSITION, WORD, parts_of, size_of
from tests.library.random_rules.features import features_of
from tests.library.random_rules.generator import LONGEST, random_system
from tests.library.random_rules.labels import system_with_labels
from tests.library.random_rules.translation import source_of, structure_of
from tests.library.users_semirings import PlainLog

SEEDS = range(12)  # Raise it to fuzz.
BATCHES = {"one": [LONGEST], "mixed": [5, 10, 1, 8, 2, 9, 3, 7, 4, 10, 6], "with labels": [5, 1, 4, 2, 3]}
FORBIDDEN_SHARE = 0.08
K = 3


class Case:
    """Random scores for a system, and the interpreter's answers as tensors."""

    def __init__(self, seed, system, lengths):
        self.system, self.lengths, self.multiroot = system, lengths, is_multiroot(seed)
        generator = torch.Generator().manual_seed(seed)
        size = max(lengths) + 1 + seed % 2  # Half of the systems have padding past the longest sentence.
        rules, others = (interpreter.in_force(system, mode) for mode in (self.multiroot, not self.multiroot))
        self.parts, self.scores, self.direction = parts_of(rules + others), {}, {}
        read = {n: interpreter.positions_read(rules, n) for n in set(lengths)}
        for part in self.parts:
            shape = len(lengths), *({POSITION: size, WORD: size - 1}.get(x) or size_of(x) for x in part.kinds)
            scores, self.direction[part.name] = torch.randn(
                2, *shape, generator=generator, dtype=torch.double
            )
            scores[torch.rand(shape, generator=generator) < FORBIDDEN_SHARE] = -math.inf
            spoilt = scores.where(readable(part, shape, [read[n] for n in lengths]), math.nan)
            ways = {
                "by sentence": spoilt,
                "shared": scores[:1].expand(shape),
                "left out": scores.new_zeros(shape),
            }
            self.scores[part.name] = ways[part.given]
        forests = {n: interpreter.forest(rules, n) for n in set(lengths)}
        answers = [self.interpret(forests[n], sentence) for sentence, n in enumerate(lengths)]
        count, kmax, best_parts, self.inside, marginals, curvature = zip(*answers, strict=True)
        log_partition = [inside[interpreter.GOAL_ENTRY] for inside in self.inside]
        self.count, self.log_partition = (torch.tensor(x, dtype=torch.double) for x in (count, log_partition))
        self.kmax = torch.tensor(kmax, dtype=torch.double).T
        self.best_parts, self.marginals, self.curvature = map(self.dense, (best_parts, marginals, curvature))

    def interpret(self, forest, sentence):
        scores, direction = (by_entry(each, sentence, forest) for each in (self.scores, self.direction))
        forest = interpreter.allowed(forest, scores)
        return (
            interpreter.count(forest),
            interpreter.best_scores(forest, scores, K),
            interpreter.best_parts(forest, scores),
            *interpreter.inside_outside(forest, scores, direction),
        )

    def dense(self, by_sentence):
        arrays = {name: np.zeros(part.shape) for name, part in self.scores.items()}
        for sentence, values in enumerate(by_sentence):
            for (name, positions), value in values.items():
                arrays[name][sentence, *positions] = value
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def as_given(self, tensors, share=lambda rows: rows):
        """Without the parts that are left out, and with `share` of the rows of those that are shared."""
        return {
            part.name: share(tensors[part.name]) if part.given == "shared" else tensors[part.name]
            for part in self.parts
            if part.given != "left out"
        }

    def given(self):
        return self.as_given(self.scores, lambda rows: rows[0])

    def parse(self, backend, scores=None):
        return structure_of(self.system)(scores or self.given(), self.lengths, self.multiroot, backend)


def readable(part, shape, read_by_sentence):
    """It goes by positions alone, as semiparse does."""
    mask = np.zeros(shape, bool)
    positions_first = np.moveaxis(
        mask, np.add(part.position_axes, 1).astype(int), range(1, len(part.position_axes) + 1)
    )
    for sentence, read in enumerate(read_by_sentence):
        for at in (at for name, at in read if name == part.name):
            positions_first[sentence, *at] = True
    return torch.from_numpy(mask)


def by_entry(tensors, sentence, forest):
    arrays = {name: part[sentence].numpy() for name, part in tensors.items()}
    used = {part for ways in forest.values() for way in ways for part in way.parts}
    return {(name, at): arrays[name].item(at) for name, at in used}


def is_multiroot(seed):
    return seed % 4 > 1


def system_of(seed, batch):
    return (system_with_labels if batch == "with labels" else random_system)(seed)


@cache
def case_of(seed, batch):
    return Case(seed, system_of(seed, batch), BATCHES[batch])


def assert_agree(actual, expected):
    assert_close(actual, expected, rtol=1e-8, atol=1e-8)


class TwiceTheLog(PlainLog):
    """It is traced, and its scores are lifted in PyTorch."""

    def __init__(self):
        super().__init__(temperature=2)

    def lift(self, scores, part):
        return 2 * scores


@on_both_back_ends
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("seed", SEEDS)
class TestAgainstTheInterpreter:
    @pytest.fixture
    def case(self, seed, batch):
        print(source_of(system_of(seed, batch)))  # Shown with a failure.
        return case_of(seed, batch)

    def test_the_best_derivation(self, case, backend):
        dist = case.parse(backend)
        assert_agree(dist.max, case.kmax[0])
        # Derivations that tie under random scores have the same parts, but for those that are left out.
        best = case.as_given(case.best_parts)
        assert_agree(case.as_given(dist.argmax), best)
        gradient = case.as_given(dist.gradient(MaxSemiring))
        assert_agree(gradient, case.as_given(best, lambda rows: rows.sum(0)))

    def test_the_k_best_derivations(self, case, backend):
        dist = case.parse(backend)
        assert_agree(dist.kmax(K), case.kmax)
        totals = sum(
            (counts * case.scores[name]).where(counts != 0, 0).flatten(2).sum(2)
            for name, counts in dist.topk(K).items()
        )
        assert_agree(totals, case.kmax.nan_to_num(neginf=0))

    def test_sums_over_derivations(self, case, backend):
        dist = case.parse(backend)
        assert_agree(dist.count, case.count)
        assert_agree(dist.log_partition, case.log_partition)
        assert_agree(dict(dist.marginals), case.marginals)

    def test_the_gradient_of_weighted_marginals(self, case, backend):
        scores = {name: part.clone().requires_grad_() for name, part in case.given().items()}
        marginals = case.parse(backend, scores).marginals
        weighted = sum((case.direction[name] * part).sum() for name, part in marginals.items())
        gradients = torch.autograd.grad(weighted, list(scores.values()))
        expected = case.as_given(case.curvature, lambda rows: rows.sum(0))
        assert_agree(dict(zip(scores, gradients, strict=True)), expected)

    def test_a_semiring_that_is_traced(self, case, backend):
        assert_agree(case.parse(backend).evaluate(TwiceTheLog()) / 2, case.log_partition)

    def test_the_items_that_derivations_use(self, case, backend):
        chart = {name: table.numpy() for name, table in case.parse(backend).chart(TwiceTheLog()).items()}
        for sentence, inside in enumerate(case.inside):
            expected = {entry: value for entry, value in inside.items() if entry != interpreter.GOAL_ENTRY}
            actual = {(name, at): chart[name][sentence, *at] / 2 for name, at in expected}
            assert actual == pytest.approx(expected, rel=1e-8, abs=1e-8)


@on_both_back_ends
def test_the_max_plus_gradient_is_zero_without_a_derivation(backend):
    forbidden = torch.full((1, 4, 4), -math.inf, dtype=torch.double)
    assert not Eisner(forbidden, backend=backend).gradient(MaxSemiring).arc.any()


@pytest.mark.parametrize("batch", BATCHES)
def test_most_sentences_have_many_derivations(batch):
    counts = torch.cat([case_of(seed, batch).count for seed in SEEDS])
    assert (counts > K).double().mean() > 0.6


def test_some_sentences_have_no_derivation_or_fewer_than_k():
    counts = torch.cat([case_of(seed, "mixed").count for seed in SEEDS])
    assert (counts == 0).any()
    assert ((counts > 0) & (counts < K)).any()


def test_the_systems_cover_the_language():
    cases = [case_of(seed, batch) for seed in SEEDS for batch in ("mixed", "with labels")]
    assert {feature for case in cases for feature in features_of(case.system, case.multiroot)} == {
        *(f"{table} with {count} positions" for table in ("item", "part") for count in range(4)),
        *("named span", "named end", "label before a position"),
        *(
            f"{axis} of {table}"
            for axis in ("word", "fixed kind", "joined kinds")
            for table in ("an item", "a part")
        ),
        *(
            "optional part by sentence",
            "optional part left out",
            "optional part shared",
            "part by sentence",
            "part shared",
        ),
        *("0 summed", "1 summed", "2 summed", "offset", "constant", "length"),
        *("integer label", "label on its share of an axis", "label across kinds", "repeated label"),
        *(f"distance in {place}" for place in ("a conclusion", "an item", "a part")),
        *("distance from 0", "distance to 0", "distance from n", "distance to n", "distance backwards"),
        *("distance plus an offset", "distance less an offset", "distance whose end is past n"),
        *("<", "<=", "==", ">=", ">", "chained condition", "several conditions", "bounded distance"),
        *("axiom", "copy", "overlapping rules", "shared product", "several goals"),
        *("repeated premise", "repeated part", "premise outside the conclusion"),
        *("rule of this root mode", "rule of the other root mode", "overridden", "dropped", "extended"),
    }
