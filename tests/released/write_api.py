"""Writes `api.toml`. Run it as `write_pipeline.py` is run, in a checkout of the release."""

import inspect
import json
import re
from collections.abc import Mapping
from pkgutil import resolve_name

from semiparse import DependencyStructure, NonProjective, Structure, parts
from semiparse.deduction import Item, Part
from tests.manual import ROOT
from tests.released.api import API, ROOT_MODES, instance_of

ITEM_MODULES = ["eisner", "eisner_satta", "headed_span", "grandparent", "dmv", "chains", "cky", "pcfg"]
OPERATORS = ["add", "radd", "sub", "mul", "lt", "le", "gt", "ge", "getitem", "iter", "len"]
HOOKS = [*(f"__{name}__" for name in OPERATORS), "_repr_svg_"]
LISTED_WITHOUT_MEMBERS = ["Part", "Index"]
NOT_BUILT_BY_USERS = ["Parser", "Picture"]
# The API reference shows these, but they are the compiler's.
INTERNAL = ["is_anchored"]
# Release 0.1.0 had these as properties. Now only instances have them.
IN_THE_FIRST_RECORD = {"Item": ["rank"]}
FOREIGN_BASES = [Mapping, tuple, ValueError]


def is_imported_from_there(member):
    """Of what a structure's module holds. The shared parts have a module of their own."""
    return isinstance(member, Item | Part) and member not in vars(parts).values()


def public_names():
    for name in re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE):
        listed = resolve_name(name)
        yield from (f"{name}.{each}" for each in listed.__all__) if inspect.ismodule(listed) else [name]
    for module in (f"semiparse.structures.{name}" for name in ITEM_MODULES):
        members = vars(resolve_name(module)).items()
        yield from (f"{module}.{name}" for name, member in members if is_imported_from_there(member))


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", str(inspect.Signature(bare)))


def members(cls):
    """The attributes, methods and class methods that the project's own classes give to `cls`."""
    instance = instance_of(cls)
    own = {name for base in cls.__mro__ if base.__module__.startswith("semiparse") for name in vars(base)}
    table = {"operators": [name for name in HOOKS if name in own], "attributes": []}
    if cls.__name__ in LISTED_WITHOUT_MEMBERS:
        return table
    # Of what only instances have, the arguments that they keep: the rest is not documented.
    own |= {name for name in inspect.signature(cls).parameters if hasattr(instance, name)}
    own |= {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    own = own - set(INTERNAL) | set(IN_THE_FIRST_RECORD.get(cls.__name__, []))
    # `__init_subclass__` takes the documented `exhaustive=True` of a class statement.
    for name in sorted(name for name in own if not name.startswith("_") or name == "__init_subclass__"):
        member = inspect.getattr_static(instance, name)
        if isinstance(member, classmethod | staticmethod):
            table[f"class_methods.{name}"] = parameters(getattr(cls, name))
        elif inspect.isfunction(member):
            table[f"methods.{name}"] = parameters(getattr(instance, name))
        else:
            table["attributes"].append(name)
    return table


def describe_class(cls, names):
    bases = [
        names.get(base, f"{base.__module__}.{base.__name__}")
        for base in cls.__mro__[1:]
        if base in names or base in FOREIGN_BASES
    ]
    table = {"bases": bases}
    if issubclass(cls, Exception):
        return table
    if cls.__name__ not in NOT_BUILT_BY_USERS:
        table["call"] = parameters(cls)
    if issubclass(cls, Structure) and cls.__name__ not in ("Structure", "DependencyStructure"):
        table["part_names"] = list(cls.part_names)
        for key, multiroot in ROOT_MODES.items():
            if cls is not NonProjective and (issubclass(cls, DependencyStructure) or not multiroot):
                table[key] = sorted(cls.rules(multiroot=multiroot))
    return table | members(cls)


def without_inherited(table, tables):
    """The test gives each class what its bases have."""
    inherited = {}
    for base in reversed(table.get("bases", [])):
        inherited |= tables.get(base, {})
    table = {key: value for key, value in table.items() if value != inherited.get(key)}
    return {key: value for key, value in table.items() if value != []}


def describe(thing, names):
    if inspect.isclass(thing):
        return describe_class(thing, names)
    if isinstance(thing, Item | Part):
        return {"name": thing.name, "axes": list(thing.axes)}
    if isinstance(thing, int):
        return {"value": thing}
    return {"call": parameters(thing)} if callable(thing) else {}


if __name__ == "__main__":
    things = {name: resolve_name(name) for name in public_names()}
    names = {thing: name for name, thing in things.items() if inspect.isclass(thing)}
    tables = {name: describe(thing, names) for name, thing in things.items()}
    with API.open("w") as file:
        for name, table in tables.items():
            lines = (
                f"{key} = {json.dumps(value)}\n" for key, value in without_inherited(table, tables).items()
            )
            print(f'["{name}"]\n', *lines, sep="", file=file)
