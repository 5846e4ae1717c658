"""What several files of tests start from."""

import pytest
import torch

import semiparse
from semiparse import Eisner, NonProjective, labelled
from tests.library.families import Brackets, Dependencies, Grammar, Labelled, Segments, Spanning, Tags

on_both_back_ends = pytest.mark.parametrize("backend", ["compiled", "torch"])
on_both_solvers = pytest.mark.parametrize("structure", [Eisner, NonProjective])

EMISSION, TRANSITION = torch.zeros(2, 4, 3), torch.zeros(3, 3)
CHAIN = {"emission": EMISSION, "transition": TRANSITION}

# One of each kind of tree, and of each way in which a word's scores are told apart.
FAMILIES = [
    Dependencies(semiparse.HeadSplitEisner2O),
    Dependencies(semiparse.HeadedSpan),
    Labelled(labelled(Eisner), labels=2, lengths=(4, 1, 3, 2)),
    Spanning(NonProjective),
    Tags(semiparse.LinearChain, tags=3),
    Segments(semiparse.SemiMarkov, longest=3, tags=2),
    Brackets(semiparse.CKY, labels=2),
    Grammar(semiparse.PCFG, nonterminals=2, preterminals=3),
]
in_each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.structure.__name__)
