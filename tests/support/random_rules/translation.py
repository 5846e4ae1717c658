"""From plain data to a structure, through the source that a user would write."""

from functools import cache

from semiparse import Structure, deduction
from tests.support.random_rules.description import Atom, tables_of
from tests.support.random_rules.interpreter import in_force


def source_of(system):
    inherited = {method.name: method.body for method in system.inherited}
    lines = list(
        map(declaration, tables_of([*inherited.values(), *in_force(system, False), *in_force(system, True)]))
    )
    for header, methods in zip(["class Base(Structure):", "class Random(Base):"], system, strict=True):
        lines += [
            header,
            *(f"    {line}" for each in methods for line in definition(each, inherited)),
            "    pass",
        ]
    return "\n".join(lines)


def definition(method, inherited):
    name, body, multiroot = method
    if body is None:
        return [f"{name} = None"]
    variables = {*body.variables}
    if isinstance(body, Atom):
        rule = inherited[name]
        variables.update(rule.variables)
        body = f"super().{name}({', '.join([*rule.variables, 'n'])}) * {body}"
    mark = "@rule" if multiroot is None else f"@rule({multiroot=})"
    return [mark, f"def {name}({', '.join(['self', *sorted(variables), 'n'])}): return {body}"]


def declaration(table):
    axes = [f"x{axis}:{kind}".rstrip(":") for axis, kind in enumerate(table.kinds)]
    arguments = f"{table.name!r}, {' '.join(axes)!r}"
    if not table.is_item:
        return f"{table.name} = Part({arguments}{', optional=True' * table.optional})"
    if table.span != table.position_axes[:2]:
        arguments += f", span={' '.join(f'x{axis}' for axis in table.span)!r}"
    return f"{table.name} = Item({arguments})"


@cache
def structure_of(system):
    namespace = {name: getattr(deduction, name) for name in ("GOAL", "Item", "Part", "Rule", "rule")}
    namespace["Structure"] = Structure
    exec(source_of(system), namespace)
    return namespace["Random"]
