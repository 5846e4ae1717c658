"""What a sentence says about its old tree, which a new tree outdates."""

from semiparse_models.treebank.columns import BLANK, DEPS, HEAD
from semiparse_models.treebank.sentence import Sentence

WORD_PROBABILITIES = HEAD_PROBABILITY, LABEL_PROBABILITY = "HeadProb", "LabelProb"
TREE_PROBABILITY, RANK, SCORE = "tree_prob", "rank", "score"


def without_old_scores(sentence: Sentence) -> Sentence:
    """Without the probabilities, the rank and the score that an earlier parse wrote."""
    # Corpora have comments called `score` too. A k-best list's come with a rank that ends the ID.
    rank, identifier = sentence.comment(RANK), sentence.comment("sent_id") or ""
    keys = (
        (TREE_PROBABILITY, RANK, SCORE) if rank and identifier.endswith(f"-{rank}") else (TREE_PROBABILITY,)
    )
    return sentence.without_misc(WORD_PROBABILITIES).without_comments(lambda key: key in keys)


def contradicted_word(before: Sentence, after: Sentence) -> int | None:
    """The first word that has a new arc, and a DEPS field that does not hold it."""
    graphs = before.column(DEPS)
    if set(graphs) <= {BLANK}:
        return None
    for word, (graph, old, new) in enumerate(zip(graphs, _arcs(before), _arcs(after), strict=True), 1):
        # In CoNLL-X this column is a bare head.
        held = {tuple(arc.split(":")[:2]) for arc in graph.split("|")}
        if graph != BLANK and new != old and held.isdisjoint({new, new[:1]}):
            return word
    return None


def _arcs(sentence: Sentence) -> list[tuple[str, ...]]:
    """Heads and labels. Enhanced graphs have subtypes of their own, so those are left off."""
    pairs = zip(sentence.column(HEAD), sentence.labels, strict=True)
    return [(head, label.split(":")[0]) for head, label in pairs]
