"""Run a query as one call of the operator. TorchDynamo traces `run_query`, but not `_in_the_graph`."""

from __future__ import annotations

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
