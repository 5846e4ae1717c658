"""The tags and labels that a model knows."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from semiparse_models.network.edits import StoredEdit
from semiparse_models.recipes.schema import Table
from semiparse_models.treebank.casing import Casing
from semiparse_models.treebank.columns import BLANK, LEMMA, XPOS
from semiparse_models.treebank.sentence import Sentence

UNIVERSAL_TAGS = frozenset(
    "ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()  # noqa: SIM905
)

Entry = TypeVar("Entry", bound=Hashable)


def joined(known: Iterable[Entry], found: Iterable[Entry]) -> list[Entry]:
    """What is known keeps its place, and so its weights."""
    return list(dict.fromkeys([*known, *found]))


class Vocabulary(Table):
    root_label: str
    """The commonest label of a root word."""
    other_root_labels: list[str] = Field(default_factory=list)
    labels: list[str]
    """The labels of all other words. One label may be of both kinds."""
    marks: list[str]
    """The labels that lifted words' true heads had. Class 0 is "not lifted", so these count from 1."""
    lowering: Literal["marks", "pointer"] = "marks"
    """What finds a lifted word's true head: its mark alone, or a scorer of its own."""
    tags: list[str]
    """Class 0 is an unseen tag, so these count from 1."""
    values: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """The classes of each column that the tagger fills."""
    lemma_edits: list[StoredEdit] = Field(default_factory=list)
    curly_lemmas: bool = False
    """Whether a lemma keeps its word's curly quotes and apostrophes."""
    dotless_i: bool = False
    """Whether the lower case of I is ı."""

    @cached_property
    def casing(self) -> Casing:
        return Casing(self.dotless_i)

    @cached_property
    def columns(self) -> list[str]:
        """Those that the tagger fills."""
        return [LEMMA] * bool(self.lemma_edits) + list(self.values)

    @cached_property
    def root_labels(self) -> list[str]:
        return [self.root_label, *self.other_root_labels]

    @cached_property
    def classes(self) -> list[str]:
        """The label of each of the label scores."""
        return self.labels + self.root_labels

    @cached_property
    def class_ids(self) -> dict[tuple[str, bool], int]:
        """By the label, and whether its word is the root."""
        return {(label, number >= len(self.labels)): number for number, label in enumerate(self.classes)}

    @cached_property
    def mark_ids(self) -> dict[str, int]:
        return {mark: number for number, mark in enumerate(self.marks, 1)}

    @cached_property
    def tag_ids(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.tags, 1)}

    def tags_of(self, sentence: Sentence) -> list[str]:
        """The sentence's usual tags, or its fine ones if more of those are in the model's tag set."""
        return max(
            sentence.tags, sentence.column(XPOS), key=lambda tags: sum(map(self._tag_set.__contains__, tags))
        )

    def foreign_tags(self, tags: Iterable[str]) -> list[str]:
        return [tag for tag in tags if tag not in self._tag_set and tag != BLANK]

    @cached_property
    def has_universal_tags(self) -> bool:
        """Whether its tags are UPOS, but for a slip or two."""
        return len(UNIVERSAL_TAGS.intersection(self.tags)) >= 0.9 * len(self.tags)

    @cached_property
    def _tag_set(self) -> frozenset[str]:
        """A small treebank lacks some universal tags. They are unseen, but of the model's own kind."""
        return UNIVERSAL_TAGS.union(self.tags) if self.has_universal_tags else frozenset(self.tags)
