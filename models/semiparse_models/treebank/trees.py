"""Reads, validates and traverses dependency trees.

A tree is a list `heads`, where `heads[d]` is the head of word d, 0 is the root, and `heads[0]` is -1.
"""

from collections.abc import Sequence
from typing import NamedTuple

from semiparse import UNKNOWN
from semiparse_models.treebank.sentence import BLANK, HEAD, Sentence

_SHOWN_WORDS = 10


class TreeDefect(NamedTuple):
    message: str
    word: int


def read_tree(sentence: Sentence, *, partial: bool = False, multiroot: bool = False) -> list[int]:
    """Read the HEAD column, and raise `InputError` unless it is a tree. `partial` allows `_` heads."""
    heads, defect = read_heads(sentence, partial=partial, multiroot=multiroot)
    if defect:
        raise sentence.error(*defect)
    return heads


def read_heads(sentence: Sentence, *, partial: bool, multiroot: bool) -> tuple[list[int], TreeDefect | None]:
    """The heads, with `UNKNOWN` for `_` and invalid values, and the first defect if they are not a tree."""
    heads, defect = [-1], None
    for word, field in enumerate(sentence.column(HEAD), 1):
        message = None if field == BLANK else _head_error(field, len(sentence))
        heads.append(UNKNOWN if message or field == BLANK else int(field))
        if message and not defect:
            defect = TreeDefect(message, word)
    return heads, defect or _tree_defect(heads, partial, multiroot)


def _head_error(field: str, words: int) -> str | None:
    if not field.removeprefix("-").isdecimal() or len(field) > 20:
        return f"the head {field[:20]!r} is not a word's number"
    return None if 0 <= int(field) <= words else f"head {field} is out of range: there are {words} words"


def _tree_defect(heads: list[int], partial: bool, multiroot: bool) -> TreeDefect | None:
    if not partial and UNKNOWN in heads:
        return TreeDefect("the word has no head", heads.index(UNKNOWN))
    if cycle := find_cycle(heads):
        path = [*cycle, cycle[0]] if len(cycle) <= _SHOWN_WORDS else [*cycle[:_SHOWN_WORDS], "..."]
        return TreeDefect(f"the heads form a cycle ({' -> '.join(map(str, path))})", cycle[0])
    if len(roots := roots_of(heads)) > 1 and not multiroot:
        return TreeDefect(f"a second root: word {roots[0]} already has head 0", roots[1])
    return None


def roots_of(heads: Sequence[int]) -> list[int]:
    return [word for word, head in enumerate(heads) if head == 0]


def find_cycle(heads: Sequence[int]) -> list[int]:
    """The words of one cycle, each followed by its head, or an empty list."""
    reached_from = [0] * len(heads)
    for start in range(1, len(heads)):
        path, word = [], start
        while word > 0 and not reached_from[word]:
            reached_from[word] = start
            path.append(word)
            word = heads[word]
        if word > 0 and reached_from[word] == start:
            return path[path.index(word) :]
    return []


def descendants(heads: Sequence[int], top: int, excluding: int | None = None) -> list[int]:
    """The descendants of `top` in breadth-first order, skipping the subtree of `excluding`."""
    dependents: list[list[int]] = [[] for _ in heads]
    for word, head in enumerate(heads):
        if head >= 0 and word != excluding:
            dependents[head].append(word)
    queue = list(dependents[top])
    for word in queue:
        queue.extend(dependents[word])
    return queue


def nonprojective_words(heads: Sequence[int]) -> list[int]:
    """The words whose arc is non-projective: it spans a word that its head does not dominate.

    Words that are not connected to the root are ignored.
    """
    reached = descendants(heads, 0)
    subtrees, crossing = _preorder_ranges(heads, reached), []
    for step in (1, -1):
        # The stack holds the words that dominate every word since them. An arc from any other crosses.
        stack, on_stack = [0], {0}
        for word in sorted(reached)[::step]:
            while subtrees[word].start not in subtrees[stack[-1]]:
                on_stack.remove(stack.pop())
            if step * (word - heads[word]) > 0 and heads[word] not in on_stack:
                crossing.append(word)
            stack.append(word)
            on_stack.add(word)
    return sorted(crossing)


def _preorder_ranges(heads: Sequence[int], top_down: Sequence[int]) -> list[range]:
    """For each word, the preorder numbers of its subtree. The first is the word's own."""
    sizes = [1] * len(heads)
    for word in reversed(top_down):
        sizes[heads[word]] += sizes[word]
    starts, next_free = [0] * len(heads), [1] * len(heads)
    for word in top_down:
        starts[word] = next_free[heads[word]]
        next_free[word] = starts[word] + 1
        next_free[heads[word]] += sizes[word]
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
