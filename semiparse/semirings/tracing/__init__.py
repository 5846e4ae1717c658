"""Turn a semiring's `times` and `sum` into an `Algebra`, so that a user writes them only once, in PyTorch."""

from semiparse.semirings.tracing.algebra import trace_algebra
from semiparse.semirings.tracing.tape import UntraceableSemiring

__all__ = ["UntraceableSemiring", "trace_algebra"]
