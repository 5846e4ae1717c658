"""Turn a semiring's `times` and `sum` into an `Algebra`, so that a user writes them only once, in PyTorch."""

from semiparse.semirings.tracing.algebra import TracedAlgebra
from semiparse.semirings.tracing.tape import UntraceableSemiring
from semiparse.semirings.tracing.tracer import record_algebra, trace_algebra

__all__ = ["TracedAlgebra", "UntraceableSemiring", "record_algebra", "trace_algebra"]
