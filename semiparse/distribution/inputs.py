"""Check the arguments that users pass to a structure and to its queries."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Literal

import torch
from torch import Tensor

from semiparse.backends.dispatch import BACKENDS, runs_on_gpu
from semiparse.deduction import Part
from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.reading import inputs_of, parts_of, require_same_rules
from semiparse.distribution.cache import ResultCache
from semiparse.distribution.sequences import by_sequence, checked_sequences
from semiparse.distribution.shapes import extents_of, format_shape
from semiparse.distribution.state import Batch, State
from semiparse.semirings.base import Semiring, as_semiring
from semiparse.utils.tensors import integers, integers_on

Backend = Literal["auto", "compiled", "torch"]


def make_state(
    cls: Any, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int, waits: bool = False
) -> State:
    """Check a constructor's arguments. The first time, this also reads and analyses the class's rules.

    Unless it `waits`, lengths and inputs that are on the GPU of the kernels stay `unread`.
    """
    unfactored_program(cls, multiroot)  # Errors in the rules are reported before those in the scores.
    require_same_rules(cls)
    scores, inputs = checked_scores(cls, scores)
    shapes, device = [(name, part.shape) for name, part in scores.items()], next(iter(scores.values())).device
    gpu = device if not waits and runs_on_gpu(cls, backend, device) else None
    for name, given in inputs.items():
        inputs[name] = integers_on(gpu, given, name)
        shapes.append((name, inputs[name].shape))
    extents = extents_of(cls, tuple(shapes))
    given = [x if x is None else integers_on(gpu, x, "lengths") for x in by_sequence(cls, lengths, extents)]
    sequences, unread = checked_sequences(cls, multiroot, extents, given, inputs), None
    if gpu and any(isinstance(each, Tensor) for each in sequences.lengths):
        unread = tuple(given) if given[1:] else given[0], inputs
    batch = Batch(sequences, extents.sizes, result_dtype(scores.values()), device, unread)
    return State(cls, scores, batch, multiroot, backend, max_bytes, ResultCache())


def read_on_host(state: State) -> State:
    """The state with its `unread` lengths and inputs read and checked."""
    assert state.batch.unread
    (lengths, inputs), settings = state.batch.unread, (state.multiroot, state.backend, state.max_bytes)
    checked = make_state(state.rule_class, state.scores | inputs, lengths, *settings, waits=True)
    return state.replace(batch=checked.batch)


def by_part(receiver: str, parts: Mapping[str, Part], given: Any, whole: bool = False) -> dict[str, Tensor]:
    """A tensor for each part, in the order of `parts`. Unless `whole`, optional parts may be missing."""
    if isinstance(given, Tensor):
        needed = [name for name, part in parts.items() if whole or not part.optional]
        if len(needed) == 1:
            return {needed[0]: given}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{receiver} takes a mapping with the parts {_format_parts(parts, whole)}, "
            f"not a {type(given).__name__}"
        )
    for name in given:
        if name not in parts:
            raise ValueError(f"unknown part {name!r}: {receiver} takes {_format_parts(parts, whole)}")
    tensors = {}
    for name, part in parts.items():
        tensor = given.get(name)
        if isinstance(tensor, Tensor):
            tensors[name] = tensor
        elif tensor is None and part.optional and not whole:
            continue
        elif name not in given:
            raise ValueError(f"missing part {name!r}: {receiver} needs it, of shape {format_shape(part)}")
        else:
            raise ValueError(
                f"part {name!r} must be a tensor of shape {format_shape(part)}, not a {type(tensor).__name__}"
            )
    return tensors


def checked_scores(rule_class: type, given: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The scores of the parts, and the inputs, which are not yet checked."""
    parts, inputs = parts_of(rule_class), {}
    for name, each in inputs_of(rule_class).items():
        if not isinstance(given, Mapping) or given.get(name) is None:
            raise ValueError(
                f"missing input {name!r}: {rule_class.__name__} needs it in a mapping with the scores, as "
                f"integers of shape {format_shape(each)}"
            )
        inputs[name] = given[name]
    if not isinstance(given, Tensor) and isinstance(given, Mapping):
        given = _with_scalars_as_tensors(parts, {name: x for name, x in given.items() if name not in inputs})
    scores = by_part(rule_class.__name__, parts, given)
    first_name, first = next(iter(scores.items()))
    for name, tensor in scores.items():
        if tensor is not first and tensor.device != first.device:
            raise ValueError(f"part {name!r} is on {tensor.device}, but {first_name!r} is on {first.device}")
        if tensor.is_complex():
            raise ValueError(f"part {name!r} must be real, not {tensor.dtype}")
        if tensor.layout != torch.strided:
            raise ValueError(f"part {name!r} must be dense, not {tensor.layout}")
    return scores, inputs


def _with_scalars_as_tensors(parts: Mapping[str, Part], given: dict[str, Any]) -> dict[str, Any]:
    for name, part in parts.items():
        if not part.rank and isinstance(given.get(name), Real):
            tensors = {other: each for other, each in given.items() if isinstance(each, Tensor)}
            device = next((each.device for each in tensors.values()), None)
            given[name] = torch.tensor(given[name], dtype=result_dtype(tensors.values()), device=device)
    return given


def result_dtype(scores: Iterable[Tensor]) -> torch.dtype:
    """The dtype of the results."""
    return torch.float64 if torch.float64 in [part.dtype for part in scores] else torch.float32


def semiring_for(rule_class: type, given: Any) -> Semiring:
    return as_semiring(given).for_ranks({name: part.rank + 1 for name, part in parts_of(rule_class).items()})


def checked_backend(backend: Backend) -> Backend:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto', 'compiled' or 'torch', not {backend!r}")
    return backend


def checked_multiroot(multiroot: Any) -> bool:
    if isinstance(multiroot, str):  # Most likely a backend, in the wrong position.
        raise ValueError(f"multiroot must be True or False, not {multiroot!r}")
    return bool(multiroot)


def checked_max_bytes(max_bytes: int) -> int:
    if max_bytes is None or isinstance(max_bytes, str):
        raise ValueError(f"max_bytes must be a number of bytes, not {max_bytes!r}")
    return max_bytes


def checked_k(k: int) -> int:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return operator.index(k)


def sample_axes(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, int):
        axes: tuple[int, ...] = (shape,)
    elif isinstance(shape, (tuple, list)) and all(isinstance(size, int) for size in shape):
        axes = tuple(shape)  # TorchDynamo can follow this branch.
    else:
        axes = tuple(integers(shape, "the shape of a sample").ravel().tolist())
    if any(size < 0 for size in axes):
        raise ValueError(f"the shape of a sample cannot be negative: {axes}")
    return axes


def _format_parts(parts: Mapping[str, Part], whole: bool) -> str:
    return ", ".join(
        f"{'optionally ' * (part.optional and not whole)}{name} {format_shape(part)}"
        for name, part in parts.items()
    )
