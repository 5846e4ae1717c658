"""Refusing sentences whose tags a model that reads tags cannot use."""

from collections.abc import Sequence
from itertools import chain

from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.columns import BLANK
from semiparse_models.treebank.sentence import Sentence

# So many different unknown tags, on most of the words, are another tag set and not just rare tags.
_KINDS_IN_ALL, _KINDS_IN_ONE_SENTENCE = 2, 4
_ADVICE = "use a model trained with --set tags=false"


def require_tags(sentences: Sequence[Sentence]) -> None:
    for sentence in sentences:
        if set(sentence.tags) == {BLANK}:
            raise sentence.error(
                "the model needs part-of-speech tags, and this sentence has none: "
                f"fill in the UPOS column, or {_ADVICE}"
            )


def require_own_tags(sentences: Sequence[Sentence], vocabulary: Vocabulary) -> None:
    require_tags(sentences)
    by_sentence = [vocabulary.tags_of(sentence) for sentence in sentences]

    def are_foreign(tags: Sequence[str], kinds: int) -> bool:
        foreign = vocabulary.foreign_tags(tags)
        return 2 * len(foreign) > len(tags) - tags.count(BLANK) and len(set(foreign)) >= kinds

    throughout = are_foreign(list(chain(*by_sentence)), _KINDS_IN_ALL)
    for sentence, tags in zip(sentences, by_sentence, strict=True):
        if are_foreign(tags, 1 if throughout else _KINDS_IN_ONE_SENTENCE):
            raise sentence.error(
                f"the tags are not the model's own: they are {_some(vocabulary.foreign_tags(tags))}, and it "
                f"was trained on {_some(vocabulary.tags)}; give it those in the UPOS column, or {_ADVICE}"
            )


def _some(tags: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(tags))
    return ", ".join([*(repr(tag[:20]) for tag in distinct[:5]), *["..."] * (len(distinct) > 5)])
