"""Turns a treebank into the segmenter's training examples, and learns its tokenization conventions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

from semiparse_models.network.edit_scripts import EditScript, EditTable, distinct_edits, edit_between
from semiparse_models.network.vocabulary import extend_unique
from semiparse_models.segmenting.pieces import Gap, Piece, Window, pieces_of
from semiparse_models.segmenting.segmenter import Boundary, Conventions, expansion_pair, token_key
from semiparse_models.training.augmentation import Tokens
from semiparse_models.treebank.characters import fold
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, text_of, tokens_of

logger = logging.getLogger(__name__)

_EXAMPLE_PIECES = 64
_MIN_PRODUCTIVITY = 0.05


@dataclass(frozen=True)
class SegmenterExample:
    window: Window
    boundaries: list[Boundary]
    """The gold boundary after each character."""
    tokens: dict[int, Token]
    """The gold tokens, by the index of their last character."""

    def __len__(self) -> int:
        return len(self.window.pieces)


def learn_conventions(sentences: Sequence[Sentence], known: Conventions | None = None) -> Conventions:
    """The treebank's conventions. They extend any `known` ones, whose edit scripts keep their indices."""
    tokens = {token for sentence in sentences for token in tokens_of(sentence)}
    if all(token.space for token in tokens) and not any(sentence.comment("text") for sentence in sentences):
        logger.warning(
            "the treebank has neither `# text` nor SpaceAfter, so a space is assumed after every token"
        )
    spaced = any(piece.gap for token in tokens for piece in list(pieces_of(token.form))[:-1])
    multiword = [token for token in tokens if token.words]
    if known is None:
        edits = distinct_edits(map(expansion_pair, multiword))
        return Conventions(spaced_words=spaced, expansions=edits, **_unproductive(tokens, edits, []))
    # A segmenter that splits off `n't` keeps doing so: a few sentences cannot teach it every edit script.
    splits_clitics = bool(known.clitics) or len(known.expansions) == 1
    edits = distinct_edits(
        expansion_pair(token) for token in multiword if not (splits_clitics and token.is_concatenative)
    )
    return Conventions(
        spaced_words=known.spaced_words or spaced,
        expansions=extend_unique(known.expansions, edits),
        clitics=_clitics(sentences, known.clitics) if splits_clitics else [],
        **_unproductive(tokens, known.unproductive, known.listed_tokens),
    )


def _unproductive(tokens: set[Token], candidates: Sequence[EditScript], listed: list[str]) -> dict[str, Any]:
    """The candidate scripts that are unlikely to split a new token, and the tokens that they do split.

    A script's productivity is the share of the distinct tokens that it matches and splits, less one token.
    """
    splits = defaultdict(set)
    for token in tokens:
        if token.words:
            splits[edit_between(*expansion_pair(token))].add(token_key(token.form))
    table = EditTable(
        [EditScript(), *(edit for edit in candidates if edit.has_stem and edit != EditScript())]
    )
    matches = table.count_applicable({token_key(token.form) for token in tokens})
    edits = [
        edit
        for edit, count in zip(table.edits[1:], matches[1:], strict=True)
        if len(splits[edit]) - 1 < _MIN_PRODUCTIVITY * count
    ]
    return {
        "unproductive": edits,
        "listed_tokens": sorted(set(listed).union(*map(splits.__getitem__, edits))),
    }


def _clitics(sentences: Sequence[Sentence], known: Sequence[str]) -> list[str]:
    """The words that are more often part of a multiword token than a separate token with no space before."""
    votes = Counter(known)
    for tokens in map(tokens_of, sentences):
        votes.update(fold(word) for token in tokens if token.is_concatenative for word in token.words[1:])
        votes.subtract(fold(token.form) for before, token in pairwise(tokens) if before.can_host_clitic)
    return sorted(+votes)


def split_unknown_multiwords(sentence: Tokens, expansions: EditTable) -> Tokens:
    """Split each concatenative multiword token that has no edit script into a token per word."""
    result = []
    for token in sentence:
        if token.is_concatenative and expansions.class_id(*expansion_pair(token)) < 0:
            result += [
                *(Token(word, space=False) for word in token.words[:-1]),
                Token(token.words[-1], token.space),
            ]
        else:
            result.append(token)
    return result


def make_segmenter_examples(paragraph: Sequence[Tokens], rng: Random) -> Iterator[SegmenterExample]:
    """Split a paragraph into windows, at positions that vary from call to call."""
    ends: dict[int, tuple[Token, Boundary]] = {}
    position = 0
    for sentence in paragraph:
        for index, token in enumerate(sentence, 1):
            boundary = Boundary.SENTENCE if index == len(sentence) else Boundary.TOKEN
            ends[position + len(token.form.rstrip())] = token, boundary
            position += len(token.form) + token.space
    pieces = list(pieces_of("".join(map(text_of, paragraph))))
    if not pieces:
        return
    pieces[-1] = pieces[-1]._replace(gap=Gap.PARAGRAPH)
    count = -(-len(pieces) // _EXAMPLE_PIECES)
    shift = rng.randint(-_EXAMPLE_PIECES // 4, _EXAMPLE_PIECES // 4)
    for start, stop in pairwise(
        [0, *(len(pieces) * index // count + shift for index in range(1, count)), None]
    ):
        yield _example(pieces[start:stop], ends, starts_paragraph=start == 0)


def _example(
    pieces: Sequence[Piece], ends: dict[int, tuple[Token, Boundary]], starts_paragraph: bool
) -> SegmenterExample:
    boundaries: list[Boundary] = []
    tokens = {}
    for piece in pieces:
        position = piece.start
        for character in piece.characters:
            position += len(character)
            token, boundary = ends.get(position, (None, Boundary.NONE))
            if token:
                tokens[len(boundaries)] = token
            boundaries.append(boundary)
    return SegmenterExample(Window(pieces, range(len(pieces)), starts_paragraph), boundaries, tokens)
