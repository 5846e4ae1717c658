"""Segmentations and binary trees as lists of labelled spans, which may leave some spans out.

These trees are maximal: a tree contains a span exactly if none of its own conflicts with that span. So
requiring a span is the same as forbidding the entries that overlap it, or that cross it.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from torch import Tensor

from semiparse.backends.entries import stack
from semiparse.deduction.derivations import short_derivations
from semiparse.deduction.kinds import WORD, Sizes
from semiparse.deduction.reading import built_in_base, is_built_in, parts_of, per_class
from semiparse.distribution.codecs.base import GivenTrees, PartialCodec, PartialTrees
from semiparse.distribution.codecs.indicators import IndicatorsCodec
from semiparse.distribution.state import Constraint
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.tensors import integers

_FORBIDDEN = -1  # In a constraint, it matches no label.


class Spans(NamedTuple):
    """The spans of a batch, with an element for each. No two have the same words."""

    sentence: IntArray
    first: IntArray
    last: IntArray
    label: IntArray  # `_FORBIDDEN` if these words were given two labels.


def is_spans(trees: Any) -> bool:
    """Whether these are nested lists, or an array (B, spans, 3), and so not counts."""
    if isinstance(trees, Tensor | np.ndarray):
        return trees.ndim == 3 and trees.shape[2] == 3
    return isinstance(trees, list | tuple)


def split_sentences(spans: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The leading axes of nested lists, (*samples, B), and the list of spans for each tree."""
    shape, lists = [len(spans)], list(spans)
    while any(map(_holds_lists_of_spans, lists)):
        if len(sizes := {len(each) if _is_list(each) else 0 for each in lists}) > 1:
            raise ValueError("spans must have a list for each sentence in each of its samples")
        shape, lists = [*shape, *sizes], [inner for each in lists for inner in each]
    return tuple(shape), lists


def _holds_lists_of_spans(given: Any) -> bool:
    """Whether its first element is no span, but a list that is empty or begins with a list."""
    first = next(iter(given), None) if _is_list(given) else None
    return _is_list(first) and _is_list(next(iter(first), []))


def _is_list(given: Any) -> TypeGuard[Collection[Any]]:
    return isinstance(given, list | tuple | set | frozenset) or getattr(given, "ndim", 0) > 0


