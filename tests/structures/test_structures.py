"""Every structure against brute force. To add one, subclass a suite and name its family.

`tests/support/suite.py` has the tests, and says what `full_product` means.
"""

import semiparse
from semiparse import labelled
from tests.manual import documented_class
from tests.support.families import Brackets, Dependencies, Grammar, Labelled, Segments, Spanning, Tags
from tests.support.pair_families import Frames, Lattice, Matchings, Paths
from tests.support.suite import (
    DependencySuite,
    OptionalPartsSuite,
    PairSuite,
    SpanSuite,
    StructureSuite,
    WordByWordSuite,
)
from tests.support.torch_suite import TransformSuite

# For the O(n⁴) structures that have large parts.
QUARTIC = {"lengths": (5, 1, 4, 2, 5, 3), "long_lengths": (20, 11)}


class TestEisner(DependencySuite):
    family = Dependencies(semiparse.Eisner, long_lengths=(60, 33))
    full_product = True


class TestEisner2O(DependencySuite):
    family = Dependencies(semiparse.Eisner2O)


class TestHeadSplitEisner(DependencySuite):
    family = Dependencies(semiparse.HeadSplitEisner)


class TestHeadSplitEisner2O(DependencySuite):
    family = Dependencies(semiparse.HeadSplitEisner2O)


class TestHeadedSpan(DependencySuite):
    family = Dependencies(semiparse.HeadedSpan)


class TestEisnerSatta(DependencySuite):
    family = Dependencies(semiparse.EisnerSatta, long_lengths=(20, 11))


class TestSiblingSpanFromTheManual(DependencySuite):
    family = Dependencies(documented_class("SiblingSpan"), **QUARTIC)


class TestGrandparent(DependencySuite):
    family = Dependencies(semiparse.Grandparent, **QUARTIC)


class TestGrandSibling(DependencySuite):
    family = Dependencies(semiparse.GrandSibling, **QUARTIC)


class TestDMV(DependencySuite):
    family = Dependencies(semiparse.DMV)


class TestLabelledEisner2O(DependencySuite, TransformSuite):
    family = Labelled(labelled(semiparse.Eisner2O), labels=2, lengths=(4, 1, 3, 2, 4, 3))


class TestLabelledEisnerSatta(DependencySuite):
    family = Labelled(labelled(semiparse.EisnerSatta), labels=5, lengths=(3, 1, 2, 3))


class TestNonProjective(DependencySuite):
    family = Spanning(semiparse.NonProjective, long_lengths=(60, 33))
    full_product = True
    test_the_derivations_are_the_trees = None  # It has no rules.


class TestLinearChain(WordByWordSuite, OptionalPartsSuite, TransformSuite):
    family = Tags(semiparse.LinearChain, tags=5)
    full_product = True


class TestSemiMarkov(SpanSuite, TransformSuite):
    family = Segments(semiparse.SemiMarkov, longest=3, tags=3)


class TestCKY(SpanSuite):
    family = Brackets(semiparse.CKY, labels=2)
    full_product = True


class TestPCFG(SpanSuite, OptionalPartsSuite):
    family = Grammar(semiparse.PCFG, nonterminals=2, preterminals=3)


class TestPCFGWithMatrixProducts(StructureSuite):
    family = Grammar(semiparse.PCFG, nonterminals=5, preterminals=1, lengths=(4, 1, 3, 2))


class TestCTC(PairSuite, WordByWordSuite, TransformSuite):
    family = Frames(semiparse.CTC)
    full_product = True


class TestTransducer(PairSuite):
    family = Lattice(semiparse.Transducer)


class TestAlignment(PairSuite, OptionalPartsSuite, TransformSuite):
    family = Matchings(semiparse.Alignment)
    full_product = True


class TestDTW(PairSuite):
    family = Paths(semiparse.DTW, moves=[(1, 0), (0, 1), (1, 1)], short=(2, 1, 2, 3, 1, 4))


class TestMonotonicAlignment(PairSuite):
    family = Paths(semiparse.MonotonicAlignment, moves=[(1, 0), (1, 1)], short=(1, 2, 2, 2, 3, 4))


SUITES = {
    name.removeprefix("Test"): each for name, each in list(globals().items()) if name.startswith("Test")
}


def test_every_structure_of_the_library_has_a_suite():
    exported = (getattr(semiparse, name) for name in semiparse.__all__)
    structures = {
        each for each in exported if isinstance(each, type) and issubclass(each, semiparse.Structure)
    }
    untested = structures - {suite.family.structure for suite in SUITES.values()}
    assert untested == {semiparse.Structure, semiparse.DependencyStructure}
