"""A model's scores on the dev sentences, as the metrics, the log and the model card give them."""

from collections.abc import Mapping, Sequence
from typing import Any

from semiparse_models.evaluation.attachment import evaluate
from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import annotate
from semiparse_models.parsing.options import Options
from semiparse_models.recipes.schema import TrainingSettings
from semiparse_models.treebank.characters import composed
from semiparse_models.treebank.sentence import Sentence, column_of


def dev_scores(model: Model, dev: Sequence[Sentence], settings: TrainingSettings) -> dict[str, Any]:
    """By their names in the metrics."""
    if not dev:
        return {}
    predicted = [parses[0] for parses in annotate(model, dev, Options(tag=True))]
    scores = evaluate(dev, predicted, settings.convention, partial=True)
    result = {
        "convention": scores.convention,
        "dev_uas": scores.percent("uas"),
        "dev_las": scores.percent("las_without_subtypes" if settings.ignore_subtypes else "las"),
    }
    return result | {
        f"dev_{name.lower()}": _accuracy(dev, predicted, name) for name in model.vocabulary.columns
    }


def by_metric(scores: Mapping[str, Any]) -> dict[str, float]:
    """The dev scores in a line of the metrics, as UAS, LAS and the names of the tagger's columns."""
    return {
        key.removeprefix("dev_").upper(): value for key, value in scores.items() if key.startswith("dev_")
    }


def describe_scores(scores: Mapping[str, Any]) -> str:
    uas, las, *tagged = (f"{name} {value:.2f}" for name, value in by_metric(scores).items())
    return ", ".join([f"dev {uas}", f"{las} ({scores['convention']})", *tagged])


def _accuracy(gold: Sequence[Sentence], predicted: Sequence[Sentence], name: str) -> float:
    truth, guesses = (list(map(composed, column_of(file, name))) for file in (gold, predicted))
    return 100 * sum(map(str.__eq__, truth, guesses)) / len(truth)
