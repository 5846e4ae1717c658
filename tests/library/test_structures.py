import semiparse
from semiparse import labelled
from tests.library.families import Brackets, Dependencies, Grammar, Labelled, Segments, Spanning, Tags
from tests.library.suite import DependencySuite, OptionalPartsSuite, StructureSuite, WordByWordSuite
from tests.manual import documented_class

THIRD_ORDER_LENGTHS = {"lengths": (5, 1, 4, 2, 5, 3), "long_lengths": (20, 11)}


class TestEisner(DependencySuite):
    family = Dependencies(semiparse.Eisner)


class TestEisner2O(DependencySuite):
    family = Dependencies(semiparse.Eisner2O)


class TestHeadSplitEisner(DependencySuite):
    family = Dependencies(semiparse.HeadSplitEisner)


class TestHeadSplitEisner2O(DependencySuite):
    family = Dependencies(semiparse.HeadSplitEisner2O)


class TestHeadedSpan(DependencySuite):
    family = Dependencies(semiparse.HeadedSpan)


class TestEisnerSatta(DependencySuite):
    family = Dependencies(semiparse.EisnerSatta)


class TestSiblingSpanFromTheManual(DependencySuite):
    family = Dependencies(documented_class("SiblingSpan"))


class TestGrandparent(DependencySuite):
    family = Dependencies(semiparse.Grandparent, **THIRD_ORDER_LENGTHS)


class TestGrandSibling(DependencySuite):
    family = Dependencies(semiparse.GrandSibling, **THIRD_ORDER_LENGTHS)


class TestDMV(DependencySuite):
    family = Dependencies(semiparse.DMV)


class TestLabelledEisner2O(DependencySuite):
    family = Labelled(labelled(semiparse.Eisner2O), labels=2, lengths=(4, 1, 3, 2, 4, 3))


class TestLabelledEisnerSatta(DependencySuite):
    family = Labelled(labelled(semiparse.EisnerSatta), labels=5, lengths=(3, 1, 2, 3))


class TestNonProjective(DependencySuite):
    family = Spanning(semiparse.NonProjective)
    test_the_derivations_are_the_trees = None  # It has no rules.


class TestLinearChain(WordByWordSuite, OptionalPartsSuite):
    family = Tags(semiparse.LinearChain, tags=5)


class TestSemiMarkov(StructureSuite):
    family = Segments(semiparse.SemiMarkov, longest=3, tags=3)


class TestCKY(StructureSuite):
    family = Brackets(semiparse.CKY, labels=2)


class TestPCFG(OptionalPartsSuite):
    family = Grammar(semiparse.PCFG, nonterminals=2, preterminals=3)


class TestPCFGWithMatrixProducts(StructureSuite):
    family = Grammar(semiparse.PCFG, nonterminals=5, preterminals=1, lengths=(4, 1, 3, 2))
