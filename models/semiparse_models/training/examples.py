"""Turns a treebank into the parser's training examples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from semiparse import UNKNOWN
from semiparse_models.errors import InputError
from semiparse_models.recipes.schema import Recipe
from semiparse_models.treebank.pseudo_projective import projective_subset, projectivize
from semiparse_models.treebank.sentence import BLANK, DEPREL, HEAD, Sentence
from semiparse_models.treebank.trees import descendants, read_tree, roots_of

logger = logging.getLogger(__name__)

_COUNTED = ("sentences", "words", "lifted_arcs", "dropped_arcs", "long_sentences", "multi_root_sentences")
_NONPROJECTIVE_WARNING_RATE = 0.02


@dataclass(frozen=True)
class Example:
    sentence: Sentence
    heads: list[int]
    """The training target: projectivized if the system is projective. Some heads may be `UNKNOWN`."""
    marks: dict[int, str]
    original_heads: list[int]
    annotated: frozenset[str] = frozenset()
    """The tagger columns that are annotated in the sentence's file."""

    def __len__(self) -> int:
        return len(self.sentence)


def make_example(sentence: Sentence, projective: bool = True) -> Example:
    heads = read_tree(sentence, partial=True, multiroot=True)
    if heads.count(0) > 1:
        return make_example(_with_one_root(sentence, heads), projective)
    if not projective:
        return Example(sentence, heads, {}, heads)
    if UNKNOWN in heads:
        return Example(sentence, projective_subset(heads), {}, heads)
    return Example(sentence, *projectivize(heads, sentence.labels), heads)


def _with_one_root(sentence: Sentence, heads: Sequence[int]) -> Sentence:
    """Attach the other roots to the one with the largest subtree. Blank their label if it is the root's."""
    main = max(roots_of(heads), key=lambda root: len(descendants(heads, root)))
    column, labels = sentence.column(HEAD), list(sentence.labels)
    for root in set(roots_of(heads)) - {main}:
        column[root - 1] = str(main)
        if labels[root - 1] == labels[main - 1]:
            labels[root - 1] = BLANK
    return sentence.with_columns({HEAD: column, DEPREL: labels})


def make_examples(sentences: Sequence[Sentence], recipe: Recipe) -> tuple[list[Example], dict[str, int]]:
    """The examples, and counts of the sentences and arcs that were changed or dropped."""
    examples = []
    counts, annotated = dict.fromkeys(_COUNTED, 0), _annotated_columns(sentences, recipe)
    for sentence in sentences:
        heads = read_tree(sentence, partial=True, multiroot=True)
        if UNKNOWN in heads and recipe.loss != "crf":
            message = "the word has no head; only --loss crf trains on partial trees"
            raise sentence.error(message, heads.index(UNKNOWN))
        if key := exceeded_limit(sentence, recipe):
            logger.warning("%s: left out, because it is longer than training.%s", sentence.location(), key)
            counts["long_sentences"] += 1
            continue
        example = make_example(sentence, recipe.is_projective)
        examples.append(replace(example, annotated=annotated[sentence.source]))
        counts["sentences"] += 1
        counts["words"] += len(sentence)
        counts["multi_root_sentences"] += heads.count(0) > 1
        counts["lifted_arcs"] += len(example.marks)
        counts["dropped_arcs"] += example.heads.count(UNKNOWN) - heads.count(UNKNOWN)
    if not any(head >= 0 for example in examples for head in example.heads):
        raise InputError(f"{sentences[0].source}: there are no heads to learn from")
    _log_counts(counts, recipe)
    return examples, counts


def exceeded_limit(sentence: Sentence, recipe: Recipe) -> str | None:
    keys = ("max_words", "max_train_words")
    return next((key for key in keys if 0 < getattr(recipe.training, key) < len(sentence)), None)


def _annotated_columns(sentences: Sequence[Sentence], recipe: Recipe) -> dict[str, frozenset[str]]:
    """For each file, the tagger columns that some sentence within the length limits fills."""
    wanted = recipe.tagger.columns if recipe.tagger else []
    annotated: dict[str, frozenset[str]] = {sentence.source: frozenset() for sentence in sentences}
    for sentence in sentences:
        if not exceeded_limit(sentence, recipe):
            known = annotated[sentence.source]
            annotated[sentence.source] |= {
                name for name in wanted if name in known or not sentence.is_blank(name)
            }
    for source, names in annotated.items():
        if empty := [name for name in wanted if name not in names]:
            logger.info("%s has no annotation in %s", source, ", ".join(empty))
    return annotated


def _log_counts(counts: dict[str, int], recipe: Recipe) -> None:
    message = "%(sentences)d sentences, %(words)d words"
    if recipe.is_projective:
        message += (
            "; %(lifted_arcs)d non-projective arcs lifted; "
            "%(dropped_arcs)d arcs of partial trees treated as unknown, as no projective tree holds them"
        )
    logger.info(message, counts)
    share = (counts["lifted_arcs"] + counts["dropped_arcs"]) / counts["words"]
    if share >= _NONPROJECTIVE_WARNING_RATE:
        logger.warning(
            "%.1f%% of the words have a crossing arc: --system biaffine-mst is worth trying", 100 * share
        )
    if count := counts["multi_root_sentences"]:
        logger.warning(
            "%d %s several roots: the one with most words below it is kept, and the rest are attached to it",
            count,
            "sentence has" if count == 1 else "sentences have",
        )
