"""Eager Python as a custom operator, with derivatives of any order. Nothing here knows a structure."""

from semiparse.operators.call import SHARED, Axis, Call, Layout
from semiparse.operators.registration import run

__all__ = ["SHARED", "Axis", "Call", "Layout", "run"]
