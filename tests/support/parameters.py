"""Parameters and inputs that several test files use.

A kernel takes about half a second to compile, and each structure, root mode, dtype and number of labels has
its own. So these families have the sizes of those in `tests/structures`, and share their kernels.
"""

import pytest
import torch

import semiparse
from semiparse import Eisner, HeadSplitEisner2O, NonProjective, labelled
from tests.support.combinations import label
from tests.support.families import Brackets, Dependencies, Grammar, Labelled, Segments, Spanning, Tags
from tests.support.pair_families import Frames, Matchings

ON_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
BACKENDS = ("compiled", "torch")
on_both_backends = pytest.mark.parametrize("backend", BACKENDS)
on_both_solvers = pytest.mark.parametrize("structure", [Eisner, NonProjective])
with_many_parts_or_no_rules = pytest.mark.parametrize("structure", [HeadSplitEisner2O, NonProjective])

EMISSION, TRANSITION = torch.zeros(2, 4, 3), torch.zeros(3, 3)
CHAIN = {"emission": EMISSION, "transition": TRANSITION}

# One for each type of tree, and for each way in which scores are indexed by word.
FAMILIES = [
    Dependencies(HeadSplitEisner2O),
    Dependencies(semiparse.HeadedSpan),
    Labelled(labelled(semiparse.Eisner2O), labels=2, lengths=(4, 1, 3, 2)),
    Spanning(NonProjective),
    Tags(semiparse.LinearChain, tags=5),
    Segments(semiparse.SemiMarkov, longest=3, tags=3),
    Brackets(semiparse.CKY, labels=2),
    Grammar(semiparse.PCFG, nonterminals=2, preterminals=3),
    Frames(semiparse.CTC),
    Matchings(semiparse.Alignment),
]
in_each_family = pytest.mark.parametrize("family", FAMILIES, ids=label)
