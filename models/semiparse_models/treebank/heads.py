"""The HEAD column as a list in the library's convention: `heads[d]` for word d, and -1 at position 0."""

from collections.abc import Sequence
from typing import NamedTuple

from semiparse import UNKNOWN
from semiparse_models.treebank.columns import BLANK, HEAD
from semiparse_models.treebank.sentence import Sentence

_SHOWN_WORDS = 10


class Fault(NamedTuple):
    message: str
    word: int


def read_tree(sentence: Sentence, *, partial: bool = False, multiroot: bool = False) -> list[int]:
    """The heads, checked to form a tree, or with `partial` some arcs of one."""
    heads, fault = read_heads(sentence, partial=partial, multiroot=multiroot)
    if fault:
        raise sentence.error(*fault)
    return heads


def read_heads(sentence: Sentence, *, partial: bool, multiroot: bool) -> tuple[list[int], Fault | None]:
    """The heads, with `UNKNOWN` for `_` and for what is unreadable, and why they are no tree, if so."""
    heads, fault = [-1], None
    for word, field in enumerate(sentence.column(HEAD), 1):
        message = None if field == BLANK else _unreadable(field, len(sentence))
        heads.append(UNKNOWN if message or field == BLANK else int(field))
        if message and not fault:
            fault = Fault(message, word)
    return heads, fault or _shape_fault(heads, partial, multiroot)


def _unreadable(field: str, words: int) -> str | None:
    if not field.removeprefix("-").isdecimal() or len(field) > 20:
        return f"the head {field[:20]!r} is not a word's number"
    return None if 0 <= int(field) <= words else f"head {field} is out of range: there are {words} words"


def _shape_fault(heads: list[int], partial: bool, multiroot: bool) -> Fault | None:
    if not partial and UNKNOWN in heads:
        return Fault("the word has no head", heads.index(UNKNOWN))
    if cycle := find_cycle(heads):
        path = [*cycle, cycle[0]] if len(cycle) <= _SHOWN_WORDS else [*cycle[:_SHOWN_WORDS], "..."]
        return Fault(f"the heads form a cycle ({' -> '.join(map(str, path))})", cycle[0])
    if len(roots := roots_of(heads)) > 1 and not multiroot:
        return Fault(f"a second root: word {roots[0]} already has head 0", roots[1])
    return None


def roots_of(heads: Sequence[int]) -> list[int]:
    return [word for word, head in enumerate(heads) if head == 0]


def find_cycle(heads: Sequence[int]) -> list[int]:
    """The words of one cycle, each followed by its head, or nothing."""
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


def descendants(heads: Sequence[int], top: int, avoiding: int | None = None) -> list[int]:
    """The words below `top`, breadth first and left to right, without the subtree of `avoiding`."""
    dependents: list[list[int]] = [[] for _ in heads]
    for word, head in enumerate(heads):
        if head >= 0 and word != avoiding:
            dependents[head].append(word)
    found = list(dependents[top])
    for word in found:
        found.extend(dependents[word])
    return found


def nonprojective_words(heads: Sequence[int]) -> list[int]:
    """The words with a crossing arc: one over a word that its head does not dominate.

    In what is no whole tree, the words that the root does not reach are passed over.
    """
    reached = descendants(heads, 0)
    subtrees, crossing = _preorder_ranges(heads, reached), []
    for step in (1, -1):
        # The words that dominate all that the sweep has passed since them. Only their arcs can end here.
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
    """The numbers that each word's subtree has in a preorder walk. The word's own is the first."""
    sizes = [1] * len(heads)
    for word in reversed(top_down):
        sizes[heads[word]] += sizes[word]
    starts, next_free = [0] * len(heads), [1] * len(heads)
    for word in top_down:
        starts[word] = next_free[heads[word]]
        next_free[word] = starts[word] + 1
        next_free[heads[word]] += sizes[word]
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
