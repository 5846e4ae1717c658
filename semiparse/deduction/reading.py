"""Read the rules out of a class, and reject those that are malformed by themselves.

Whether a variable is a position or a label is inferred from the axes that it indexes.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar, cast

from semiparse.deduction.indices import (
    LENGTHS,
    ORIGIN,
    SECOND_LENGTH,
    Condition,
    Distance,
    Index,
    RuleVariable,
    take_unfinished_chain,
    truth_of,
)
from semiparse.deduction.kinds import Kind, format_kind, is_fixed, kinds_before, sequence_of
from semiparse.deduction.language import GOAL, Atom, Comparison, Input, Lookup, Part, Rule, RuleError, Symbol

Function = TypeVar("Function", bound=Callable[..., Any])

_GRAMMAR = (
    "an index is a variable plus an integer, scores come in a Part, premises are joined by * and +, "
    "and conditions by commas"
)


def per_class(function: Function) -> Function:
    """`functools.cache`, but with the signature kept, as mypy doubts that a class is hashable."""
    return cast(Function, cache(function))


def rule_error(rule_class: type, name: str, problem: str) -> RuleError:
    return RuleError(f"rule {name} of {rule_class.__name__}: {problem}")


class SpanningSpec(NamedTuple):
    """A class that has one as `_spanning_spec` has no rules, and is solved as spanning trees."""

    parts: tuple[Part, ...]
    reason: str


def spanning_spec(rule_class: type) -> SpanningSpec | None:
    return getattr(rule_class, "_spanning_spec", None)


def require_rules(rule_class: type) -> None:
    if declared := spanning_spec(rule_class):
        raise ValueError(f"{rule_class.__name__} has no rules: {declared.reason}")


class Rules(dict[str, Rule]):
    """Rules by name, which print one to a line."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {rule}" for name, rule in self.items())


@dataclass(frozen=True, eq=False)
class RuleSet:
    """The rules of one class in one root mode: the input of the compiler."""

    rule_class: type
    multiroot: bool
    rules: Rules


@per_class
def read_rules(rule_class: type, multiroot: bool) -> RuleSet:
    """Call each `@rule` method with symbolic indices."""
    return RuleSet(rule_class, multiroot, rules_of(rule_class, multiroot))


@per_class
def rules_of(rule_class: type, multiroot: bool) -> Rules:
    """The rules by name, in the order of their first definitions, but with those of the goal last."""
    rules = _read_all(rule_class, multiroot)
    _attributes_when_read(rule_class)  # It is cached, so this takes the snapshot.
    return rules


def _read_all(rule_class: type, multiroot: bool) -> Rules:
    root_modes = {
        name: member.root_modes
        for base in reversed(rule_class.__mro__)
        for name, member in vars(base).items()
        if hasattr(member, "root_modes")
    }
    in_force = [
        name
        for name, modes in root_modes.items()
        if multiroot in modes and getattr(rule_class, name) is not None
    ]
    written = {name: _read(rule_class, name, {}) for name in in_force}
    if any(1 in symbol.sequences for rule in written.values() for symbol in _tables_in(rule)):
        written = {name: _read(rule_class, name, {"m": SECOND_LENGTH}) for name in in_force}
    for_distances = distance_kinds(written.values())
    rules = {name: with_distances_from_zero(rule, for_distances) for name, rule in written.items()}
    for name, rule in rules.items():
        for alternative in rule.alternatives():
            _check_variables(rule_class, name, alternative)
    return Rules(sorted(rules.items(), key=lambda named: named[1].conclusion == GOAL))


@per_class
def parts_of(rule_class: type) -> dict[str, Part]:
    """The parts that the rules of either root mode read."""
    if declared := spanning_spec(rule_class):
        if names := [name for name, _ in _symbols(rule_class)]:
            raise rule_error(rule_class, names[0], f"the class can have none, as {declared.reason}")
        return {part.name: part for part in declared.parts}
    symbols: dict[str, Symbol] = {GOAL.symbol.name: GOAL.symbol}
    for name, symbol in _symbols(rule_class):
        if symbols.setdefault(symbol.name, symbol) is not symbol:
            problem = (
                f"two different items or parts are called {symbol.name}: import the one, or rename the other"
            )
            raise rule_error(rule_class, name, problem)
    parts = {name: symbol for name, symbol in sorted(symbols.items()) if isinstance(symbol, Part)}
    if all(part.optional for part in parts.values()):
        raise RuleError(
            f"{rule_class.__name__} has no rule that reads a part{' that is not optional' * bool(parts)}, "
            "so there is nothing to score: mark its rules with @rule, and multiply one by an entry of a Part"
        )
    return parts


