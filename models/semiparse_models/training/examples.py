"""Turns a treebank into the parser's training examples, and builds their vocabulary."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from semiparse import UNKNOWN
from semiparse_models.errors import InputError
from semiparse_models.network.edit_scripts import distinct_edits
from semiparse_models.network.vocabulary import Vocabulary, extend_unique
from semiparse_models.recipes.schema import Recipe
from semiparse_models.treebank.characters import Casing, has_dotless_i, straighten_quotes, strip_invisible
from semiparse_models.treebank.pseudo_projective import projective_subset, projectivize
from semiparse_models.treebank.sentence import BLANK, DEPREL, FEATS, HEAD, LEMMA, Sentence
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
        if key := _exceeded_limit(sentence, recipe):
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


def _exceeded_limit(sentence: Sentence, recipe: Recipe) -> str | None:
    keys = ("max_words", "max_train_words")
    return next((key for key in keys if 0 < getattr(recipe.training, key) < len(sentence)), None)


def _annotated_columns(sentences: Sequence[Sentence], recipe: Recipe) -> dict[str, frozenset[str]]:
    """For each file, the tagger columns that some sentence within the length limits fills."""
    wanted = recipe.tagger.columns if recipe.tagger else []
    annotated: dict[str, frozenset[str]] = {sentence.source: frozenset() for sentence in sentences}
    for sentence in sentences:
        if not _exceeded_limit(sentence, recipe):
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


def make_vocabulary(examples: Sequence[Example], known: Vocabulary | None = None) -> Vocabulary:
    """The vocabulary of the examples. It extends a `known` one, whose entries keep their indices."""
    root_labels: Counter[str] = Counter()
    labels: set[str] = set()
    for example in examples:
        for head, label in zip(example.heads[1:], example.sentence.labels, strict=True):
            if head == 0 and label != BLANK:
                root_labels[label] += 1
            elif head > 0:
                labels.add(label)
    marks = {mark for example in examples for mark in example.marks.values()}
    tags_of = known.tags_of if known else lambda sentence: sentence.tags
    tags = {tag for example in examples for tag in tags_of(example.sentence)}
    roots = [label for label, _ in root_labels.most_common()] or (known.root_labels if known else ["root"])
    known = known or Vocabulary(root_label=roots[0], labels=[], marks=[], lowering="pointer", tags=[])
    columns = extend_unique(
        known.values, sorted({name for example in examples for name in example.annotated} - {LEMMA})
    )
    lemmas = _lemmas(examples)
    casing = Casing(
        known.dotless_i or has_dotless_i({word for example in examples for word in example.sentence.words})
    )
    edits = distinct_edits((casing.lower(word), casing.lower(lemma)) for word, lemma in lemmas)
    return Vocabulary(
        root_label=known.root_label,
        other_root_labels=extend_unique(known.root_labels, roots)[1:],
        labels=extend_unique(known.labels, sorted(labels - {BLANK})) or ["dep"],
        marks=extend_unique(known.marks, sorted(marks - {BLANK})),
        lowering=known.lowering,
        tags=extend_unique(known.tags, sorted(tags - {BLANK})),
        values={name: extend_unique(known.values.get(name, []), _values(examples, name)) for name in columns},
        lemma_edits=extend_unique(known.lemma_edits, edits if lemmas else []),
        curly_lemmas=known.curly_lemmas if known.lemma_edits else _keeps_curly_quotes(lemmas),
        dotless_i=casing.dotless_i,
    )


def _values(examples: Sequence[Example], name: str) -> list[str]:
    values = {
        value for example in examples if name in example.annotated for value in example.sentence.column(name)
    }
    return sorted(values if name == FEATS else values - {BLANK})  # `_` is a class only in FEATS.


def _lemmas(examples: Sequence[Example]) -> set[tuple[str, str]]:
    """The distinct (word, lemma) pairs."""
    return {
        (strip_invisible(word), strip_invisible(lemma))
        for example in examples
        if LEMMA in example.annotated
        for word, lemma in zip(example.sentence.words, example.sentence.column(LEMMA), strict=True)
        if lemma != BLANK
    }


def _keeps_curly_quotes(lemmas: Iterable[tuple[str, str]]) -> bool:
    """Whether words with curly quotes more often have curly than straight quotes in their lemmas."""
    candidates = [lemma for word, lemma in lemmas if straighten_quotes(word) != word]
    return sum(straighten_quotes(lemma) != lemma for lemma in candidates) > sum(
        "'" in lemma or '"' in lemma for lemma in candidates
    )
