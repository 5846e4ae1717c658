"""From a semiring's `times` and `sum` to a kernel's arithmetic, so that an algebra is written only once."""

from semiparse.semirings.tracing.tape import NoKernel
from semiparse.semirings.tracing.traced import algebra_of

__all__ = ["NoKernel", "algebra_of"]
