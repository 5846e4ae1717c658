"""Reading the batch size, the padded length and the numbers of labels from the shapes of the scores."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from semiparse.deduction import Part
from semiparse.deduction.kinds import POSITION, WORD, Kind, Sizes, count_labels, is_fixed, spelt
from semiparse.deduction.reading import parts_of, rules_of

Shape = tuple[int, ...]

_BATCH: Kind = ("the batch",)
_LETTERS = {_BATCH: "B", POSITION: "N", WORD: "n"}


class Extents(NamedTuple):
    batch_size: int | None  # None if every part is shared.
    size: int | None  # N. None if no part has a position.
    sizes: Sizes


class _Told(NamedTuple):
    size: int
    by: str  # The part.


@lru_cache(maxsize=1024)
def extents_of(rule_class: type, shapes: tuple[tuple[str, Shape], ...]) -> Extents:
    """As in einsum, the first part with an axis of some kind tells its size, and the others must agree."""
    parts, told = parts_of(rule_class), dict[Kind, _Told]()
    given = [(parts[name], tuple(shape), _kinds(parts[name], tuple(shape))) for name, shape in shapes]
    for part, shape, kinds in sorted(given, key=lambda each: (each[0].optional, not each[0].position_axes)):
        for kind, size in zip(kinds, shape, strict=True):
            if kind == WORD:
                told.setdefault(POSITION, _Told(size + 1, part.name))
            elif len(kind) < 2 and not any(map(is_fixed, kind)):
                told.setdefault(kind, _Told(size, part.name))
    sizes = {kind[0]: each.size for kind, each in told.items() if kind not in _LETTERS}
    for part, shape, kinds in given:
        _check_shape(part, shape, kinds, told, sizes)
    _check_integers(rule_class, sizes)
    batch_size, padded = (told[kind].size if kind in told else None for kind in (_BATCH, POSITION))
    return Extents(batch_size, padded, tuple(sorted(sizes.items())))


def described(part: Part) -> str:
    """Its shape, in letters."""
    if part.position_axes:
        return _spelt((_BATCH, *part.kinds))
    return f"{_spelt(part.kinds)} or {_spelt((_BATCH, *part.kinds))}"


def _spelt(kinds: tuple[Kind, ...]) -> str:
    return f"({', '.join(_LETTERS.get(kind, spelt(kind)) for kind in kinds)})"


def _kinds(part: Part, shape: Shape) -> tuple[Kind, ...]:
    """Of each axis of a tensor."""
    if len(shape) == part.rank + 1:
        return _BATCH, *part.kinds
    if len(shape) == part.rank and not part.position_axes:
        return part.kinds
    way_out = (": add the missing axis, as only a part with no position may leave out the batch") * (
        len(shape) == part.rank
    )
    raise ValueError(f"part {part.name!r} has shape {shape}, but must be {described(part)}{way_out}")


def _check_shape(
    part: Part, shape: Shape, kinds: tuple[Kind, ...], told: Mapping[Kind, _Told], sizes: Mapping[str, int]
) -> None:
    def size_of(kind: Kind) -> int:
        if kind == WORD:
            return told[POSITION].size - 1
        return told[kind].size if kind in _LETTERS else count_labels(kind, sizes)

    wanted = tuple(map(size_of, kinds))
    for kind, size, right in zip(kinds, shape, wanted, strict=True):
        if size != right:
            pieces = [POSITION] if kind in (POSITION, WORD) else [(name,) for name in kind]
            tellers = sorted({told[each].by for each in pieces if each in told} - {part.name})
            match = f" to match {' and '.join(map(repr, tellers))}" if tellers else ""
            axis = f"every axis of the kind {spelt(kind)} the size {right}"
            way_out = "" if kind in _LETTERS or all(map(is_fixed, kind)) else f": give {axis}"
            if kind == _BATCH and not part.position_axes:
                way_out = ": leave out its batch axis to share it"
            raise ValueError(
                f"part {part.name!r} has shape {shape}, "
                f"but must be {_spelt(kinds)} = {wanted}{match}{way_out}"
            )
        if size == 0 and kind not in _LETTERS:
            raise ValueError(
                f"part {part.name!r} has shape {shape}, but needs a label of the kind {spelt(kind)}"
            )


def _check_integers(rule_class: type, sizes: Mapping[str, int]) -> None:
    """That the labels which rules pick by number are there."""
    for name, rule in [*rules_of(rule_class, False).items(), *rules_of(rule_class, True).items()]:
        for atom in (rule.conclusion, *rule.premises):
            for axis, label in atom.constant_labels.items():
                if label >= (size := count_labels(kind := atom.symbol.kinds[axis], sizes)):
                    raise ValueError(
                        f"rule {name} of {rule_class.__name__} reads {atom}, but the scores have {size} of the "
                        f"kind {spelt(kind)}: give those axes a size of at least {label + 1}"
                    )
