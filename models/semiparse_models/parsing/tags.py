"""Refusing tags that a model cannot read, and requests for tags that it cannot write."""

from collections.abc import Sequence
from itertools import chain

from semiparse_models.errors import InputError
from semiparse_models.network.vocabulary import UNIVERSAL_TAGS, Vocabulary
from semiparse_models.treebank.columns import BLANK, DECLARATION, UPOS
from semiparse_models.treebank.sentence import Sentence

_MANY_KINDS = 5
_ADVICE = "use a model trained with --set tags=false"


def require_tagger(vocabulary: Vocabulary) -> None:
    if not vocabulary.columns:
        raise InputError(
            "this model predicts no tags or lemmas: train --recipe pipeline on a treebank that has them"
        )


def require_tag_columns(sentence: Sentence, vocabulary: Vocabulary) -> None:
    if set(vocabulary.columns).isdisjoint(sentence.columns.names):
        names = " or ".join(vocabulary.columns)
        raise sentence.error(f"{DECLARATION} names no {names} column for --tag to write to: add one")


def require_tags(sentences: Sequence[Sentence]) -> None:
    for sentence in sentences:
        if set(sentence.tags) == {BLANK}:
            raise sentence.error(
                "the model needs part-of-speech tags, and this sentence has none: "
                f"fill in the UPOS column, or {_ADVICE}"
            )


def require_own_tags(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> None:
    """Unseen tags on most words may be rare ones of the model's own set, so it takes more to refuse them."""
    require_tags(sentences)
    by_sentence = [vocabulary.tags_of(sentence) for sentence in sentences]
    overall = _prevailing_foreign_tags(list(chain(*by_sentence)), vocabulary)
    throughout = len(overall) >= _MANY_KINDS or _is_other_side(overall, vocabulary)
    for sentence, tags in zip(sentences, by_sentence, strict=True):
        if not (foreign := _prevailing_foreign_tags(tags, vocabulary)):
            continue
        lacks_column = vocabulary.has_universal_tags and sentence.lacks(UPOS)
        if throughout or lacks_column or _is_other_side(foreign, vocabulary):
            raise sentence.error(
                f"the tags are not the model's own: they are {_some(vocabulary.foreign_tags(tags))}, and it "
                f"was trained on {_some(vocabulary.tags)}; give it those in the UPOS column, or {_ADVICE}"
            )


def _prevailing_foreign_tags(tags: Sequence[str], vocabulary: Vocabulary) -> set[str]:
    """The tags that are not the model's, if most words have them."""
    foreign = vocabulary.foreign_tags(tags)
    return set(foreign) if 2 * len(foreign) > len(tags) - tags.count(BLANK) else set()


def _is_other_side(foreign: set[str], vocabulary: Vocabulary) -> bool:
    """Whether these or the model's are universal. That set is closed, so two tags tell it from any other."""
    return len(foreign) > 1 and (vocabulary.has_universal_tags or foreign <= UNIVERSAL_TAGS)


def _some(tags: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(tags))
    return ", ".join([*(repr(tag[:20]) for tag in distinct[:5]), *["..."] * (len(distinct) > 5)])
