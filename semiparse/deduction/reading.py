"""Reading the rules out of a class, and refusing those that are malformed on their own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from semiparse.deduction.indices import Index, take_unfinished_chain
from semiparse.deduction.language import GOAL, Part, Rule, RuleError, Symbol

Function = TypeVar("Function", bound=Callable[..., Any])


def per_class(function: Function) -> Function:
    """`functools.cache`, keeping the signature: mypy doubts that a class is hashable."""
    return cast(Function, cache(function))


def rule_error(owner: type, name: str, problem: str) -> RuleError:
    return RuleError(f"rule {name} of {owner.__name__}: {problem}")


class Rules(dict[str, Rule]):
    """Rules by name, which print one to a line."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {rule}" for name, rule in self.items())


@per_class
def rules_of(owner: type, multiroot: bool) -> Rules:
    """The rules in force, by name, in the order in which they were first defined but with the goal last."""
    root_modes = {
        name: member.root_modes
        for base in reversed(owner.__mro__)
        for name, member in vars(base).items()
        if hasattr(member, "root_modes")
    }
    in_force = (
        name for name, modes in root_modes.items() if multiroot in modes and getattr(owner, name) is not None
    )
    rules = ((name, _read(owner, name)) for name in in_force)
    return Rules(sorted(rules, key=lambda named: named[1].conclusion == GOAL))


@per_class
def parts_of(owner: type) -> dict[str, Part]:
    """The parts that the rules of either root mode read."""
    symbols: dict[str, Symbol] = {GOAL.symbol.name: GOAL.symbol}
    for name, rule in [*rules_of(owner, False).items(), *rules_of(owner, True).items()]:
        for atom in (rule.conclusion, *rule.premises):
            if symbols.setdefault(atom.symbol.name, atom.symbol) is not atom.symbol:
                raise rule_error(owner, name, f"two different items or parts are called {atom.symbol.name}")
    parts = {name: symbol for name, symbol in sorted(symbols.items()) if isinstance(symbol, Part)}
    if not parts:
        raise RuleError(f"{owner.__name__} has no rule that reads a part, so there is nothing to score")
    return parts


def _read(owner: type, name: str) -> Rule:
    take_unfinished_chain()
    try:
        # Rules belong to the class: `self` is blank, and serves only `super()` and class attributes.
        method = getattr(object.__new__(owner), name)
        rule = method(*map(Index, inspect.signature(method).parameters))
    except NameError as error:
        raise rule_error(owner, name, f"{error.name} is unbound: an index must be a parameter") from error
    except (AttributeError, TypeError) as error:
        raise rule_error(owner, name, str(error)) from error
    if take_unfinished_chain():
        raise rule_error(owner, name, "a side condition cannot be tested with `if`, `or` or `not`")
    if not isinstance(rule, Rule):
        raise rule_error(owner, name, f"it returns {rule!r}, not a Rule")
    if unbound := _unbound(rule):
        raise rule_error(owner, name, f"the index {', '.join(sorted(unbound))} is unbound in {rule}")
    return rule


def _unbound(rule: Rule) -> set[str]:
    concluded = set(rule.conclusion.variables)
    read = {name for atom in rule.premises for name in atom.variables}
    compared = {
        end.name for link in rule.condition.links for end in (link.lower, link.upper) if end.is_variable
    }
    from_nowhere = concluded - read - compared if rule.premises else set()
    return from_nowhere | (compared - read - concluded)
