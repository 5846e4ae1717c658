"""Record a semiring's tapes, and decide whether it gets a kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from semiparse.semirings.base import Semiring
from semiparse.semirings.tracing.algebra import TracedAlgebra
from semiparse.semirings.tracing.replay import MAX_OPERATIONS
from semiparse.semirings.tracing.tape import UntraceableSemiring, private_graph, record, vjp_of
from semiparse.semirings.tracing.validation import Validation
from semiparse.utils.tensors import needs_gradient

_MOST_TERMS_TRIED = 1024
# Past these, compiling would cost a program more than it is likely to save.
_QUICK_NODES = 1000  # IR nodes for one sum and one product.
_MOST_VARIANTS = 8  # Of one class, as when a temperature is annealed.

# By the semiring's class, whose `lift` makes the probes; then by algebra, by terms and by device.
_validations: defaultdict[type, dict[TracedAlgebra, dict[tuple[int, torch.device], Validation]]] = (
    defaultdict(dict)
)


def trace_algebra(
    semiring: Semiring,
    parts: Mapping[str, Tensor],
    lift: Callable[[], dict[str, Tensor]],
    always_compile: bool,
) -> tuple[TracedAlgebra, dict[str, Tensor]]:
    """The algebra, and the result of `lift`. Unless it must `always_compile`, slow compiles are refused.

    The semiring is traced at every call, as its code or its parameters may have changed. If the lifted
    scores need a gradient, so are the backward passes of `times` and `sum`.
    """
    lifted = lift()
    with _naming_the_semiring(semiring):
        forms = {(lifted[name].dtype, lifted[name].shape[each.ndim :]) for name, each in parts.items()}
        if len(forms) > 1:
            raise UntraceableSemiring("its values differ in dtype or shape from part to part")
        part, scores = min(parts.items(), key=lambda named: (not named[1].shape[1:].numel(), named[1].ndim))
        variants, has_vjps = _validations[type(semiring)], needs_gradient(lifted.values())
        algebra = record_algebra(semiring, *forms.pop(), scores.device, has_vjps, variants)
        if not always_compile and algebra not in variants and len(variants) >= _MOST_VARIANTS:
            raise UntraceableSemiring("it keeps changing")
        longest_axis = max(max(each.shape[1:], default=1) for each in parts.values())  # About a sum's terms.
        terms = min(max(8, 2 ** longest_axis.bit_length()), _MOST_TERMS_TRIED)
        validations, key = variants.setdefault(algebra, {}), (terms, scores.device)
        if key not in validations:
            validations[key] = Validation(algebra, semiring, part, scores, terms)
            lifted = lift()  # Validation has lifted other scores, and `lift` may keep state for `lower`.
        if not always_compile and validations[key].nodes > _QUICK_NODES:
            raise UntraceableSemiring("it would take long to compile")
        validations[key].check(semiring)
    return algebra, lifted


@contextmanager
def _naming_the_semiring(semiring: Semiring) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever the semiring raises on real scores, PyTorch will raise again.
        reason = str(error) if isinstance(error, UntraceableSemiring) else f"tracing it raised {error!r}"
        raise UntraceableSemiring(
            f"there is no compiled kernel for {type(semiring).__name__}, because {reason}: "
            "use backend='auto' or 'torch'"
        ) from error


def record_algebra(
    semiring: Semiring,
    dtype: torch.dtype,
    components: tuple[int, ...],
    device: torch.device,
    has_vjps: bool,
    known: Collection[TracedAlgebra] = (),
) -> TracedAlgebra:
    """Backward passes are slow to record, and follow from the forward ones, so `known` ones are reused."""
    if math.prod(components) > MAX_OPERATIONS:
        raise UntraceableSemiring(f"its values have more than {MAX_OPERATIONS} components")
    shape = (1, 1, *components)  # One cell of one sentence.
    wants_gradients = has_vjps or torch.is_grad_enabled()

    def operands(*shapes: tuple[int, ...]) -> list[Tensor]:
        ones = [torch.ones(each, dtype=dtype, device=device, requires_grad=has_vjps) for each in shapes]
        return [each.clone() for each in ones] if has_vjps else ones  # A leaf could not be changed in place.

    calls = (semiring.times, (shape, shape)), (semiring.sum, ((2, *shape),))
    with torch.inference_mode(False), torch.set_grad_enabled(wants_gradients), private_graph():
        times, plus = (record(function, operands(*shapes), wants_gradients) for function, shapes in calls)
        for tape in (times, plus):
            if (tape.result.shape, tape.result.dtype) != (shape, dtype):
                raise UntraceableSemiring(
                    f"from values of {dtype} {shape} it makes {tape.result.dtype} {tape.result.shape}"
                )
        if has_vjps and (times.has_custom_backward or plus.has_custom_backward):
            raise UntraceableSemiring("it has a backward pass of its own, which need not be linear")
        zero, one = (tuple(np.full(components, x).ravel().tolist()) for x in (semiring.zero, semiring.one))
        algebra = TracedAlgebra(repr((zero, one, times, plus)), dtype, zero, one, times, plus, has_vjps)
        if not has_vjps or algebra in known:
            return next((each for each in known if each == algebra), algebra)
        vjps = [
            record(vjp_of(f), [*operands(*shapes), *map(Tensor.detach, operands(shape))], True)
            for f, shapes in calls
        ]
    return replace(algebra, vjp_tapes=vjps)
