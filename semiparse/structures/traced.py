"""A query as a call of the operator. TorchDynamo traces `ask`, and takes `_in_the_graph` as one node."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from semiparse import operators
from semiparse.operators.plain import plain, revived
from semiparse.scores import Scores
from semiparse.structures.attributes import Answer
from semiparse.structures.deferred import Question
from semiparse.structures.holder import Holder
from semiparse.structures.outline import WITHOUT_GRADIENT, Outline, names_in
from semiparse.tensors import with_float64
from semiparse.trees import LabelledTrees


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
    device = with_float64(outline.device) if answer == "count" else outline.device
    call, inputs = operators.Call.of(task, outline.batch_axes(), outline.layouts(answer), device)
    if answer in WITHOUT_GRADIENT:
        inputs = [tensor.detach() for tensor in inputs]
    return list(operators.run(call, *inputs))
