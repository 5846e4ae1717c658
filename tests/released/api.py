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
ROOT_MODES = {"rules": False, "multiroot_rules": True}

_ARGUMENTS = {
    "ExpectationSemiring": [{"arc": torch.zeros(3, 3)}],
    "Index": ["i"],
    "Item": ["item", "i j"],
    "KBestSemiring": [2],
    "LabelledTrees": [torch.zeros(1, 3, dtype=torch.int64)] * 2,
    "LossAugmentedMaxSemiring": [Scores(arc=torch.zeros(1, 3, 3))],
    "Part": ["part", "i j"],
    "Rule": [GOAL],
    "Trees": [torch.zeros(1, 3, dtype=torch.int64).numpy()] * 5,
}
_RANKS = {"arc": 2, "left": 2, "right": 2, "sib": 3, "span": 3, "grand": 3, "grand_sib": 4}
# Of the scores for one sentence, in the structures that have axes of labels.
_SHAPES = {
    "CKY": {"bracket": (3, 3, 2)},
    "DMV": {"arc": (3, 3), "go": (3, 2, 2), "stop": (3, 2, 2)},
    "EdgeChain": {"edge": (3, 2, 2)},
    "EdgeSemiMarkov": {"edge": (3, 2, 2, 2)},
    "LinearChain": {"emission": (3, 2), "transition": (2, 2)},
    "PCFG": {"terminal": (3, 2), "binary": (2, 4, 4), "root": (2,)},
    "SemiMarkov": {"segment": (3, 2, 2), "transition": (2, 2)},
}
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
        shapes = _SHAPES.get(name) or {part: [3] * _RANKS[part] for part in cls.part_names}
        return cls({part: torch.zeros(1, *shape) for part, shape in shapes.items()})
    return cls(*_ARGUMENTS.get(name, []))
