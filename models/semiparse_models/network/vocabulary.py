"""The labels, tags and edit scripts that a model knows, and checks that an input's tags match them."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, model_validator

from semiparse_models.errors import InputError
from semiparse_models.network.edit_scripts import StoredEditScript
from semiparse_models.recipes.schema import LabelGroups, StrictModel
from semiparse_models.treebank.characters import Casing
from semiparse_models.treebank.label_groups import groups_of
from semiparse_models.treebank.sentence import BLANK, GLOBAL_COLUMNS, LEMMA, UPOS, XPOS, Sentence
from semiparse_models.treebank.universal import UNIVERSAL_TAGS

Entry = TypeVar("Entry", bound=Hashable)

ANY = ""
"""In a combination of tags: the column was not annotated, so any value will do."""

_MANY_UNKNOWN_TAGS = 5
_ADVICE = "use a model trained with --set tags=false"


def extend_unique(known: Iterable[Entry], new: Iterable[Entry]) -> list[Entry]:
    """Append the new entries. Known ones keep their indices, and so their weights."""
    return list(dict.fromkeys([*known, *new]))


class Vocabulary(StrictModel):
    root_label: str
    """The most frequent label of a root word."""
    other_root_labels: list[str] = Field(default_factory=list)
    labels: list[str]
    """The labels of non-root words. A label may be a root label too."""
    marks: list[str]
    """The pseudo-projective marks. Class 0 means "not lifted", so these count from 1."""
    lowering: Literal["marks", "pointer"] = "marks"
    """How a lifted word's original head is found: by its mark, or by the pointer network."""
    at_most_one: LabelGroups = Field(default_factory=list)
    """The recipe's groups of labels that the training set obeys."""
    tags: list[str]
    """Class 0 is an unseen tag, so these count from 1."""
    values: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """The classes of each column that the tagger fills."""
    tag_combinations: list[str] = Field(default_factory=list)
    """The values that a word may have together, joined by tabs. If there are none, it may have any."""
    label_tags: dict[str, list[str]] = Field(default_factory=dict)
    """The parts of speech that fit each label. Any fits a label that is not listed."""
    lemma_edits: list[StoredEditScript] = Field(default_factory=list)
    curly_lemmas: bool = False
    """Whether a lemma keeps its word's curly quotes and apostrophes."""
    dotless_i: bool = False
    """Whether the lower case of I is ı."""
    lexicon: str = ""
    """The digests of the training set's words, of its lemmas, and of their pairs."""

    @model_validator(mode="after")
    def _combines_known_values(self) -> Self:
        allowed = [{*values, ANY} for values in self.values.values()]
        for values in (each.split("\t") for each in self.tag_combinations):
            if len(values) != len(allowed) or not all(map(set.__contains__, allowed, values)):
                raise ValueError(f"tag_combinations has {values}, which are not values of the columns")
        return self

    @cached_property
    def combinations(self) -> list[dict[str, str]]:
        return [dict(zip(self.values, each.split("\t"), strict=True)) for each in self.tag_combinations]

    @cached_property
    def casing(self) -> Casing:
        return Casing(self.dotless_i)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the tagger predicts."""
        return [LEMMA] * bool(self.lemma_edits) + list(self.values)

    @cached_property
    def root_labels(self) -> list[str]:
        return [self.root_label, *self.other_root_labels]

    @cached_property
    def classes(self) -> list[str]:
        """The label of each output class of the label scorer."""
        return self.labels + self.root_labels

    @cached_property
    def class_ids(self) -> dict[tuple[str, bool], int]:
        """Map (label, whether the word is the root) to its class."""
        return {(label, number >= len(self.labels)): number for number, label in enumerate(self.classes)}

    @cached_property
    def class_groups(self) -> list[int]:
        """The set of groups that each class is in. The root has one dependent, so its labels are in none."""
        return [groups_of(label, self.at_most_one) for label in self.labels] + [0] * len(self.root_labels)

    @cached_property
    def mark_ids(self) -> dict[str, int]:
        return {mark: number for number, mark in enumerate(self.marks, 1)}

    @cached_property
    def tag_ids(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.tags, 1)}

    def tags_of(self, sentence: Sentence) -> list[str]:
        """The sentence's UPOS or XPOS tags, whichever has more in the model's tag set."""
        return max(
            sentence.tags, sentence.column(XPOS), key=lambda tags: sum(map(self._tag_set.__contains__, tags))
        )

    def unknown_tags(self, tags: Iterable[str]) -> list[str]:
        return [tag for tag in tags if tag not in self._tag_set and tag != BLANK]

    @cached_property
    def has_universal_tags(self) -> bool:
        """Whether at least 90% of the model's tags are UPOS tags."""
        return len(UNIVERSAL_TAGS.intersection(self.tags)) >= 0.9 * len(self.tags)

    @cached_property
    def _tag_set(self) -> frozenset[str]:
        """The model's tags, plus any UPOS tags that a small UD treebank happened to lack."""
        return UNIVERSAL_TAGS.union(self.tags) if self.has_universal_tags else frozenset(self.tags)


