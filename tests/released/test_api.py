"""Every name of the release's API still exists, and takes every call that it took."""

import inspect
import tomllib
from inspect import Parameter
from pkgutil import resolve_name

import pytest

from tests.released.api import API, ROOT_MODES, instance_of

RECORDED = tomllib.loads(API.read_text(encoding="utf-8"))
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def with_inherited(table):
    """A class's table lists only what differs from its bases'."""
    whole = {}
    for each in [*(RECORDED.get(base, {}) for base in reversed(table.get("bases", []))), table]:
        for key, value in each.items():
            whole[key] = whole.get(key, {}) | value if isinstance(value, dict) else value
    return whole


TABLES = {name: with_inherited(table) for name, table in RECORDED.items()}


def having(*keys):
    return pytest.mark.parametrize("name", [name for name, table in TABLES.items() if table.keys() & keys])


def assert_takes_the_calls(function, recorded):
    defaults = dict(vars(resolve_name("semiparse.semirings")))
    old = inspect.signature(eval(f"lambda {recorded[1:-1]}: None", defaults)).parameters.values()
    new = inspect.signature(function).parameters
    change = f"{function.__qualname__}{recorded} is now {inspect.signature(function)}"
    positions = [each for each in new.values() if each.kind in BY_POSITION]
    added = dict(new)
    for position, before in enumerate(old):
        if before.kind in VARIADIC:
            now = next((each for each in new.values() if each.kind == before.kind), None)
        elif before.kind in BY_POSITION:
            now = positions[position] if position < len(positions) else None
        else:
            now = new.get(before.name)
        assert now is not None, change
        if before.kind in BY_NAME:
            assert now.name == before.name, change
            assert now.kind in BY_NAME, change
        assert before.default is Parameter.empty or now.default == before.default, change
        del added[now.name]
    kinds = {each.kind for each in old}
    for now in added.values():
        assert now.kind in VARIADIC or now.default is not Parameter.empty, change
        # It must not catch what went to *args or **kwargs.
        assert not (Parameter.VAR_POSITIONAL in kinds and now.kind in BY_POSITION), change
        assert not (Parameter.VAR_KEYWORD in kinds and now.kind in BY_NAME), change


@pytest.mark.parametrize("name", TABLES)
def test_a_name_stands_for_what_it_did(name):
    thing, table = resolve_name(name), TABLES[name]
    for base in table.get("bases", []):
        assert issubclass(thing, resolve_name(base))
    if "call" in table:
        assert_takes_the_calls(thing, table["call"])
    if "value" in table:
        assert thing == table["value"]
    if "axes" in table:
        assert (thing.name, list(thing.axes)) == (table["name"], table["axes"])


@having("attributes", "operators", "methods", "class_methods")
def test_a_class_keeps_its_members(name):
    cls, table = resolve_name(name), TABLES[name]
    instance = instance_of(cls)
    for attribute in table.get("attributes", []):
        # A property is left unread, as reading it may compile a kernel.
        member = inspect.getattr_static(instance, attribute, None)
        assert member is not None or hasattr(instance, attribute), attribute
        assert not inspect.isfunction(member), attribute
    for operator in table.get("operators", []):
        assert getattr(cls, operator) is not getattr(object, operator, None), operator
    for method, recorded in table.get("methods", {}).items():
        assert_takes_the_calls(getattr(instance, method), recorded)
    for method, recorded in table.get("class_methods", {}).items():
        assert_takes_the_calls(getattr(cls, method), recorded)


@having("part_names")
def test_a_structure_keeps_its_parts_and_rules(name):
    cls, table = resolve_name(name), TABLES[name]
    assert list(cls.part_names) == table["part_names"]
    for key in ROOT_MODES.keys() & table.keys():
        assert set(cls.rules(multiroot=ROOT_MODES[key])) >= set(table[key])
