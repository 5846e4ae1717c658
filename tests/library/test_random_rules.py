"""Both back ends agree with a plain interpreter on random rule systems."""

import math
from collections import Counter, defaultdict
from functools import cache
from itertools import combinations, product

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner
from semiparse.semirings import MaxSemiring
from tests.library.common import on_both_back_ends
from tests.library.random_rules import interpreter
from tests.library.random_rules.description import GOAL, SIZES, parts_of, tables_of
from tests.library.random_rules.generator import LONGEST, random_system
from tests.library.random_rules.labels import system_with_labels
from tests.library.random_rules.translation import source_of, structure_of

SEEDS = range(12)  # Raise it to fuzz.
BATCHES = {"one": [LONGEST], "mixed": [5, 10, 1, 8, 2, 9, 3, 7, 4, 10, 6], "with labels": [5, 1, 4, 2, 3]}
FORBIDDEN_SHARE = 0.08
K = 3


class Case:
    """Random scores for a system, and the interpreter's answers as tensors."""

    def __init__(self, seed, rules, lengths):
        self.lengths = lengths
        generator = torch.Generator().manual_seed(seed)
        size = max(lengths) + 1 + seed % 2  # Half of the systems have padding past the longest sentence.
        self.scores, self.direction = {}, {}
        for part in parts_of(rules):
            shape = (len(lengths), *[size] * part.rank, *map(SIZES.get, part.kinds))
            scores, self.direction[part.name] = torch.randn(
                2, *shape, generator=generator, dtype=torch.double
            )
            forbidden = torch.rand(shape, generator=generator) < FORBIDDEN_SHARE
            self.scores[part.name] = scores.masked_fill(forbidden, -math.inf)
        forests = {n: interpreter.forest(rules, n) for n in set(lengths)}
        answers = [self.interpret(forests[n], sentence) for sentence, n in enumerate(lengths)]
        count, kmax, best_parts, log_partition, marginals, curvature = zip(*answers, strict=True)
        self.count, self.log_partition = (torch.tensor(x, dtype=torch.double) for x in (count, log_partition))
        self.kmax = torch.tensor(kmax, dtype=torch.double).T
        self.best_parts, self.marginals, self.curvature = map(self.dense, (best_parts, marginals, curvature))

    def interpret(self, forest, sentence):
        scores, direction = by_entry(self.scores, sentence), by_entry(self.direction, sentence)
        forest = interpreter.allowed(forest, scores)
        return (
            interpreter.count(forest),
            interpreter.best_scores(forest, scores, K),
            interpreter.best_parts(forest, scores),
            *interpreter.inside_outside(forest, scores, direction),
        )

    def dense(self, by_sentence):
        arrays = {name: torch.zeros_like(part).numpy() for name, part in self.scores.items()}
        for sentence, values in enumerate(by_sentence):
            for (name, positions), value in values.items():
                arrays[name][sentence, *positions] = value
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def by_entry(tensors, sentence):
    return {
        (name, positions): value
        for name, part in tensors.items()
        for positions, value in zip(
            product(*map(range, part.shape[1:])), part[sentence].flatten().tolist(), strict=True
        )
    }


def rules_of(seed, batch):
    return (system_with_labels if batch == "with labels" else random_system)(seed)


@cache
def case_of(seed, batch):
    return Case(seed, rules_of(seed, batch), BATCHES[batch])


def assert_agree(actual, expected):
    assert_close(actual, expected, rtol=1e-8, atol=1e-8)


