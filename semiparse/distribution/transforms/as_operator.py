"""Run a query or a function as one call of the operator. TorchDynamo traces only the `run_` functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from semiparse import torch_ops
from semiparse.distribution.transforms.deferred import Deferred, QueryCall, ResultKind
from semiparse.distribution.transforms.output_spec import WITHOUT_GRADIENT, OutputSpec, result_keys
from semiparse.scores import Scores
from semiparse.torch_ops.encoding import decode, encode
from semiparse.trees import LabelledTrees
from semiparse.utils.tensors import float64_device


def run_query(deferred: Deferred, call: QueryCall, kind: ResultKind) -> Any:
    tensors = _in_the_graph(encode([QueryCall.run, call, deferred]), kind)
    keys = result_keys(kind, deferred.cls, deferred.multiroot)
    if keys is None:
        return tensors[0] if len(tensors) == 1 else LabelledTrees(*tensors)
    by_key = dict(zip(keys, tensors, strict=True))
    return by_key if kind == "chart" else Scores(by_key)


@torch.compiler.allow_in_graph
def _in_the_graph(task: Any, kind: ResultKind) -> list[Tensor]:
    return _call_operator(task, kind)


@torch.compiler.disable  # After a graph break, TorchDynamo would try to compile each frame below.
def _call_operator(task: Any, kind: ResultKind) -> list[Tensor]:
    _, query_call, deferred = decode(task, lambda tensor: tensor)
    spec = OutputSpec(deferred, query_call)
    device = float64_device(spec.device) if kind == "count" else spec.device
    call, inputs = torch_ops.OperatorCall.of(task, spec.batch_axes(), spec.tensor_specs(kind), device)
    if kind in WITHOUT_GRADIENT:
        inputs = [tensor.detach() for tensor in inputs]
    return list(torch_ops.run(call, *inputs))


def run_function(function: Callable[..., Tensor], arguments: tuple[Any, ...], like: Tensor) -> Tensor:
    """Lists of numbers are passed as tensors, so that other numbers need no other graph."""
    given = [torch.tensor(each) if type(each) in (list, tuple) else each for each in arguments]
    return _function_in_the_graph(encode([function, *given]), like)


@torch.compiler.allow_in_graph
def _function_in_the_graph(task: Any, like: Tensor) -> Tensor:
    return _call_function(task, like)


@torch.compiler.disable
def _call_function(task: Any, like: Tensor) -> Tensor:
    output = torch_ops.TensorSpec(tuple(like.shape), like.dtype, None)
    call, inputs = torch_ops.OperatorCall.of(task, {}, [output], like.device)
    if not like.is_floating_point():
        inputs = [tensor.detach() for tensor in inputs]
    return torch_ops.run(call, *inputs)[0]
