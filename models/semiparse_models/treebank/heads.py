"""The HEAD column as a list in the library's convention: `heads[d]` for word d, and -1 at position 0."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from semiparse import UNKNOWN
from semiparse_models.treebank.sentence import BLANK, HEAD, Sentence


def read_heads(sentence: Sentence) -> list[int]:
    """The heads, with `UNKNOWN` for `_`. Refuses one that is not a position in the sentence."""
    heads = [-1]
    for word, field in enumerate(sentence.column(HEAD), 1):
        field = field.strip()
        if field == BLANK:
            heads.append(UNKNOWN)
        elif not field.removeprefix("-").isdecimal() or len(field) > 20:
            raise sentence.error(f"the head {field[:20]!r} is not a word's number", word)
        elif not 0 <= int(field) <= len(sentence):
            raise sentence.error(f"head {field} is out of range: there are {len(sentence)} words", word)
        else:
            heads.append(int(field))
    return heads


def read_tree(sentence: Sentence, *, partial: bool = False, multiroot: bool = False) -> list[int]:
    """The heads, checked to form a tree, or with `partial` some arcs of one."""
    heads = read_heads(sentence)
    if not partial and UNKNOWN in heads:
        raise sentence.error("the word has no head", heads.index(UNKNOWN))
    if cycle := find_cycle(heads):
        path = " -> ".join(map(str, [*cycle, cycle[0]]))
        raise sentence.error(f"the heads form a cycle ({path})", cycle[0])
    roots = [word for word, head in enumerate(heads) if head == 0]
    if len(roots) > 1 and not multiroot:
        raise sentence.error(f"a second root: word {roots[0]} already has head 0", roots[1])
    return heads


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


def pad(rows: Sequence[Sequence[int]], device: torch.device | None = None) -> Tensor:
    """Heads, or other numbers by position, as one tensor (B, N) padded with -1."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
