"""A random system with random scores, and the right answers for them."""

import math
from functools import cache

import numpy as np
import torch
from torch.testing import assert_close

from tests.support.random_rules import interpreter
from tests.support.random_rules.description import POSITION, WORD, parts_of, size_of
from tests.support.random_rules.generator import LONGEST, random_system
from tests.support.random_rules.labels import system_with_labels
from tests.support.random_rules.translation import structure_of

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
            with_nan = scores.where(readable(part, shape, [read[n] for n in lengths]), math.nan)
            options = {
                "by sentence": with_nan,
                "shared": scores[:1].expand(shape),
                "left out": scores.new_zeros(shape),
            }
            self.scores[part.name] = options[part.given]
        forests = {n: interpreter.forest(rules, n) for n in set(lengths)}
        answers = [self.interpret(forests[n], sentence) for sentence, n in enumerate(lengths)]
        count, kmax, best_parts, self.inside, marginals, hvp = zip(*answers, strict=True)
        log_partition = [inside[interpreter.GOAL_ENTRY] for inside in self.inside]
        self.count, self.log_partition = (torch.tensor(x, dtype=torch.double) for x in (count, log_partition))
        self.kmax = torch.tensor(kmax, dtype=torch.double).T
        self.best_parts, self.marginals, self.hvp = map(self.dense, (best_parts, marginals, hvp))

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
    used = {part for edges in forest.values() for edge in edges for part in edge.parts}
    return {(name, at): arrays[name].item(at) for name, at in used}


def is_multiroot(seed):
    return seed % 4 > 1


def system_of(seed, batch):
    return _generated(system_with_labels if batch == "with labels" else random_system, seed)


@cache
def _generated(generate, seed):
    """Generating takes up to seconds, as most drafts are rejected."""
    return generate(seed)


@cache
def case_of(seed, batch):
    return Case(seed, system_of(seed, batch), BATCHES[batch])


def assert_agree(actual, expected):
    assert_close(actual, expected, rtol=1e-8, atol=1e-8)