@per_class
def inputs_of(rule_class: type) -> dict[str, Input]:
    """The inputs that the rules read, and any that those must differ from."""
    read = [symbol for _, symbol in _symbols(rule_class) if isinstance(symbol, Input)]
    every = {each.name: each for each in (*read, *filter(None, (each.differs_from for each in read)))}
    return dict(sorted(every.items()))


@per_class
def count_sequences(rule_class: type) -> int:
    return 1 + any(1 in symbol.sequences for _, symbol in _symbols(rule_class))


@per_class
def kinds_of(rule_class: type) -> tuple[str, ...]:
    """The kinds of label whose sizes are read from the scores."""
    given = {kind for part in parts_of(rule_class).values() if not part.optional for kind in part.kinds}
    kinds = set()
    for name, symbol in _symbols(rule_class):
        held = [symbol.kind] if isinstance(symbol, Input) else [symbol.kinds[a] for a in symbol.label_axes]
        for kind in (kind for joined in held for kind in joined if not is_fixed(kind)):
            if (kind,) not in given:
                raise rule_error(
                    rule_class,
                    name,
                    f"nothing tells the size of the kind {kind} in {symbol!r}: give a part that is not "
                    "optional an axis of that kind alone, or write the size as the kind, as in 'side:2'. "
                    "An input that is only compared needs no kind",
                )
            kinds.add(kind)
    return tuple(sorted(kinds))


def is_built_in(rule_class: type) -> bool:
    return rule_class.__module__.startswith("semiparse.")


def built_in_base(rule_class: type) -> type:
    """The nearest class of the library from which it inherits, which may be itself."""
    return next(filter(is_built_in, rule_class.__mro__))


def require_same_rules(rule_class: type) -> None:
    """Rules are read only once, so raise if a class attribute has since changed what they say."""
    if not _users_classes(rule_class):
        return
    then, now = _attributes_when_read(rule_class), _attributes(rule_class)
    if then == now:
        return
    if any(repr(rules_of(rule_class, mode)) != repr(_read_all(rule_class, mode)) for mode in (False, True)):
        changed = ", ".join(sorted({name for (_, name), _ in then.items() ^ now.items()}))
        raise RuleError(
            f"{rule_class.__name__}.{changed} has changed since the rules were read and compiled: "
            f"make a class for each value, as in `type('Variant', ({rule_class.__name__},), {{name: value}})`"
        )
    then.clear()
    then.update(now)


def _attributes(rule_class: type) -> dict[tuple[type, str], object]:
    """A snapshot of what the user's classes define. `repr` reveals a change inside a list or an object."""
    return {
        (base, name): (id(value), None if callable(value) else repr(getattr(value, "__dict__", value)))
        for base in _users_classes(rule_class)
        for name, value in vars(base).items()
        if not name.startswith("__")
    }


_attributes_when_read = per_class(_attributes)


@per_class
def _users_classes(rule_class: type) -> list[type]:
    return [base for base in rule_class.__mro__ if base not in (object, Generic) and not is_built_in(base)]


def _symbols(rule_class: type) -> Iterator[tuple[str, Symbol]]:
    """Each item, part and input in the rules, with the name of the rule."""
    for name, rule in [*rules_of(rule_class, False).items(), *rules_of(rule_class, True).items()]:
        yield from ((name, symbol) for symbol in _tables_in(rule))


def _tables_in(rule: Rule) -> Iterator[Symbol]:
    for atom in rule.atoms:
        if not isinstance(atom.symbol, Comparison):
            yield atom.symbol
        yield from (lookup.input for lookup in atom.lookups.values())


