"""A random system with random scores, and the right answers for them."""

import math
from functools import cache

import numpy as np
import torch
from torch.testing import assert_close

from tests.support.random_rules import interpreter
from tests.support.random_rules.description import PLACES, inputs_of, parts_of, shape_of
from tests.support.random_rules.generator import LONGEST, random_system
from tests.support.random_rules.labels import system_with_labels
from tests.support.random_rules.lattices import FAMILIES, random_inputs, random_lattice
from tests.support.random_rules.translation import structure_of

BATCHES = {"one": [LONGEST], "mixed": [5, 10, 1, 8, 2, 9, 3, 7, 4, 10, 6], "with labels": [5, 1, 4, 2, 3]}
BATCHES["repeated"] = [6, 3, 6, 6, 2, 3, 6, 3, 3]  # Four of a length fill the lanes of float64.
BATCHES |= {name: family.lengths for name, family in FAMILIES.items()}
FORBIDDEN_SHARE = 0.08
K = 3


class Case:
    """Random scores for a system, and the interpreter's answers as tensors."""

    def __init__(self, seed, system, lengths):
        self.system, self.multiroot = system, is_multiroot(seed)
        generator = torch.Generator().manual_seed(seed)
        rules, others = (interpreter.in_force(system, mode) for mode in (self.multiroot, not self.multiroot))
        lengths = [each if isinstance(each, tuple) else (each,) for each in lengths]
        # Half of the systems have padding past the longest sentence, where some scores can show it.
        shown = {kind for part in parts_of(rules + others) if part.given != "left out" for kind in part.kinds}
        longest = zip(np.max(lengths, axis=0), PLACES, strict=False)
        padded = [int(n) + seed % 2 * bool(shown.intersection(kinds)) for n, kinds in longest]
        forests, inputs = [], []
        for number, own in enumerate(lengths):
            inputs.append(random_inputs(rules + others, own, seed, number))
            forests.append(interpreter.forest(rules, *own, inputs=inputs[-1]))
            if 0 in own and not forests[-1][interpreter.GOAL_ENTRY]:  # semiparse may then refuse m = 0.
                lengths[number], inputs[-1], forests[-1] = lengths[0], inputs[0], forests[0]
        by_sequence = tuple(map(list, zip(*lengths, strict=True)))
        self.lengths = by_sequence if by_sequence[1:] else by_sequence[0]
        self.inputs = {table.name: batched(table, inputs, padded) for table in inputs_of(rules + others)}
        self.parts, self.scores, self.direction = parts_of(rules + others), {}, {}
        read = {n: interpreter.positions_read(rules, *n) for n in set(lengths)}
        for part in self.parts:
            shape = len(lengths), *shape_of(part, padded)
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
        answers = [self.interpret(forest, sentence) for sentence, forest in enumerate(forests)]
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
        given = (scores or self.given()) | self.inputs
        return structure_of(self.system)(given, self.lengths, self.multiroot, backend)


def batched(table, by_sentence, padded):
    """An input, with labels in its padding that are out of range."""
    values = np.full((len(by_sentence), *shape_of(table, padded)), -99)
    for sentence, own in enumerate(each[table.name] for each in by_sentence):
        values[sentence, *map(slice, own.shape)] = own
    return torch.as_tensor(values[0] if table.given == "shared" else values)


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
    if batch in FAMILIES:
        return random_lattice(seed, batch)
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
