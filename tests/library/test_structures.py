import semiparse
from tests.library.suite import StructureSuite
from tests.manual import documented_class


class TestEisner(StructureSuite):
    structure = semiparse.Eisner


class TestEisner2O(StructureSuite):
    structure = semiparse.Eisner2O


class TestHeadSplitEisner(StructureSuite):
    structure = semiparse.HeadSplitEisner


class TestHeadSplitEisner2O(StructureSuite):
    structure = semiparse.HeadSplitEisner2O


class TestHeadedSpan(StructureSuite):
    structure = semiparse.HeadedSpan


class TestEisnerSatta(StructureSuite):
    structure = semiparse.EisnerSatta


class TestSiblingSpanFromTheManual(StructureSuite):
    structure = documented_class("SiblingSpan")