def require_tagger(vocabulary: Vocabulary) -> None:
    if not vocabulary.columns:
        raise InputError(
            "this model predicts no tags or lemmas: train --recipe pipeline on a treebank that has them"
        )


def require_tag_columns(sentence: Sentence, vocabulary: Vocabulary) -> None:
    if set(vocabulary.columns).isdisjoint(sentence.columns.names):
        names = " or ".join(vocabulary.columns)
        raise sentence.error(f"{GLOBAL_COLUMNS} names no {names} column for --tag to write to: add one")


def require_tags(sentences: Sequence[Sentence]) -> None:
    for sentence in sentences:
        if set(sentence.tags) == {BLANK}:
            raise sentence.error(
                "the model needs part-of-speech tags, and this sentence has none: "
                f"fill in the UPOS column, or {_ADVICE}"
            )


def require_known_tagset(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> None:
    """Raise `InputError` if the sentences use a different tag set from the model's.

    Unknown tags may just be rare tags of the same set, so a majority of them is not enough evidence by
    itself.
    """
    require_tags(sentences)
    by_sentence = [vocabulary.tags_of(sentence) for sentence in sentences]
    overall = _majority_unknown_tags(list(chain(*by_sentence)), vocabulary)
    throughout = len(overall) >= _MANY_UNKNOWN_TAGS or _is_other_tagset(overall, vocabulary)
    for sentence, tags in zip(sentences, by_sentence, strict=True):
        if not (unknown := _majority_unknown_tags(tags, vocabulary)):
            continue
        lacks_column = vocabulary.has_universal_tags and sentence.is_blank(UPOS)
        if throughout or lacks_column or _is_other_tagset(unknown, vocabulary):
            raise sentence.error(
                f"the tags are not the model's: the input has {_preview(vocabulary.unknown_tags(tags))}, "
                f"and it was trained on {_preview(vocabulary.tags)}; "
                f"put such tags in the UPOS column, or {_ADVICE}"
            )


def _majority_unknown_tags(tags: Sequence[str], vocabulary: Vocabulary) -> set[str]:
    """The tags that the model does not know, if most words have one. Otherwise the empty set."""
    unknown = vocabulary.unknown_tags(tags)
    return set(unknown) if 2 * len(unknown) > len(tags) - tags.count(BLANK) else set()


def _is_other_tagset(unknown: set[str], vocabulary: Vocabulary) -> bool:
    """Whether exactly one side uses UPOS. That set is closed, so two unknown tags are enough to tell."""
    return len(unknown) > 1 and (vocabulary.has_universal_tags or unknown <= UNIVERSAL_TAGS)


def _preview(tags: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(tags))
    return ", ".join([*(repr(tag[:20]) for tag in distinct[:5]), *["..."] * (len(distinct) > 5)])