class SpansCodec(IndicatorsCodec, PartialCodec):
    span_part: str
    word_part: str  # For spans of one word. It may be the same.
    tree_kind: str  # For error messages.

    @abstractmethod
    def _allowed_labels(self, spans: Spans) -> dict[str, IntArray]:
        """For each cell of a part, without its label axis: the one label that it may have, or `UNKNOWN`."""

    @staticmethod
    @abstractmethod
    def _is_maximal(bounds: Sequence[tuple[int, int]], words: int) -> bool:
        """Whether these sorted (first, last) pairs make one whole tree."""

    def spans(self, trees: Any) -> list[Any]:
        self._require_maximal_trees()
        given = self._decode(trees)
        lists: list[Any] = [[] for _ in given.valid]
        for name in {self.span_part, self.word_part}:
            tree, indices = self.unravel(given, name)
            columns = (each.tolist() for each in _as_span(self.structure, name, indices))
            for number, span in zip(tree.tolist(), zip(*columns, strict=True), strict=True):
                lists[number].append(span)
        by_tree = np.fromiter(map(sorted, lists), dtype=object)  # Each element is a whole list.
        return by_tree.reshape(given.shape).tolist()

    def read_either(self, trees: Any) -> GivenTrees | PartialTrees:
        return self.read_partial(trees) if is_spans(trees) else self.read(trees)

    def read_partial(self, trees: Any) -> PartialTrees:
        if not is_spans(trees):
            raise ValueError(
                f"a partial tree of {self.structure.__name__} is a list of (first word, last word, label) "
                f"for each sentence, as `spans` returns, not a {type(trees).__name__}"
            )
        self._require_maximal_trees()
        shape, lists = split_sentences(trees)
        if shape[-1] != (size := self.state.batch_size):
            raise ValueError(f"spans must have a list for each of the {size} sentences, not {shape[-1]}")

        def constraints(batch: list[Any]) -> tuple[Constraint, ...]:
            allowed = self._allowed_labels(_merged(self._checked(batch))).items()
            return tuple(Constraint(name, labels.ndim, labels[..., None]) for name, labels in allowed)

        samples, cells = math.prod(shape[:-1]), size * math.prod(self.state.shape(self.span_part)[:-1])
        self.state.problem(needs_chart=False).check_memory((samples + 4) * cells * 8, samples)
        return PartialTrees(shape, [constraints(lists[k * size : (k + 1) * size]) for k in range(samples)])

    def read(self, trees: Any) -> GivenTrees:
        """Spans stand for the one tree that contains them. A parse finds its other parts."""
        if not is_spans(trees):
            return super().read(trees)
        given, counts, parses = self.read_partial(trees), [], []
        for constraints in given.batches:
            uniform = self.state.replace(scores={}, constraints=constraints, costs=())
            policy, problem = uniform.policy(), uniform.problem()
            counts.append(policy.count_trees(problem).numpy(force=True))
            parses.append(policy.best_trees(problem, 1).results)
        count = np.concatenate(counts)
        self.reject(
            count > 1,
            "is partial, as several trees contain its spans, and only log_prob and condition accept that. "
            "The best of those trees is condition(spans).argmax",
        )
        entries = {name: stack([each[name] for each in parses]) for name in parses[0]}
        is_empty = np.array([not len(each) for each in split_sentences(trees)[1]], bool)
        return GivenTrees(given.shape, entries, count == 1, is_empty & (count == 0))

    def _checked(self, batch: list[Any]) -> Spans:
        """With any repeats, but without padding."""
        by_sentence = [_rows(each, number) for number, each in enumerate(batch)]
        rows = np.concatenate([np.empty((0, 3), np.int64), *by_sentence])
        sentence = np.repeat(arange(len(batch)), [len(each) for each in by_sentence])
        is_span = (rows != -1).any(axis=1)
        sentence, first, last, label = spans = Spans(sentence[is_span], *rows[is_span].T)
        words = self.state.batch.lengths[sentence]
        labels = np.where(first == last, *(self.state.shape(x)[-1] for x in (self.word_part, self.span_part)))
        has_bad_words = (first < 0) | (last < first) | (last >= words)
        for k in np.flatnonzero(has_bad_words | (label >= labels) | ((label < 0) & (label != UNKNOWN))):
            wanted = (
                f"0 ≤ first word ≤ last word ≤ {words[k] - 1}, as both ends are included"
                if has_bad_words[k]
                else f"a label in 0..{labels[k] - 1}, or UNKNOWN"
            )
            span = f"({first[k]}, {last[k]}, {label[k]})"
            raise ValueError(f"the spans of sentence {sentence[k]} include {span}, but each needs {wanted}")
        return spans

    def _require_maximal_trees(self) -> None:
        if not _has_maximal_trees(self.structure, self.state.multiroot, self.state.batch.sizes):
            parts = " and ".join(map(repr, dict.fromkeys([self.span_part, self.word_part])))
            raise ValueError(
                f"{self.structure.__name__} cannot use spans, as in some of its trees the entries of "
                f"{parts} are not {self.tree_kind}: give and read its trees as counts"
            )


class SegmentsCodec(SpansCodec):
    span_part = word_part = "segment"
    tree_kind = "one segmentation of all the words"
    error_hint = ": do its segments overlap, or is one too long?"

    def _allowed_labels(self, spans: Spans) -> dict[str, IntArray]:
        sentence, first, last, label = spans
        words, longest, _ = self.state.shape("segment")
        edges = np.zeros((self.state.batch_size, words + 2), np.int64)
        np.add.at(edges, (sentence, first + 1), 1)
        np.add.at(edges, (sentence, last + 2), -1)
        before = edges.cumsum(axis=1).cumsum(axis=1)  # [b, i] the words before i, once for each span over it
        i, k = arange(words)[:, None], arange(longest)
        overlap = before[:, np.minimum(i + k + 1, words)] - before[:, i]
        allowed, fits = np.where(overlap > 0, _FORBIDDEN, UNKNOWN), last - first < longest
        cells = sentence[fits], first[fits], (last - first)[fits]
        allowed[cells] = np.where(overlap[cells] == cells[2] + 1, label[fits], _FORBIDDEN)
        return {"segment": allowed}

    @staticmethod
    def _is_maximal(bounds: Sequence[tuple[int, int]], words: int) -> bool:
        return all(last + 1 == first for (_, last), (first, _) in pairwise([(0, -1), *bounds, (words, 0)]))


