"""Runs the model on a list of sentences, and writes the trees, tags and probabilities into their columns."""

from collections.abc import Sequence

import torch

from semiparse_models.network.model import Model, make_batches
from semiparse_models.network.vocabulary import require_known_tagset
from semiparse_models.parsing.decoding import Tree, decode
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.tagging import Tagging
from semiparse_models.treebank.confidence import (
    HEAD_PROBABILITY,
    LABEL_PROBABILITY,
    RANK,
    SCORE,
    TREE_PROBABILITY,
    without_scores,
)
from semiparse_models.treebank.sentence import BLANK, DEPREL, DEPS, GLOBAL_COLUMNS, HEAD, MISC, Sentence
from semiparse_models.treebank.tokens import NEW_DOCUMENT, NEW_PARAGRAPH

_BEST_TREE = Options()
_FIRST_TREE_ONLY = (GLOBAL_COLUMNS, NEW_DOCUMENT, NEW_PARAGRAPH)


@torch.inference_mode()
def annotate(
    model: Model, sentences: Sequence[Sentence], options: Options = _BEST_TREE, names: Sequence[str] = ()
) -> list[list[Sentence]]:
    """The parses of each sentence, best first. In k-best lists, `names` replace missing sentence IDs."""
    if model.recipe.tags:
        require_known_tagset(sentences, model.vocabulary)
    names = names or [str(number) for number in range(1, len(sentences) + 1)]
    parses: list[list[Sentence]] = [[] for _ in sentences]
    for indices in make_batches(sentences, model):
        for b, tree, columns in _predict(model, [sentences[index] for index in indices], options):
            index = indices[b]
            parse = _with_tree(without_scores(sentences[index]), tree, columns)
            rank = len(parses[index]) + 1
            parses[index].append(_with_rank(parse, tree, rank, names[index]) if options.kbest else parse)
    return parses


def _predict(
    model: Model, batch: Sequence[Sentence], options: Options
) -> list[tuple[int, Tree, dict[str, list[str]]]]:
    """Each tree, with the index of its sentence and the tagger's columns, if they are wanted."""
    encoded, vocabulary = model.encoder(batch), model.vocabulary
    # Labels must fit the tags even if those are not written, or the tree would depend on `options.tag`.
    needs_tags = options.tag or vocabulary.label_tags
    tagging = Tagging(model.tagger, encoded, batch) if model.tagger and needs_tags else None
    tag_scores = tagging.label_scores(vocabulary.classes) if tagging else None
    trees = [
        (b, tree)
        for b, each in enumerate(decode(model, encoded, batch, options, tag_scores))
        for tree in each
    ]
    columns: list[dict[str, list[str]]] = [{}] * len(trees)
    if tagging and options.tag:
        columns = tagging.columns([(b, tree.labels) for b, tree in trees])
    return [(b, tree, tags) for (b, tree), tags in zip(trees, columns, strict=True)]


def _with_tree(sentence: Sentence, tree: Tree, tags: dict[str, list[str]]) -> Sentence:
    # A CoNLL-U Plus file may lack some of the tagger's columns.
    tags = {name: values for name, values in tags.items() if name in sentence.columns.names}
    heads = list(map(str, tree.heads[1:]))
    sentence = sentence.with_columns(tags | columns_for_tree(sentence, heads, tree.labels))
    if tree.head_probabilities is None:
        return sentence
    probabilities = {HEAD_PROBABILITY: tree.head_probabilities, LABEL_PROBABILITY: tree.label_probabilities}
    misc = {key: [f"{value:.4f}" for value in values] for key, values in probabilities.items()}
    return sentence.with_misc(misc).with_comment(TREE_PROBABILITY, f"{tree.probability:.4g}")


def _with_rank(sentence: Sentence, tree: Tree, rank: int, name: str) -> Sentence:
    if rank > 1:
        sentence = sentence.without_comments(lambda key: key.startswith(_FIRST_TREE_ONLY))
    sentence = sentence.with_comment("sent_id", f"{sentence.comment('sent_id') or name}-{rank}")
    return sentence.with_comment(RANK, str(rank)).with_comment(SCORE, f"{tree.score:.4f}")


def columns_for_tree(sentence: Sentence, heads: list[str], labels: list[str]) -> dict[str, list[str]]:
    """The column values for a new tree. If the tree changed, a non-empty DEPS becomes a copy of it."""
    columns, deps = {HEAD: heads, DEPREL: labels}, sentence.column(DEPS)
    if set(deps) != {BLANK} and (heads != sentence.column(HEAD) or labels != sentence.labels):
        if all(field.isdecimal() or field == BLANK for field in deps):  # CoNLL-X's PHEAD and PDEPREL.
            columns[DEPS] = heads
            if sentence.column(MISC) == sentence.labels and MISC in sentence.columns.names:
                columns[MISC] = labels
        else:
            columns[DEPS] = [
                BLANK if BLANK in arc else ":".join(arc) for arc in zip(heads, labels, strict=True)
            ]
    return columns
