"""The tags and labels that a model knows."""

from functools import cached_property

from semiparse_models.recipes.schema import Table


class Vocabulary(Table):
    root_label: str
    labels: list[str]
    """The labels of all other words."""
    marks: list[str]
    """The labels that lifted words' true heads had. Class 0 is "not lifted", so these count from 1."""
    tags: list[str]
    """Class 0 is an unseen tag, so these count from 1."""

    @cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @cached_property
    def mark_ids(self) -> dict[str, int]:
        return {mark: number for number, mark in enumerate(self.marks, 1)}

    @cached_property
    def tag_ids(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.tags, 1)}
