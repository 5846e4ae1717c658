"""Checking a structure or a semiring of your own."""

from semiparse.testing.brute_force import check_structure
from semiparse.testing.laws import check_semiring

__all__ = ["check_semiring", "check_structure"]
