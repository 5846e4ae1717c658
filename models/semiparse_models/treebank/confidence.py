"""Reading back the probabilities that a parse wrote, to find what most needs a person's eye."""

from collections.abc import Sequence
from math import prod

from semiparse_models.treebank.columns import BLANK, DEPREL, DEPS, HEAD, MISC
from semiparse_models.treebank.leftovers import WORD_PROBABILITIES, without_old_scores
from semiparse_models.treebank.sentence import Sentence

_PRIOR_WORDS = 5  # Without these, fragments of a word or two would come first.


def probabilities(sentence: Sentence) -> list[dict[str, float]]:
    """For each word, those that it has of its head's and its label's, by their keys in MISC."""
    result = []
    for word, misc in enumerate(sentence.column(MISC), 1):
        values = {key.strip(): value for key, _, value in (item.partition("=") for item in misc.split("|"))}
        result.append(
            {
                key: _probability(sentence, word, key, values[key])
                for key in WORD_PROBABILITIES
                if key in values
            }
        )
    return result


def least_sure(sentences: Sequence[Sentence], count: int) -> list[int]:
    """The indices of those with most expected errors a word, worst first. The same words are chosen once."""
    doubts: dict[tuple[str, ...], tuple[float, int]] = {}
    for index, sentence in enumerate(sentences):
        if any(its := probabilities(sentence)):
            errors = sum(1 - prod(each.values()) for each in its)
            doubts.setdefault(tuple(sentence.words), (-errors / (len(sentence) + _PRIOR_WORDS), index))
    return [index for _, index in sorted(doubts.values())[:count]]


def without_unsure_arcs(sentence: Sentence, least: float) -> Sentence:
    """If any arc goes, so do the probabilities, as they describe the whole tree."""
    is_sure = [prod(each.values()) >= least for each in probabilities(sentence)]
    if all(is_sure):
        return sentence
    columns = {
        name: [value if sure else BLANK for value, sure in zip(sentence.column(name), is_sure, strict=True)]
        for name in (HEAD, DEPREL, DEPS)
        if name in sentence.columns.names
    }
    return without_old_scores(sentence).with_columns(columns)


def _probability(sentence: Sentence, word: int, key: str, text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise sentence.error(f"{key} is {text[:20]!r}, not a number from 0 to 1", word)
