"""A query as a call of the operator. TorchDynamo traces `ask`, and takes `_in_the_graph` as one node."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from semiparse import torch_ops
from semiparse.distribution.attributes import Answer
from semiparse.distribution.holder import Holder
from semiparse.distribution.transforms.deferred import Question
from semiparse.distribution.transforms.outline import WITHOUT_GRADIENT, Outline, names_in
from semiparse.scores import Scores
from semiparse.torch_ops.plain import plain, revived
from semiparse.trees import LabelledTrees
from semiparse.utils.tensors import float64_device


def ask(structure: Holder, query: str, answer: Answer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    own, named = _deferred(structure), {name: _deferred(value) for name, value in kwargs.items()}
    question = Question(query, tuple([_deferred(value) for value in args]), named)
    if answer == "structure":
        return structure._twin(_deferred=own.changed(changes=(*own.changes, question)))
    tensors = _in_the_graph(plain([Question.ask, question, own]), answer)
    names = names_in(answer, type(structure), own.multiroot)
    if names is None:
        return tensors[0] if len(tensors) == 1 else LabelledTrees(*tensors)
    by_name = dict(zip(names, tensors, strict=True))
    return by_name if answer == "chart" else Scores(by_name)


def _deferred(value: Any) -> Any:
    return value._as_deferred() if isinstance(value, Holder) else value


@torch.compiler.allow_in_graph
def _in_the_graph(task: Any, answer: Answer) -> list[Tensor]:
    return _run(task, answer)


@torch.compiler.disable  # After a graph break, TorchDynamo would try each frame below.
def _run(task: Any, answer: Answer) -> list[Tensor]:
    _, question, deferred = revived(task, lambda tensor: tensor)
    outline = Outline(deferred, question)
    device = float64_device(outline.device) if answer == "count" else outline.device
    call, inputs = torch_ops.Call.of(task, outline.batch_axes(), outline.layouts(answer), device)
    if answer in WITHOUT_GRADIENT:
        inputs = [tensor.detach() for tensor in inputs]
    return list(torch_ops.run(call, *inputs))
