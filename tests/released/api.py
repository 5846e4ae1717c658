"""Where the release's API is recorded, and an instance of each of its classes to look at."""

from pathlib import Path

import torch

from semiparse import Scores, Structure
from semiparse.deduction import GOAL, Item, Rule, rule
from semiparse.drawing import draw_tree
from semiparse.parts import arc
from semiparse_models import Parser
from tests.released.artefacts import STORED

API = Path(__file__).with_name("api.toml")

_ARGUMENTS = {
    "ExpectationSemiring": [{"arc": torch.zeros(3, 3)}],
    "Index": ["i"],
    "Item": ["item", "i j"],
    "KBestSemiring": [2],
    "LossAugmentedMaxSemiring": [Scores(arc=torch.zeros(1, 3, 3))],
    "Part": ["part", "i j"],
    "Rule": [GOAL],
    "Trees": [torch.zeros(1, 3, dtype=torch.int64).numpy()] * 5,
}
_RANKS = {"arc": 2, "left": 2, "right": 2, "sib": 3, "span": 3}
_word = Item("word", "i j")


class _Rules:
    @rule
    def word(self, i):
        return Rule(_word[i, i], arc[0, i])

    @rule
    def goal(self):
        return Rule(GOAL, _word[1, 1])


class _Semiring:
    """All that the release asked of a user's semiring."""

    zero, one = 0.0, 1.0

    def times(self, a, b):
        return a * b

    def sum(self, values):
        return values.sum(0)


def instance_of(cls):
    name = cls.__name__
    if name == "Parser":
        return Parser.load(STORED / "models/biaffine")
    if name == "Picture":
        return draw_tree([-1, 0], ["word"])
    if name == "Semiring":
        return type(name, (_Semiring, cls), {})()
    if name in ("Structure", "DependencyStructure"):
        cls = type(name, (_Rules, cls), {})
    if issubclass(cls, Structure):
        return cls({part: torch.zeros(1, *[3] * _RANKS[part]) for part in cls.part_names})
    return cls(*_ARGUMENTS.get(name, []))
