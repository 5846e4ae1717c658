"""The official scorer's measures, for output whose words may differ from the gold file's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from semiparse_models.evaluation.alignment import align, lay_out
from semiparse_models.evaluation.attachment import predicted_heads
from semiparse_models.treebank.columns import BLANK, DEPREL, FEATS, LEMMA, UPOS, XPOS
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.sentence import Sentence, column_of

_UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person Polarity "  # noqa: SIM905
    "Polite Poss PronType Reflex Tense VerbForm Voice".split()
)
CONTENT_LABELS = frozenset(
    "acl advcl advmod amod appos ccomp compound conj csubj dep discourse dislocated expl fixed flat "  # noqa: SIM905
    "goeswith iobj list nmod nsubj nummod obj obl orphan parataxis reparandum root vocative xcomp".split()
)
FUNCTION_LABELS = frozenset({"aux", "case", "cc", "clf", "cop", "det", "mark"})
_ROOT, _NO_HEAD = -1, -2


class Score(NamedTuple):
    correct: int
    gold: int
    predicted: int

    @property
    def f1(self) -> float:
        return 200 * self.correct / max(self.gold + self.predicted, 1)

    def summary(self) -> dict[str, float]:
        precision, recall = (100 * self.correct / max(total, 1) for total in (self.predicted, self.gold))
        return {"precision": precision, "recall": recall, "f1": self.f1}


def score_segments(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> dict[str, Score]:
    """Tokens, Sentences and Words."""
    return _segments(gold, predicted)[0]


def score_aligned(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> dict[str, Score]:
    """Those, and the measures of tags, lemmas and trees. Only a word that is paired can be right."""
    trees = [read_tree(sentence, multiroot=True) for sentence in gold]
    scores, partners = _segments(gold, predicted)

    def agreeing(name: str, agree: Callable[[str, str], bool] = str.__eq__) -> set[int]:
        truth, guesses = column_of(gold, name), column_of(predicted, name)
        return {word for word, partner in partners.items() if agree(truth[partner], guesses[word])}

    multiroot = any(tree.count(0) > 1 for tree in trees)
    true_heads, heads = _joined(trees), _joined(predicted_heads(predicted, [multiroot] * len(predicted)))
    as_gold = partners | {_ROOT: _ROOT}
    attached = {word for word, partner in partners.items() if as_gold.get(heads[word]) == true_heads[partner]}
    true_labels, labels = (
        [each.split(":")[0] for each in column_of(file, DEPREL)] for file in (gold, predicted)
    )
    right = {
        "UPOS": agreeing(UPOS),
        "XPOS": agreeing(XPOS),
        "UFeats": agreeing(FEATS, lambda true, guess: _universal(true) == _universal(guess)),
        "Lemmas": agreeing(LEMMA, lambda true, guess: true in (BLANK, guess)),
        "UAS": attached,
        "LAS": {word for word in attached if labels[word] == true_labels[partners[word]]},
    }
    scores |= {name: scores["Words"]._replace(correct=len(words)) for name, words in right.items()}

    content = {word for word in right["LAS"] if labels[word] in CONTENT_LABELS}
    analysed = right["LAS"] & right["UPOS"] & right["UFeats"]
    true_functions, functions = _function_words(true_heads, true_labels), _function_words(heads, labels)
    with_functions = {
        word
        for word in content & analysed
        if analysed.issuperset(functions[word])
        and len(functions[word]) == len(true_functions[partners[word]])
    }
    totals = [sum(label in CONTENT_LABELS for label in file) for file in (true_labels, labels)]
    right = {"CLAS": content, "MLAS": with_functions, "BLEX": content & right["Lemmas"]}
    return scores | {name: Score(len(words), *totals) for name, words in right.items()}


def _segments(
    gold: Sequence[Sentence], predicted: Sequence[Sentence]
) -> tuple[dict[str, Score], dict[int, int]]:
    truth, guess = lay_out(gold, predicted)
    partners = align(truth, guess)
    spans = {"Tokens": (truth.tokens, guess.tokens), "Sentences": (truth.sentences, guess.sentences)}
    scores = {
        name: Score(len({*true} & {*found}), len(true), len(found)) for name, (true, found) in spans.items()
    }
    return scores | {"Words": Score(len(partners), len(truth.words), len(guess.words))}, partners


def _joined(trees: Iterable[Sequence[int]]) -> list[int]:
    """Each word's head, as an index among all the file's words."""
    heads: list[int] = []
    for tree in trees:
        before = len(heads) - 1
        heads += [before + head if head > 0 else _ROOT if head == 0 else _NO_HEAD for head in tree[1:]]
    return heads


def _function_words(heads: Sequence[int], labels: Sequence[str]) -> dict[int, list[int]]:
    """By their heads."""
    words = defaultdict(list)
    for word, (head, label) in enumerate(zip(heads, labels, strict=True)):
        if label in FUNCTION_LABELS:
            words[head].append(word)
    return words


def _universal(features: str) -> list[str]:
    return sorted(each for each in features.split("|") if each.partition("=")[0] in _UNIVERSAL_FEATURES)
