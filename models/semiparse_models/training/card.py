"""The model card: a README that the Hugging Face Hub shows, and reads the model's kind from."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from semiparse_models.network.model import Model
from semiparse_models.storage.folder import language_of
from semiparse_models.storage.hub import hub_name
from semiparse_models.storage.layout import CARD, DEFAULT_MODEL
from semiparse_models.storage.output import replacing
from semiparse_models.training.dev_scores import by_metric
from semiparse_models.training.source import Source

logger = logging.getLogger(__name__)

_CREDIT = "## Credit and licence"
_SEAL = re.compile(rb"\n<!-- semiparse [0-9a-f]{16} -->\n\Z")
_ASK = (
    "<!-- Before sharing this model, credit the treebank's annotators here, and state a licence that the "
    "treebank's own allows. -->"
)


def write_card(
    folder: Path,
    model: Model,
    metrics: Sequence[Mapping[str, Any]],
    files: Sequence[Path],
    source: Source | None,
) -> None:
    """`metrics` are the lines of a run that has finished."""
    if (folder / CARD).exists() and not is_untouched(folder / CARD):
        logger.warning("%s has text of your own, so it is kept, and no model card is written", folder / CARD)
        return
    paragraphs = [
        _front_matter(model, source, language_of(folder)),
        "# A semiparse dependency parser",
        _description(model),
        "```console\n$ semiparse parse input.conllu --model THIS-FOLDER-OR-ITS-HUB-NAME\n```",
        "## Training",
        _history(model, metrics[0], files, source),
        _scores(metrics[-1]),
        _CREDIT,
        *_inherited_credit(source),
        _ASK,
    ]
    body = ("\n\n".join(paragraphs) + "\n").encode("utf-8", "replace")
    with replacing(folder / CARD) as partial:
        partial.write_bytes(body + _seal(body))


def is_untouched(card: Path) -> bool:
    """Whether it is just as `write_card` left it, so that replacing it loses nothing."""
    text = card.read_bytes() if card.is_file() else b""
    body = _SEAL.sub(b"", text)
    return text == body + _seal(body)


def _seal(body: bytes) -> bytes:
    return f"\n<!-- semiparse {hashlib.sha256(body).hexdigest()[:16]} -->\n".encode()


def _front_matter(model: Model, source: Source | None, language: str | None) -> str:
    lines = ["library_name: semiparse", "pipeline_tag: token-classification", "tags: [dependency-parsing]"]
    if language:
        lines.append(f'language: "{language}"')  # Bare, Norwegian's code is YAML for false.
    base = source.name if source else model.recipe.transformer and model.recipe.transformer.name
    if found := base and hub_name(base):
        lines.append(f"base_model: {found['repository']}")
    return "\n".join(["---", *lines, "---"])


def _description(model: Model) -> str:
    recipe, columns = model.recipe, ", ".join([*model.vocabulary.columns, "HEAD"])
    vectors = _quoted(recipe.transformer.name) if recipe.transformer else "hashed embeddings"
    reads = "raw text or words" if recipe.segmenter else "words and their tags" if recipe.tags else "words"
    return (
        f"It reads {reads}, and fills {columns} and DEPREL. It is the `{recipe.system}` system on {vectors}."
    )


def _history(model: Model, started: Mapping[str, Any], files: Sequence[Path], source: Source | None) -> str:
    origin = "trained"
    if source:
        origin = "fine-tuned from " + (
            "the built-in model" if source.folder == DEFAULT_MODEL else _quoted(source.name)
        )
    names = ", ".join(_quoted(file.name) for file in files)
    return (
        f"It was {origin} with semiparse {metadata.version('semiparse')} and the `{model.recipe.loss}` "
        f"loss, on {started['sentences']:,} sentences ({started['words']:,} words) of {names}. "
        "`config.json` has the whole recipe."
    )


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


def _inherited_credit(source: Source | None) -> Iterator[str]:
    if source and (card := source.folder / CARD).is_file():
        section = card.read_text("utf-8", "replace").partition(_CREDIT)[2].partition("\n## ")[0]
        if credit := re.sub(r"<!--.*?-->", "", section, flags=re.DOTALL).strip():
            yield "The card of the model that it was fine-tuned from says:"
            yield "\n".join(f"> {line}".rstrip() for line in credit.splitlines())


def _quoted(name: str) -> str:
    """As a code span, in which nothing is markup. A path on this machine is cut down to its last name."""
    shown = name if hub_name(name) else Path(name).resolve().name
    return f"`{' '.join(shown.replace('`', ' ').split())}`"
