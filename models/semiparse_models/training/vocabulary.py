"""Learns a model's vocabulary from its examples: the classes, and which of them occur together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from semiparse_models.network.agreement import part_of_speech
from semiparse_models.network.edit_scripts import distinct_edits
from semiparse_models.network.lemmatizer import extend_lexicon, verbatim_edits
from semiparse_models.network.vocabulary import ANY, Vocabulary, extend_unique
from semiparse_models.training.examples import Example
from semiparse_models.treebank.characters import Casing, has_dotless_i, straighten_quotes, strip_invisible
from semiparse_models.treebank.label_groups import is_in_group, repeats_group
from semiparse_models.treebank.sentence import BLANK, FEATS, LEMMA

logger = logging.getLogger(__name__)


def make_vocabulary(
    examples: Sequence[Example], at_most_one: Sequence[list[str]] = (), known: Vocabulary | None = None
) -> Vocabulary:
    """The vocabulary of the examples. It extends a `known` one, whose entries keep their indices.

    The examples then add no restriction that the known one lacks, as they may be only a few.
    """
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
    groups = [group for group in at_most_one if not known or group in known.at_most_one]
    known_labels = known.classes if known else []
    known = known or Vocabulary(root_label=roots[0], labels=[], marks=[], lowering="pointer", tags=[])
    all_labels = extend_unique(known.labels, sorted(labels - {BLANK})) or ["dep"]
    return Vocabulary(
        root_label=known.root_label,
        other_root_labels=extend_unique(known.root_labels, roots)[1:],
        labels=all_labels,
        marks=extend_unique(known.marks, sorted(marks - {BLANK})),
        lowering=known.lowering,
        at_most_one=[group for group in groups if _is_obeyed(group, all_labels, examples)],
        tags=extend_unique(known.tags, sorted(tags - {BLANK})),
        **_tagger_entries(examples, known, known_labels),
        **_lemmatizer_entries(examples, known),
    )


def _is_obeyed(group: list[str], labels: Sequence[str], examples: Sequence[Example]) -> bool:
    """Whether the group has labels, and no head in the examples has two of them."""
    members = {label for label in labels if is_in_group(label, group)}
    broken = [each for each in examples if repeats_group(each.original_heads, each.sentence.labels, members)]
    if broken:
        logger.info(
            "at_most_one is not applied to %s: a head has two in %d of the sentences, first at %s",
            ", ".join(sorted(members)),
            len(broken),
            broken[0].sentence.location(),
        )
    return bool(members) and not broken


def _tagger_entries(
    examples: Sequence[Example], known: Vocabulary, known_labels: Sequence[str]
) -> dict[str, Any]:
    annotated = {name for example in examples for name in example.annotated} - {LEMMA}
    names = extend_unique(known.values, sorted(annotated))
    seen = {
        (label, tuple(tags))
        for example in examples
        for label, *tags in zip(
            example.sentence.labels, *(_column(example, name) for name in names), strict=True
        )
    }
    values = {
        name: extend_unique(known.values.get(name, []), sorted({tags[index] for _, tags in seen} - {ANY}))
        for index, name in enumerate(names)
    }
    if not names or (known.values and not known.tag_combinations):
        return {"values": values}
    combinations = {tuple(each.get(name, ANY) for name in names) for each in known.combinations}
    combinations |= {tags for _, tags in seen}
    pairs = {(label, part_of_speech(dict(zip(names, tags, strict=True)))) for label, tags in seen}
    # With a new column, a part of speech may mean something else.
    inherited = known.label_tags if names == list(known.values) else {}
    pairs |= {(label, tag) for label in known_labels for tag in inherited.get(label, [ANY])}
    return {
        "values": values,
        "tag_combinations": sorted(map("\t".join, _most_specific(combinations))),
        "label_tags": _label_tags(pairs),
    }


def _label_tags(pairs: set[tuple[str, str]]) -> dict[str, list[str]]:
    """The tags of each label. A word without a tag may have had any, and so may a word without a label."""
    tags_of = defaultdict(set)
    for label, tag in pairs:
        tags_of[label].add(tag)
    unlabelled = tags_of.pop(BLANK, set()) - {ANY}
    return {label: sorted(tags | unlabelled) for label, tags in sorted(tags_of.items()) if ANY not in tags}


def _column(example: Example, name: str) -> list[str]:
    """The column's values, with `ANY` where it is not annotated. `_` is a value only in FEATS."""
    values = example.sentence.column(name)
    if name not in example.annotated:
        return [ANY] * len(values)
    return values if name == FEATS else [ANY if value == BLANK else value for value in values]


def _most_specific(combinations: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Drop each combination that has a gap, if another one fills the gap and agrees with the rest."""
    gaps = {tuple(value == ANY for value in each) for each in combinations}
    general = {
        blanked
        for each in combinations
        for is_gap in gaps
        if (blanked := tuple(ANY if gap else value for gap, value in zip(is_gap, each, strict=True))) != each
    }
    return combinations - general


def _lemmatizer_entries(examples: Sequence[Example], known: Vocabulary) -> dict[str, Any]:
    words = {word for example in examples for word in example.sentence.words}
    casing, pairs = Casing(known.dotless_i or has_dotless_i(words)), _lemmas(examples)
    edits = distinct_edits((casing.lower(word), casing.lower(lemma)) for word, lemma in pairs)
    has_lexicon = bool(known.lexicon or not known.lemma_edits)
    edits += verbatim_edits(pairs, casing) if has_lexicon else []
    return {
        "lemma_edits": extend_unique(known.lemma_edits, edits if pairs else []),
        "curly_lemmas": known.curly_lemmas if known.lemma_edits else _keeps_curly_quotes(pairs),
        "dotless_i": casing.dotless_i,
        "lexicon": extend_lexicon(known.lexicon, pairs) if has_lexicon else "",
    }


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