class BracketsCodec(SpansCodec):
    span_part = word_part = "bracket"
    tree_kind = "one binary tree, with one label on each node"
    error_hint = ": is it binary, with no crossing spans and one label on each?"

    def _allowed_labels(self, spans: Spans) -> dict[str, IntArray]:
        sentence, first, last, label = spans
        shape = self.state.batch_size, (words := self.state.shape("bracket")[0])
        latest_end, earliest_start = np.full(shape, -1), np.full(shape, words)
        np.maximum.at(latest_end, (sentence, first), last)
        np.minimum.at(earliest_start, (sentence, last), first)
        # A span crosses i..j if it starts in i+1..j and ends after j, or ends in i..j-1 and starts before i.
        i, j = arange(words)[:, None], arange(words)
        ends = np.maximum.accumulate(np.where(i < j, latest_end[:, None], -1), axis=2)
        starts = np.minimum.accumulate(np.where(i < j, earliest_start[..., None], words)[:, ::-1], axis=1)
        crosses = (ends > j) | (starts[:, ::-1] < i)
        allowed = np.full(crosses.shape, UNKNOWN)
        allowed[sentence, first, last] = label
        allowed[crosses] = _FORBIDDEN
        return {"bracket": allowed}

    @staticmethod
    def _is_maximal(bounds: Sequence[tuple[int, int]], words: int) -> bool:
        crosses = any(a < c <= b < d for (a, b), (c, d) in combinations(bounds, 2))
        return len(bounds) == len(set(bounds)) == 2 * words - 1 and not crosses


class GrammarCodec(BracketsCodec):
    """The label of one word is a preterminal, and that of a longer span a nonterminal."""

    word_part = "terminal"

    def _allowed_labels(self, spans: Spans) -> dict[str, IntArray]:
        allowed = super()._allowed_labels(spans)
        return allowed | {"terminal": allowed["bracket"].diagonal(axis1=1, axis2=2).copy()}


def _rows(spans: Any, sentence: int) -> IntArray:
    """(spans, 3)"""
    name, spans = f"the spans of sentence {sentence}", spans.tolist() if isinstance(spans, Tensor) else spans
    if _is_list(spans) and all(_is_list(each) and len(each) == 3 for each in spans):
        return integers(list(spans), name).reshape(-1, 3)
    raise ValueError(f"{name} must be a list of (first word, last word, label), whose label may be UNKNOWN")


def _merged(spans: Spans) -> Spans:
    """One span for each set of words. A known label replaces `UNKNOWN`."""
    cells, cell = np.unique(np.stack(spans[:3]), axis=1, return_inverse=True)
    label, cell = np.full(cells.shape[1], UNKNOWN), cell.ravel()
    np.maximum.at(label, cell, spans.label)
    label[cell[(spans.label != UNKNOWN) & (spans.label != label[cell])]] = _FORBIDDEN
    return Spans._make([*cells, label])


def _as_span(structure: type, part: str, indices: Sequence[Any]) -> tuple[Any, Any, Any]:
    """An entry's first word, last word and label. Its middle index, if any, is a word or a length."""
    first, *middle, label = indices
    is_last_word = parts_of(structure)[part].kinds[1] == WORD
    return first, middle[0] if is_last_word else first + sum(middle), label


@per_class
def _has_maximal_trees(structure: Any, multiroot: bool, sizes: Sizes) -> bool:
    """A subclass may have other rules, such as unary ones. Its derivations of short sentences tell."""
    if is_built_in(structure):
        return True
    codec, own = structure._codec_type, parts_of(structure)
    names, inherited = {codec.span_part, codec.word_part}, parts_of(built_in_base(structure))
    if any(name not in own or own[name].kinds != inherited[name].kinds for name in names):
        return False
    for sentence, derivations in short_derivations(structure, multiroot, sizes):
        for derivation in derivations:
            entries = [(part.name, indices) for part, indices in derivation.parts() if part.name in names]
            bounds = sorted(_as_span(structure, *entry)[:2] for entry in entries)
            if not codec._is_maximal(bounds, sentence.lengths[0]):
                return False
    return True