@on_both_back_ends
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("seed", SEEDS)
class TestAgainstTheInterpreter:
    @pytest.fixture
    def case(self, seed, batch):
        print(source_of(rules_of(seed, batch)))  # Shown with a failure.
        return case_of(seed, batch)

    @pytest.fixture
    def parse(self, seed, batch, case, backend):
        structure = structure_of(rules_of(seed, batch))
        return lambda scores=case.scores: structure(scores, case.lengths, backend=backend)

    def test_the_best_derivation(self, parse, case):
        dist = parse()
        assert_agree(dist.max, case.kmax[0])
        # Derivations that tie under random scores have the same parts.
        assert_agree(dict(dist.argmax), case.best_parts)
        derivable = case.count > 0  # The others have a test of their own.
        for name, counts in dist.gradient(MaxSemiring).items():
            assert_agree(counts[derivable], case.best_parts[name][derivable])

    def test_the_k_best_derivations(self, parse, case):
        dist = parse()
        assert_agree(dist.kmax(K), case.kmax)
        totals = sum(
            (counts * case.scores[name]).where(counts != 0, 0).flatten(2).sum(2)
            for name, counts in dist.topk(K).items()
        )
        assert_agree(totals, case.kmax.nan_to_num(neginf=0))

    def test_sums_over_derivations(self, parse, case):
        dist = parse()
        assert_agree(dist.count, case.count)
        assert_agree(dist.log_partition, case.log_partition)
        assert_agree(dict(dist.marginals), case.marginals)

    def test_the_gradient_of_weighted_marginals(self, parse, case):
        scores = {name: part.clone().requires_grad_() for name, part in case.scores.items()}
        weighted = sum((case.direction[name] * part).sum() for name, part in parse(scores).marginals.items())
        gradients = torch.autograd.grad(weighted, list(scores.values()))
        assert_agree(dict(zip(scores, gradients, strict=True)), case.curvature)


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


def features_of(rules):
    for table in tables_of(rules):
        yield f"{'item' if table.span else 'part'} of rank {table.rank}"
        if table.span not in (None, (0, 1)):
            yield "named span"
    if sum(rule.conclusion == GOAL for rule in rules) > 1:
        yield "several goals"
    ordinary = [rule for rule in rules if rule.conclusion != GOAL]
    for rule in ordinary:
        yield from features_of_rule(rule)
    inner = [[atom for atom in rule.premises if atom.variables & set(rule.summed)] for rule in ordinary]
    if any(len(first) > 1 and first == second for first, second in combinations(inner, 2)):
        yield "shared product"
    writers = defaultdict(set)
    for entry, ways in interpreter.forest(rules, 6).items():
        for way in (way for way in ways if way.rule in ordinary):
            writers[entry].add(way.rule)
            if any(not is_nested(item, entry, rules) for item in way.items):
                yield "premise outside the conclusion"
    if any(len(some) > 1 for some in writers.values()):
        yield "overlapping rules"


def features_of_rule(rule):
    indices = [index for atom in (rule.conclusion, *rule.premises) for index in atom.indices]
    items = [atom for atom in rule.premises if atom.table.span]
    parts = Counter(atom.table for atom in rule.premises if not atom.table.span)
    present = {
        f"{len(rule.summed)} summed": True,
        "axiom": not rule.premises,
        "copy": len(rule.premises) == len(items) == 1 and items[0].span == rule.conclusion.span,
        "condition": rule.conditions,
        "offset": any(index.offset for index in indices),
        "constant": any(index.name == "0" for index in indices),
        "length": any(index.name == "n" for index in indices),
        "repeated premise": len(set(items)) < len(items),
        "repeated part": max(parts.values(), default=0) > 1,
    }
    return (feature for feature, found in present.items() if found)


def is_nested(inner, outer, rules):
    spans = {table.name: table.span for table in tables_of(rules)}
    (first, last), (start, end) = ([at[axis] for axis in spans[name]] for name, at in (inner, outer))
    return start <= first and last <= end


def test_the_systems_cover_the_language():
    assert {feature for seed in SEEDS for feature in features_of(random_system(seed))} == {
        *("item of rank 2", "item of rank 3", "named span"),
        *("part of rank 1", "part of rank 2", "part of rank 3"),
        *("0 summed", "1 summed", "2 summed", "offset", "constant", "length", "condition"),
        *("axiom", "copy", "overlapping rules", "shared product", "several goals"),
        *("repeated premise", "repeated part", "premise outside the conclusion"),
    }
