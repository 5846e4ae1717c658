"""What a sentence says about its old tree, which a new tree outdates."""

import re

from semiparse_models.treebank.columns import BLANK, DEPS, HEAD
from semiparse_models.treebank.sentence import Sentence

WORD_PROBABILITIES = HEAD_PROBABILITY, LABEL_PROBABILITY = "HeadProb", "LabelProb"
TREE_PROBABILITY, RANK, SCORE = "tree_prob", "rank", "score"


def without_old_scores(sentence: Sentence) -> Sentence:
    """Without the probabilities, the rank and the score that an earlier parse wrote."""
    text = "".join(sentence.lines)
    if not any(name in text for name in (*WORD_PROBABILITIES, TREE_PROBABILITY, RANK)):
        return sentence  # The usual case, without splitting any line.
    keys = (TREE_PROBABILITY, RANK, SCORE) if _is_ranked(sentence) else (TREE_PROBABILITY,)
    return sentence.without_misc(WORD_PROBABILITIES).without_comments(lambda key: key in keys)


def contradicted_word(before: Sentence, after: Sentence) -> int | None:
    """The first word that has a new arc, and a DEPS field that does not hold it."""
    if before.lacks(DEPS):
        return None
    columns = zip(before.column(DEPS), _arcs(before), _arcs(after), strict=True)
    for word, (graph, old, new) in enumerate(columns, 1):
        # In CoNLL-X this column is a bare head.
        held = {tuple(arc.split(":")[:2]) for arc in graph.split("|")}
        if graph != BLANK and new != old and held.isdisjoint({new, new[:1]}):
            return word
    return None


def _is_ranked(sentence: Sentence) -> bool:
    """Whether it is from a k-best list. Corpora have comments called `rank` and `score` too."""
    identifier, rank, score = (sentence.comment(key) or "" for key in ("sent_id", RANK, SCORE))
    return identifier.endswith(f"-{rank}") and bool(re.fullmatch(r"-?\d+\.\d{4}", score))


def _arcs(sentence: Sentence) -> list[tuple[str, ...]]:
    """Heads and labels. Enhanced graphs have subtypes of their own, so those are left off."""
    pairs = zip(sentence.column(HEAD), sentence.labels, strict=True)
    return [(head, label.split(":")[0]) for head, label in pairs]
