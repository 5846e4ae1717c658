"""Reading the rules out of a class, and refusing those that are malformed on their own."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

from semiparse.deduction.indices import RuleVariable, take_unfinished_chain
from semiparse.deduction.kinds import is_fixed
from semiparse.deduction.language import GOAL, Part, Rule, RuleError, Symbol
from semiparse.deduction.variables import label_kinds, measuring_kinds, with_distances_from_zero

Function = TypeVar("Function", bound=Callable[..., Any])

_GRAMMAR = (
    "an index is a variable plus an integer, scores come in a Part, premises are joined by * and "
    "conditions by commas, and each alternative is a rule of its own"
)


def per_class(function: Function) -> Function:
    """`functools.cache`, keeping the signature: mypy doubts that a class is hashable."""
    return cast(Function, cache(function))


def rule_error(rule_class: type, name: str, problem: str) -> RuleError:
    return RuleError(f"rule {name} of {rule_class.__name__}: {problem}")


class WithoutRules(NamedTuple):
    """A class that has one as `_without_rules` brings its own solver."""

    parts: tuple[Part, ...]
    reason: str


def without_rules(rule_class: type) -> WithoutRules | None:
    return getattr(rule_class, "_without_rules", None)


def require_rules(rule_class: type) -> None:
    if declared := without_rules(rule_class):
        raise ValueError(f"{rule_class.__name__} has no rules: {declared.reason}")


class Rules(dict[str, Rule]):
    """Rules by name, which print one to a line."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {rule}" for name, rule in self.items())


@per_class
def rules_of(rule_class: type, multiroot: bool) -> Rules:
    """The rules in force, by name, in the order in which they were first defined but with the goal last."""
    rules = _read_all(rule_class, multiroot)
    _attributes_when_read(rule_class)
    return rules


def _read_all(rule_class: type, multiroot: bool) -> Rules:
    root_modes = {
        name: member.root_modes
        for base in reversed(rule_class.__mro__)
        for name, member in vars(base).items()
        if hasattr(member, "root_modes")
    }
    in_force = (
        name
        for name, modes in root_modes.items()
        if multiroot in modes and getattr(rule_class, name) is not None
    )
    written = {name: _read(rule_class, name) for name in in_force}
    measuring = measuring_kinds(written.values())
    rules = {name: with_distances_from_zero(rule, measuring) for name, rule in written.items()}
    for name, rule in rules.items():
        _check_variables(rule_class, name, rule)
    return Rules(sorted(rules.items(), key=lambda named: named[1].conclusion == GOAL))


@per_class
def parts_of(rule_class: type) -> dict[str, Part]:
    """The parts that the rules of either root mode read."""
    if declared := without_rules(rule_class):
        for name, _ in _symbols(rule_class):
            raise rule_error(rule_class, name, f"the class can have none, as {declared.reason}")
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
            f"{rule_class.__name__} has no rule that reads a part{' that is not optional' * bool(parts)}, so "
            "there is nothing to score: mark its rules with @rule, and multiply one by an entry of a Part"
        )
    return parts


@per_class
def kinds_of(rule_class: type) -> tuple[str, ...]:
    """The kinds of label whose sizes are read from the scores."""
    given = {kind for part in parts_of(rule_class).values() if not part.optional for kind in part.kinds}
    kinds = set()
    for name, symbol in _symbols(rule_class):
        for kind in (kind for axis in symbol.label_axes for kind in symbol.kinds[axis] if not is_fixed(kind)):
            if (kind,) not in given:
                raise rule_error(
                    rule_class,
                    name,
                    f"nothing tells the size of the kind {kind} in {symbol!r}: give a part that is not "
                    "optional an axis of that kind alone, or write the size as the kind, as in 'side:2'",
                )
            kinds.add(kind)
    return tuple(sorted(kinds))


def is_built_in(rule_class: type) -> bool:
    return rule_class.__module__.startswith("semiparse.")


def require_same_rules(rule_class: type) -> None:
    """Rules are read once, so no class attribute may change what they say after that."""
    if not _users_classes(rule_class):
        return
    then, now = _attributes_when_read(rule_class), _attributes(rule_class)
    if then == now:
        return
    if any(repr(rules_of(rule_class, mode)) != repr(_read_all(rule_class, mode)) for mode in (False, True)):
        changed = ", ".join(sorted({name for (_, name), _ in then.items() ^ now.items()}))
        raise RuleError(
            f"{rule_class.__name__}.{changed} has changed since the rules were read and compiled: make a class "
            f"for each value, as in `type('Variant', ({rule_class.__name__},), {{name: value}})`"
        )
    then.clear()
    then.update(now)


def _attributes(rule_class: type) -> dict[tuple[type, str], object]:
    """A snapshot of what the user's classes define. Text shows a change inside a list or an object."""
    return {
        (base, name): (id(value), None if callable(value) else repr(getattr(value, "__dict__", value)))
        for base in _users_classes(rule_class)
        for name, value in vars(base).items()
        if not name.startswith("__")
    }


_attributes_when_read = per_class(_attributes)


@per_class
def _users_classes(rule_class: type) -> list[type]:
    return [base for base in rule_class.__mro__[:-1] if not is_built_in(base)]


def _symbols(rule_class: type) -> Iterator[tuple[str, Symbol]]:
    """With the name of the rule that has each."""
    for name, rule in [*rules_of(rule_class, False).items(), *rules_of(rule_class, True).items()]:
        yield from ((name, atom.symbol) for atom in (rule.conclusion, *rule.premises))


def _read(rule_class: type, name: str) -> Rule:
    take_unfinished_chain()
    blank: object = object.__new__(rule_class)  # It serves only `super()` and class attributes.
    try:
        method = getattr(blank, name)
        rule = method(*map(RuleVariable, inspect.signature(method).parameters))
    except NameError as error:
        problem = (
            f"{error.name} is unbound: make an index a parameter of the method, and declare a table first"
        )
        raise rule_error(rule_class, name, problem) from error
    except AttributeError as error:
        problem = _reads_the_instance(error.name) if error.obj is blank else str(error)
        raise rule_error(rule_class, name, problem) from error
    except (TypeError, IndexError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_explained = frame.f_globals.get("__package__") == __package__
        raise rule_error(rule_class, name, str(error) if is_explained else f"{error}: {_GRAMMAR}") from error
    if take_unfinished_chain():
        problem = "a side condition cannot be tested with `if`, `or` or `not`: write a rule for each case"
        raise rule_error(rule_class, name, problem)
    if not isinstance(rule, Rule):
        raise rule_error(rule_class, name, f"it returns {rule!r}, not a Rule: end it with `return Rule(...)`")
    return rule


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
    except TypeError as error:
        raise rule_error(rule_class, name, str(error)) from None
    concluded = set(rule.conclusion.variables)
    read = {name for atom in rule.premises for name in atom.variables}
    compared = {
        end.name for link in rule.condition.links for end in (link.lower, link.upper) if end.is_variable
    }
    from_nowhere = concluded - read - compared - labels.keys() if rule.premises else set()
    if unbound := from_nowhere | (compared - read - concluded):
        way_out = "bound it by a side condition" if from_nowhere else "drop it from the side condition"
        problem = (
            f"the index {', '.join(sorted(unbound))} is unbound in {rule}: use it in a premise, or {way_out}"
        )
        raise rule_error(rule_class, name, problem)