def _read(rule_class: type, name: str, renamed: Mapping[str, str]) -> Rule:
    """`renamed` gives the index for a parameter that is not simply a variable of its name."""
    call = partial(_call, rule_class, name, renamed)
    rule, tested = call(None)
    if take_unfinished_chain() or not all(_is_chain(call, rule, test) for test in range(len(tested))):
        problem = (
            "a side condition cannot be tested with `if`, `or` or `not`, nor indices compared by `min` or "
            "`max`: write a rule for each case"
        )
        raise rule_error(rule_class, name, problem)
    if not isinstance(rule, Rule):
        raise rule_error(rule_class, name, f"it returns {rule!r}, not a Rule: end it with `return Rule(...)`")
    return rule


def _is_chain(call: Callable[[int], tuple[object, list[Condition]]], rule: object, test: int) -> bool:
    """Whether a truth test of a condition only continues a chain, such as `i <= k < j`, and is no branch.

    The method is called again, with that test false. A chain then stops short, and is itself a condition.
    """
    try:
        other, tested = call(test)
    except Exception:  # Only a branch can have led here.
        return False
    if not (isinstance(rule, Rule) and isinstance(other, Rule)):
        return rule is other
    stops_short = any(each is tested[test].inequalities[-1] for each in other.condition.inequalities)
    same_atoms = (rule.conclusion, rule.body) == (other.conclusion, other.body)
    return same_atoms and (stops_short or rule.condition == other.condition)


