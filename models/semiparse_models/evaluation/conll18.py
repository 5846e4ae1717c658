"""The metrics of the CoNLL 2018 shared task, for output whose tokenization may differ from the gold one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from semiparse_models.evaluation.alignment import align_words, segmentations
from semiparse_models.evaluation.attachment import predicted_heads
from semiparse_models.treebank.sentence import BLANK, DEPREL, FEATS, LEMMA, UPOS, XPOS, Sentence, column_of
from semiparse_models.treebank.trees import read_tree
from semiparse_models.treebank.universal import CONTENT_LABELS, FUNCTION_LABELS, UNIVERSAL_FEATURES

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
    """The Tokens, Sentences and Words metrics."""
    return _score_segments(gold, predicted)[0]


def score_aligned(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> dict[str, Score]:
    """All the metrics. A word can be correct only if it is aligned with a gold word."""
    trees = [read_tree(sentence, multiroot=True) for sentence in gold]
    scores, alignment = _score_segments(gold, predicted)

    def agreeing(name: str, agree: Callable[[str, str], bool] = str.__eq__) -> set[int]:
        gold_values, values = column_of(gold, name), column_of(predicted, name)
        return {word for word, gold_word in alignment.items() if agree(gold_values[gold_word], values[word])}

    multiroot = any(tree.count(0) > 1 for tree in trees)
    gold_heads = _global_heads(trees)
    heads = _global_heads(predicted_heads(predicted, [multiroot] * len(predicted)))
    as_gold = alignment | {_ROOT: _ROOT}
    attached = {
        word for word, gold_word in alignment.items() if as_gold.get(heads[word]) == gold_heads[gold_word]
    }
    gold_labels, labels = (
        [label.split(":")[0] for label in column_of(file, DEPREL)] for file in (gold, predicted)
    )
    correct = {
        "UPOS": agreeing(UPOS),
        "XPOS": agreeing(XPOS),
        "UFeats": agreeing(
            FEATS, lambda expected, value: _universal_features(expected) == _universal_features(value)
        ),
        "Lemmas": agreeing(LEMMA, lambda expected, value: expected in (BLANK, value)),
        "UAS": attached,
        "LAS": {word for word in attached if labels[word] == gold_labels[alignment[word]]},
    }
    scores |= {name: scores["Words"]._replace(correct=len(words)) for name, words in correct.items()}

    # CLAS, MLAS and BLEX count only content words.
    content = {word for word in correct["LAS"] if labels[word] in CONTENT_LABELS}
    analysed = correct["LAS"] & correct["UPOS"] & correct["UFeats"]
    gold_functions, functions = _function_words(gold_heads, gold_labels), _function_words(heads, labels)
    with_functions = {
        word
        for word in content & analysed
        if analysed.issuperset(functions[word])
        and len(functions[word]) == len(gold_functions[alignment[word]])
    }
    totals = [sum(label in CONTENT_LABELS for label in file) for file in (gold_labels, labels)]
    correct = {"CLAS": content, "MLAS": with_functions, "BLEX": content & correct["Lemmas"]}
    return scores | {name: Score(len(words), *totals) for name, words in correct.items()}


def _score_segments(
    gold: Sequence[Sentence], predicted: Sequence[Sentence]
) -> tuple[dict[str, Score], dict[int, int]]:
    gold_side, predicted_side = segmentations(gold, predicted)
    alignment = align_words(gold_side.words, predicted_side.words)
    spans = {
        "Tokens": (gold_side.tokens, predicted_side.tokens),
        "Sentences": (gold_side.sentences, predicted_side.sentences),
    }
    scores = {
        name: Score(len({*expected} & {*found}), len(expected), len(found))
        for name, (expected, found) in spans.items()
    }
    scores["Words"] = Score(len(alignment), len(gold_side.words), len(predicted_side.words))
    return scores, alignment


def _global_heads(trees: Iterable[Sequence[int]]) -> list[int]:
    """Each word's head, as an index among all the file's words."""
    heads: list[int] = []
    for tree in trees:
        before = len(heads) - 1
        heads += [before + head if head > 0 else _ROOT if head == 0 else _NO_HEAD for head in tree[1:]]
    return heads


def _function_words(heads: Sequence[int], labels: Sequence[str]) -> dict[int, list[int]]:
    """Map each head to its function words."""
    words = defaultdict(list)
    for word, (head, label) in enumerate(zip(heads, labels, strict=True)):
        if label in FUNCTION_LABELS:
            words[head].append(word)
    return words


def _universal_features(features: str) -> list[str]:
    return sorted(
        feature for feature in features.split("|") if feature.partition("=")[0] in UNIVERSAL_FEATURES
    )
