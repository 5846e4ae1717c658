"""Tensors by part name."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from torch import Tensor

from semiparse.utils.torch_private import pytree


class Scores(Mapping[str, Tensor]):
    """A read-only mapping from part names to tensors, in which `scores.arc` is `scores["arc"]`.

    It is a pytree, so `torch.func` and `torch.compile` take and return it.
    """

    def __init__(self, tensors: Mapping[str, Tensor] | None = None, /, **named: Tensor) -> None:
        self._tensors = {**dict(tensors.items() if tensors else ()), **named}

    def to(self, *args: Any, **kwargs: Any) -> Scores:
        """`Tensor.to`, for each part."""
        return pytree.tree_map_only(Tensor, lambda part: part.to(*args, **kwargs), Scores(self))

    def detach(self) -> Scores:
        """The same values, with no gradient."""
        return pytree.tree_map_only(Tensor, Tensor.detach, Scores(self))

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __getattr__(self, name: str) -> Tensor:
        tensors = {} if name == "_tensors" else self._tensors  # Unpickling asks before there are any.
        if name not in tensors:
            raise AttributeError(f"there is no part {name!r} among {list(tensors)}")
        return tensors[name]

    def __setattr__(self, name: str, value: object) -> None:
        if name != "_tensors":
            raise AttributeError(f"Scores is read-only: make a new one with Scores(scores, {name}=...)")
        super().__setattr__(name, value)

    # A dict's own views, as those of `Mapping` do not survive a graph break.

    def keys(self) -> KeysView[str]:
        return self._tensors.keys()

    def values(self) -> ValuesView[Tensor]:
        return self._tensors.values()

    def items(self) -> ItemsView[str, Tensor]:
        return self._tensors.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(getattr(tensor, 'shape', ()))}" for name, tensor in self.items())
        return f"Scores({', '.join(shapes)})"


pytree.register_pytree_node(
    Scores,
    lambda scores: (list(scores.values()), list(scores)),
    lambda tensors, names: Scores(dict(zip(names, tensors, strict=True))),
    serialized_type_name="semiparse.Scores",
    flatten_with_keys_fn=lambda scores: (
        [(pytree.MappingKey(name), part) for name, part in scores.items()],
        list(scores),
    ),
)
