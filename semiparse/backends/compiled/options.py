"""Source for listing the ways to derive one entry of a filled chart, from which trees are traced.

A node is one integer. An item's is its number, with its indices in the bits above; a part's is
negative; and 0, the goal, also pads a list of children.
"""

from __future__ import annotations

from collections import Counter

from semiparse.backends.compiled.layout import Layout, code
from semiparse.backends.compiled.source import Source, extreme, length_conditions
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part, Symbol
from semiparse.deduction.schedule import PINNED, Program, Step
from semiparse.deduction.zones import ENDS

ITEM_BITS = 8


def arity(program: Program) -> int:
    return max(len(step.premises) for step in program.all_steps)


def most_options(program: Program, n: int) -> int:
    options: Counter[Symbol] = Counter()
    for step in program.all_steps:
        options[step.conclusion.symbol] += (n + 1) ** len(set(step.summed) - set(PINNED.values()))
    return max(options.values())


def options(layout: Layout) -> str:
    """`options(sentence, node, terms, children)` writes each way's score and premises, and counts them."""
    source = Source(layout, "options", "node", "terms", "children")
    source.add("count = 0")
    for step in layout.program.all_steps:
        with source.scope():
            source.add(f"# {step.name}")
            source.open(f"if node & {2**ITEM_BITS - 1} == {_item_number(layout, step.conclusion)}")
            _match_conclusion(source, layout, step)
            source.add(f"outer = {_total(layout, step.outer)}")
            for x in step.summed:
                lower, upper = (map(code, side) for side in step.limits(x))
                source.open(f"for {x}_ in range({extreme('max', lower)}, {extreme('min', upper)} + 1)")
            source.add(f"terms[count] = {_total(layout, step.inner)} + outer")
            room = arity(layout.program)
            nodes = [_node(layout, atom) for atom in step.premises] + ["0"] * room
            source.add(
                *(f"children[{room} * count + {slot}] = {nodes[slot]}" for slot in range(room)), "count += 1"
            )
    source.add("return count")
    return str(source)


def _match_conclusion(source: Source, layout: Layout, step: Step) -> None:
    """Bind the conclusion's variables to the node's indices, and go on only if the step applies there."""
    bits, conditions, known = _index_bits(layout), list(length_conditions(step.zone)), list(ENDS)
    for axis, index in enumerate(step.conclusion.indices):
        value = f"(node >> {ITEM_BITS + bits * axis} & {2**bits - 1})"
        if index.name in known:
            conditions.append(f"{value} == {code(index)}")
            continue
        variable = code(Index(index.name))
        source.add(f"{variable} = {value} - {index.offset}")
        lower, upper = step.zone.limits(index.name, known)
        conditions += [f"{variable} >= {code(limit)}" for limit in lower]
        conditions += [f"{variable} <= {code(limit)}" for limit in upper]
        known.append(index.name)
    source.guard([" & ".join(f"({condition})" for condition in conditions)])


def _total(layout: Layout, atoms: tuple[Atom, ...]) -> str:
    return " + ".join(_value(layout, atom) for atom in atoms) or "0.0"


def _value(layout: Layout, atom: Atom) -> str:
    if not isinstance(atom.symbol, Part):
        return f"chart[{layout.address_code(atom)}]"
    number = layout.part_number(atom)
    score = f"scores[{number}][{layout.score_code(atom)}]"
    return f"charge_one({score}, charged, costs[{number}], marks, {layout.mark_code(atom)})"


def _node(layout: Layout, atom: Atom) -> str:
    if isinstance(atom.symbol, Part):
        return f"~({layout.score_code(atom)} << {ITEM_BITS} | {layout.part_number(atom)})"
    shifted = (
        f"{code(index)} << {ITEM_BITS + _index_bits(layout) * axis}"
        for axis, index in enumerate(atom.indices)
    )
    return " | ".join([str(_item_number(layout, atom)), *shifted])


def _item_number(layout: Layout, atom: Atom) -> int:
    return list(layout.program.regions).index(atom.symbol)


def _index_bits(layout: Layout) -> int:
    return (63 - ITEM_BITS) // max(item.rank for item in layout.program.regions)
