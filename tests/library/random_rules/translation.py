"""From plain data to a structure, by way of the source that a user would write."""

from functools import cache

from semiparse import Structure, deduction
from tests.library.random_rules.description import tables_of

AXES = "xyz"


def source_of(rules):
    lines = [*map(declaration, tables_of(rules)), "class Random(Structure):"]
    for number, rule in enumerate(rules):
        parameters = ", ".join(["self", *sorted(rule.conclusion.variables), *rule.summed, "n"])
        lines += ["    @rule", f"    def rule_{number}({parameters}): return {rule}"]
    return "\n".join(lines)


def declaration(table):
    axes = [*AXES[: table.rank], *(f"label{number}:{kind}" for number, kind in enumerate(table.kinds))]
    arguments = f"{table.name!r}, {' '.join(axes)!r}"
    if not table.span:
        return f"{table.name} = Part({arguments})"
    if table.span != (0, 1):
        arguments += f", span={' '.join(AXES[axis] for axis in table.span)!r}"
    return f"{table.name} = Item({arguments})"


@cache
def structure_of(rules):
    namespace = {name: getattr(deduction, name) for name in ("GOAL", "Item", "Part", "Rule", "rule")}
    namespace["Structure"] = Structure
    exec(source_of(rules), namespace)
    return namespace["Random"]
