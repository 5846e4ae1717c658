"""From a treebank to its running text, and from that to the segmenter's training examples."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from semiparse_models.network.edits import EditTable, distinct_edits
from semiparse_models.network.vocabulary import joined
from semiparse_models.segmenting.expansion import expansion_of
from semiparse_models.segmenting.pieces import Gap, Piece, pieces_of
from semiparse_models.segmenting.segmenter import Conventions, Cut
from semiparse_models.segmenting.windows import Window
from semiparse_models.training.styles import Tokens
from semiparse_models.treebank.characters import folded
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, text_of, tokens_of

logger = logging.getLogger(__name__)

_PIECES = 64


@dataclass(frozen=True)
class Passage:
    window: Window
    cuts: list[Cut]
    """After each character."""
    tokens: dict[int, Token]
    """By the index of their last characters."""

    def __len__(self) -> int:
        return len(self.window.pieces)


def conventions_of(sentences: Sequence[Sentence], known: Conventions | None = None) -> Conventions:
    """They go on from `known` ones, whose edits keep their places."""
    tokens = {token for sentence in sentences for token in tokens_of(sentence)}
    if all(token.space for token in tokens) and not any(each.comment("text") for each in sentences):
        logger.warning(
            "the treebank has neither `# text` nor SpaceAfter, so a space is assumed after every token"
        )
    spaced = any(piece.gap for token in tokens for piece in list(pieces_of(token.form))[:-1])
    multiword = [token for token in tokens if token.words]
    if known is None:
        return Conventions(spaced_words=spaced, expansions=distinct_edits(map(expansion_of, multiword)))
    # A segmenter that cuts off `n't` would unlearn that from a few sentences, before it learnt each edit.
    keeps_cuts = bool(known.clitics) or len(known.expansions) == 1
    edits = distinct_edits(
        expansion_of(token) for token in multiword if not (keeps_cuts and token.is_only_cut)
    )
    return Conventions(
        spaced_words=known.spaced_words or spaced,
        expansions=joined(known.expansions, edits),
        clitics=_clitics(sentences, known.clitics) if keeps_cuts else [],
    )


def _clitics(sentences: Sequence[Sentence], known: Sequence[str]) -> list[str]:
    """The words that end a multiword token more often than they stand against the token before them."""
    votes = Counter(known)
    for tokens in map(tokens_of, sentences):
        votes.update(folded(word) for token in tokens if token.is_only_cut for word in token.words[1:])
        votes.subtract(folded(token.form) for before, token in pairwise(tokens) if before.takes_clitic)
    return sorted(+votes)


def as_segmented(sentence: Tokens, expansions: EditTable) -> Tokens:
    """A multiword token that is only cut, and that no edit gives, is learnt as the tokens of its words."""
    result = []
    for token in sentence:
        if token.is_only_cut and expansions.number(*expansion_of(token)) < 0:
            result += [
                *(Token(word, space=False) for word in token.words[:-1]),
                Token(token.words[-1], token.space),
            ]
        else:
            result.append(token)
    return result


def passages_of(paragraph: Sequence[Tokens], chance: Random) -> Iterator[Passage]:
    """The paragraph in parts, which begin elsewhere each time."""
    ends: dict[int, tuple[Token, Cut]] = {}
    position = 0
    for sentence in paragraph:
        for index, token in enumerate(sentence, 1):
            cut = Cut.SENTENCE if index == len(sentence) else Cut.TOKEN
            ends[position + len(token.form.rstrip())] = token, cut
            position += len(token.form) + token.space
    pieces = list(pieces_of("".join(map(text_of, paragraph))))
    if not pieces:
        return
    pieces[-1] = pieces[-1]._replace(gap=Gap.PARAGRAPH)
    count = -(-len(pieces) // _PIECES)
    shift = chance.randint(-_PIECES // 4, _PIECES // 4)
    for start, stop in pairwise(
        [0, *(len(pieces) * part // count + shift for part in range(1, count)), None]
    ):
        yield _passage(pieces[start:stop], ends, opens=start == 0)


def _passage(pieces: Sequence[Piece], ends: dict[int, tuple[Token, Cut]], opens: bool) -> Passage:
    cuts: list[Cut] = []
    tokens = {}
    for piece in pieces:
        position = piece.start
        for character in piece.characters:
            position += len(character)
            token, cut = ends.get(position, (None, Cut.NONE))
            if token:
                tokens[len(cuts)] = token
            cuts.append(cut)
    return Passage(Window(pieces, range(len(pieces)), opens), cuts, tokens)
