"""The rule language and its schedule. Nothing here knows a tensor or a semiring."""

from semiparse.deduction.indices import Index
from semiparse.deduction.language import GOAL, Item, Part, Rule, RuleError, rule

__all__ = ["GOAL", "Index", "Item", "Part", "Rule", "RuleError", "rule"]
