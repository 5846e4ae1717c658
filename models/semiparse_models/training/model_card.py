"""Writes the model card: a README with the metadata that the Hugging Face Hub reads."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from semiparse_models.files.writing import atomic_write
from semiparse_models.network.model import Model
from semiparse_models.storage.folder import CARD, DEFAULT_MODEL, hub_name
from semiparse_models.storage.serialization import load_config
from semiparse_models.training.distillation import Teacher
from semiparse_models.training.fine_tuning import SourceModel
from semiparse_models.training.parser_trainer import by_metric

logger = logging.getLogger(__name__)

_CREDIT = "## Credit and licence"
_CHECKSUM = re.compile(rb"\n<!-- semiparse [0-9a-f]{16} -->\n\Z")
_LICENCE_REMINDER = (
    "<!-- Before sharing this model, credit the treebank's annotators and any other text here, and state "
    "a licence that theirs allow. -->"
)


def write_card(
    folder: Path,
    model: Model,
    metrics: Sequence[Mapping[str, Any]],
    files: Sequence[Path],
    source: SourceModel | None,
    teacher: Teacher | None,
) -> None:
    """Write the card from a finished run's `metrics`, unless the user has edited the existing README."""
    if (folder / CARD).exists() and not is_unedited_card(folder / CARD):
        logger.warning("%s has text of your own, so it is kept and no model card is written", folder / CARD)
        return
    paragraphs = [
        _front_matter(model, source, load_config(folder).language),
        "# A semiparse dependency parser",
        _description(model),
        "```console\n$ semiparse parse input.conllu --model THIS-FOLDER-OR-ITS-HUB-NAME\n```",
        "## Training",
        _history(model, metrics[0], files, source),
        *([_distillation(metrics[0], teacher)] if teacher else []),
        _scores(metrics[-1]),
        _CREDIT,
        *(_inherited_credit(source.folder, "the model that it was fine-tuned from") if source else []),
        *(_inherited_credit(teacher.folder, "its teacher") if teacher else []),
        _LICENCE_REMINDER,
    ]
    body = ("\n\n".join(paragraphs) + "\n").encode("utf-8", "replace")
    with atomic_write(folder / CARD) as partial:
        partial.write_bytes(body + _checksum_comment(body))


def is_unedited_card(card: Path) -> bool:
    """Whether the file is exactly as `write_card` wrote it, so that replacing it loses nothing."""
    text = card.read_bytes() if card.is_file() else b""
    body = _CHECKSUM.sub(b"", text)
    return text == body + _checksum_comment(body)


def _checksum_comment(body: bytes) -> bytes:
    return f"\n<!-- semiparse {hashlib.sha256(body).hexdigest()[:16]} -->\n".encode()


def _front_matter(model: Model, source: SourceModel | None, language: str | None) -> str:
    lines = ["library_name: semiparse", "pipeline_tag: token-classification", "tags: [dependency-parsing]"]
    if language:
        lines.append(f'language: "{language}"')  # Quoted, because YAML reads a bare `no` as false.
    base = source.name if source else model.recipe.transformer and model.recipe.transformer.name
    if match := base and hub_name(base):
        lines.append(f"base_model: {match['repository']}")
    return "\n".join(["---", *lines, "---"])


def _description(model: Model) -> str:
    recipe, columns = model.recipe, ", ".join([*model.vocabulary.columns, "HEAD"])
    vectors = _code_span(recipe.transformer.name) if recipe.transformer else "hashed embeddings"
    reads = "raw text or words" if recipe.segmenter else "words and their tags" if recipe.tags else "words"
    return (
        f"It reads {reads}, and fills {columns} and DEPREL. It is the `{recipe.system}` system on {vectors}."
    )


def _history(
    model: Model, started: Mapping[str, Any], files: Sequence[Path], source: SourceModel | None
) -> str:
    origin = f"fine-tuned from {_model_name(source)}" if source else "trained"
    names = ", ".join(_code_span(file.name) for file in files)
    return (
        f"It was {origin} with semiparse {metadata.version('semiparse')} and the `{model.recipe.loss}` "
        f"loss, on {started['sentences']:,} sentences ({started['words']:,} words) of {names}. "
        "`config.json` has the whole recipe."
    )


def _distillation(started: Mapping[str, Any], teacher: Teacher) -> str:
    names = ", ".join(_code_span(file.name) for file in teacher.files)
    return (
        f"It also learnt from {started['unlabelled_sentences']:,} sentences "
        f"({started['unlabelled_words']:,} words) of {names}, as parsed by {_model_name(teacher)}."
    )


def _model_name(model: SourceModel | Teacher) -> str:
    return "the built-in model" if model.folder == DEFAULT_MODEL else _code_span(model.name)


def _scores(finished: Mapping[str, Any]) -> str:
    if not (scores := by_metric(finished)):
        return "It was not scored on any dev file."
    rows = [scores, ["---"] * len(scores), [f"{value:.2f}" for value in scores.values()]]
    calibrated = "were calibrated on that file" if "tree_temperature" in finished else "are not calibrated"
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + (
        f"\n\nThese are its scores on the gold words of the dev file (`{finished['convention']}`), which "
        f"also chose epoch {finished['epoch']}. Expect lower ones on other text. "
        f"Its probabilities {calibrated}."
    )


def _inherited_credit(folder: Path, model: str) -> Iterator[str]:
    if (card := folder / CARD).is_file():
        section = card.read_text("utf-8", "replace").partition(_CREDIT)[2].partition("\n## ")[0]
        if credit := re.sub(r"<!--.*?-->", "", section, flags=re.DOTALL).strip():
            yield f"The card of {model} says:"
            yield "\n".join(f"> {line}".rstrip() for line in credit.splitlines())


def _code_span(name: str) -> str:
    """The name as a Markdown code span. A local path is reduced to its last component."""
    shown = name if hub_name(name) else Path(name).resolve().name
    return f"`{' '.join(shown.replace('`', ' ').split())}`"