def _call(
    rule_class: type, name: str, renamed: Mapping[str, str], false_test: int | None
) -> tuple[object, list[Condition]]:
    """The result of a rule's method on symbolic indices, and the conditions whose truth it tested."""
    tested: list[Condition] = []

    def is_true(condition: Condition) -> bool:
        tested.append(condition)
        return len(tested) - 1 != false_test

    token = truth_of.set(is_true)
    take_unfinished_chain()
    dummy: object = object.__new__(rule_class)  # It serves only `super()` and class attributes.
    try:
        method = getattr(dummy, name)
        variables = [RuleVariable(renamed.get(x, x)) for x in inspect.signature(method).parameters]
        return method(*variables), tested
    except NameError as error:
        problem = (
            f"{error.name} is unbound: make an index a parameter of the method, and declare a table first"
        )
        raise rule_error(rule_class, name, problem) from error
    except AttributeError as error:
        problem = _reads_the_instance(error.name) if error.obj is dummy else str(error)
        raise rule_error(rule_class, name, problem) from error
    except (TypeError, IndexError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_explained = frame.f_globals.get("__package__") == __package__
        raise rule_error(rule_class, name, str(error) if is_explained else f"{error}: {_GRAMMAR}") from error
    finally:
        truth_of.reset(token)


def _reads_the_instance(attribute: str | None) -> str:
    what = "the instance's state" if attribute == "_deferred" else f"self.{attribute}"
    return (
        f"it reads {what}, but rules belong to the class, and are read once with no instance: use a class "
        "attribute, and for a parameter make a class for each value, as in "
        "`type('Within3', (Within,), {'limit': 3})`. The length is a parameter called n, and "
        "@rule(multiroot=True) is for one root mode"
    )


def _check_variables(rule_class: type, name: str, rule: Rule) -> None:
    try:
        labels = label_kinds(rule)
        _check_sequences(rule)
    except TypeError as error:
        raise rule_error(rule_class, name, str(error)) from None
    concluded = set(rule.conclusion.variables)
    read = {name for atom in rule.premises for name in atom.variables}
    compared = {
        end.name
        for inequality in rule.condition.inequalities
        for end in (inequality.lower, inequality.upper)
        if end.is_variable
    }
    from_nowhere = concluded - read - compared - labels.keys() if rule.premises else set()
    if unbound := from_nowhere | (compared - read - concluded):
        remedy = "bound it by a side condition" if from_nowhere else "drop it from the side condition"
        problem = (
            f"the index {', '.join(sorted(unbound))} is unbound in {rule}: use it in a premise, or {remedy}"
        )
        raise rule_error(rule_class, name, problem)


def _check_sequences(rule: Rule) -> None:
    """Each variable is a position in one sequence, as n is in the first and m in the second."""
    seen = {name: (sequence, "as its length") for sequence, name in enumerate(LENGTHS)}
    for atom in rule.atoms:
        for index, kind in atom.positions_with_kinds:
            sequence, where = seen.setdefault(index.name, (sequence_of(kind), f"in {atom}"))
            if sequence != sequence_of(kind) and index.name != ORIGIN:
                one, other = ("first", "second")[:: -1 if sequence else 1]
                raise TypeError(
                    f"{Index(index.name)} belongs to the {one} sequence {where}, but to the {other} in "
                    f"{atom}: check the order of the indices, and prime just the axes of the second "
                    "sequence. To tie two positions, give each a variable, and add a condition such as i == j"
                )


def distance_kinds(rules: Iterable[Rule]) -> set[Kind]:
    """The kinds that some distance indexes."""
    atoms = (atom for rule in rules for atom in rule.atoms)
    return {atom.symbol.kinds[axis] for atom in atoms for axis in atom.distances}


def with_distances_from_zero(rule: Rule, for_distances: Collection[Kind]) -> Rule:
    """Python reduces the distance `j - 0 - 1` to the index `j - 1`. Restore it, on axes of distances."""
    positions = _positions(rule)

    def restored(atom: Atom) -> Atom:
        indices = list(atom.indices)
        for axis, index in zip(atom.symbol.label_axes, atom.labels, strict=True):
            if (
                atom.symbol.kinds[axis] in for_distances
                and isinstance(index, Index)
                and index.name in positions
            ):
                indices[axis] = Distance(index, Index(ORIGIN))
        return Atom(atom.symbol, tuple(indices))

    return rule.map_atoms(restored)


def label_kinds(rule: Rule) -> dict[str, Kind]:
    """For each label variable, the narrowest kind that it indexes. Misuse raises `TypeError`."""
    positions, found = _positions(rule), dict[str, dict[Kind, Atom]]()
    for atom in rule.atoms:
        for axis in atom.symbol.label_axes:
            index, kind = atom.indices[axis], atom.symbol.kinds[axis]
            if isinstance(index, Lookup):
                _check_lookup(index, kind, atom)
            if isinstance(index, Index):
                _check_label(index, kind, atom, positions)
                if index.is_variable:
                    found.setdefault(index.name, {}).setdefault(kind, atom)
    for inequality in rule.condition.inequalities:
        if compared := sorted({inequality.lower.name, inequality.upper.name} & found.keys()):
            raise TypeError(
                f"{compared[0]} is a label, and a side condition compares positions: "
                "index by an integer to pick one label, or forbid labels with scores of -inf"
            )
    return {name: _narrowest(name, axes) for name, axes in found.items()}


def _positions(rule: Rule) -> set[str]:
    return {*LENGTHS, *(end.name for atom in rule.atoms for end in atom.all_positions)} - {ORIGIN}


def _check_lookup(lookup: Lookup, kind: Kind, atom: Atom) -> None:
    if not lookup.input.kind or kinds_before(lookup.input.kind, kind) is None:
        raise TypeError(
            f"{lookup} indexes labels of the kind {format_kind(kind)} in {atom}, but holds no such kind: "
            f"check the order of the indices, or declare the input with kind={format_kind(kind)!r}"
        )


def _check_label(index: Index, kind: Kind, atom: Atom, positions: set[str]) -> None:
    if index.name in positions:
        raise TypeError(
            f"{Index(index.name)} is a position, but in {atom} it is a label of the kind "
            f"{format_kind(kind)}: check the order of the indices, or give the label a variable of its own"
        )
    if index.is_variable and index.offset:
        raise TypeError(f"{index} in {atom} adds to a label: index by the variable alone, or by an integer")
    if index.offset < 0 or (all(map(is_fixed, kind)) and index.offset >= sum(map(int, kind))):
        raise TypeError(f"{atom} has no label {index} of the kind {format_kind(kind)}: labels count from 0")


def _narrowest(name: str, axes: dict[Kind, Atom]) -> Kind:
    own = min(axes, key=len)
    for kind, atom in axes.items():
        if kinds_before(own, kind) is None:
            raise TypeError(
                f"{name} is of the kind {format_kind(own)} in {axes[own]}, but {format_kind(kind)} "
                f"in {atom}: use two variables, or declare both axes with one kind"
            )
    return own
