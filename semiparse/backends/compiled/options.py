"""Source for listing the ways to derive one entry of a filled chart, from which trees are traced."""

from __future__ import annotations

from collections import Counter
from functools import cache, lru_cache

from semiparse.backends.compiled.layout import Layout
from semiparse.backends.compiled.source import Source, code, indices, length_conditions, plus
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part, Symbol
from semiparse.deduction.schedule import PINNED, Program, Step
from semiparse.deduction.zones import ENDS


@cache
def arity(program: Program) -> int:
    """The most premises of any rule."""
    return max(len(step.premises) for step in program.all_steps)


@lru_cache(maxsize=256)
def most_options(program: Program, n: int) -> int:
    options: Counter[Symbol] = Counter()
    for step in program.all_steps:
        options[step.conclusion.symbol] += (n + 1) ** len(set(step.summed) - set(PINNED.values()))
    return max(options.values())


def options(layout: Layout, charged: bool) -> Source:
    """A function that writes the score and the premises of each way to derive a node, and counts them."""
    source = Source(layout, "options", "costs", "bits", "node", "terms", "children")

    def total(atoms: tuple[Atom, ...]) -> list[str]:
        return [
            f"charge_one(peek({source.value(atom)}), {source.cost(atom)})"
            if charged and isinstance(atom.symbol, Part)
            else f"peek({source.value(atom)})"
            for atom in atoms
        ]

    def node(atom: Atom) -> str:
        if isinstance(atom.symbol, Part):  # The gradient's strides are those of a contiguous tensor.
            return f"part_node({source.flow(atom)}, {layout.parts.index(atom.symbol)})"
        return f"item_node({indices(atom)}, {layout.items.index(atom.symbol)})"

    source.add("count, item = 0, symbol_of(node)")
    for step in layout.program.all_steps:
        with source.scope():
            source.add(f"# {step.name}")
            source.open(f"if item == {layout.items.index(step.conclusion.symbol)}")
            _match_conclusion(source, step)
            source.add(f"outer = {' + '.join(total(step.outer)) or '0.0'}")
            for x in step.summed:
                source.loop(code(Index(x)), *(map(code, side) for side in step.limits(x)))
            nodes = [*map(node, step.premises), *["0"] * (arity(layout.program) - len(step.premises))]
            term = " + ".join([*total(step.inner), "outer"])
            source.add(f"count = offer(terms, children, count, {term}, ({', '.join(nodes)},))")
    source.add("return count")
    return source


def _match_conclusion(source: Source, step: Step) -> None:
    """Bind the conclusion's variables to the node's indices, and go on only if the step applies there."""
    conditions, known = list(length_conditions(step.zone)), list(ENDS)
    for axis, index in enumerate(step.conclusion.indices):
        value = f"index_of(node, {axis}, {step.conclusion.symbol.rank})"
        if index.name in known:
            conditions.append(f"{value} == {code(index)}")
            continue
        variable = code(Index(index.name))
        source.add(f"{variable} = {plus(value, -index.offset)}")
        lower, upper = step.zone.limits(index.name, known)
        conditions += [f"{variable} >= {code(limit)}" for limit in lower]
        conditions += [f"{variable} <= {code(limit)}" for limit in upper]
        known.append(index.name)
    source.guard(conditions)
