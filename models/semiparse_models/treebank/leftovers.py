"""What a sentence says about its old tree, which a new tree outdates."""

import re

from semiparse_models.treebank.columns import BLANK, DEPREL, DEPS, HEAD, MISC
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


def tree_columns(sentence: Sentence, heads: list[str], labels: list[str]) -> dict[str, list[str]]:
    """What to write for a new tree. If it differs from the old one, a filled DEPS becomes a copy of it."""
    columns, graph = {HEAD: heads, DEPREL: labels}, sentence.column(DEPS)
    if set(graph) != {BLANK} and (heads != sentence.column(HEAD) or labels != sentence.labels):
        if all(field.isdecimal() or field == BLANK for field in graph):  # CoNLL-X's PHEAD and PDEPREL.
            columns[DEPS] = heads
            if sentence.column(MISC) == sentence.labels and MISC in sentence.columns.names:
                columns[MISC] = labels
        else:
            columns[DEPS] = [
                BLANK if BLANK in arc else ":".join(arc) for arc in zip(heads, labels, strict=True)
            ]
    return columns


def _is_ranked(sentence: Sentence) -> bool:
    """Whether it is from a k-best list. Corpora have comments called `rank` and `score` too."""
    identifier, rank, score = (sentence.comment(key) or "" for key in ("sent_id", RANK, SCORE))
    return identifier.endswith(f"-{rank}") and bool(re.fullmatch(r"-?\d+\.\d{4}", score))
