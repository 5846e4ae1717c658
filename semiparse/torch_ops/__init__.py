"""Eager Python as a custom operator, with derivatives of any order. Nothing here knows a structure."""

from semiparse.torch_ops.call import SHARED, Axis, Call, Layout
from semiparse.torch_ops.registration import run

__all__ = ["SHARED", "Axis", "Call", "Layout", "run"]
