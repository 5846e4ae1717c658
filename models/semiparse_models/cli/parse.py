"""`semiparse parse`."""

import io
import logging
import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from semiparse_models import limits
from semiparse_models.cli.options import Device, Encoding
from semiparse_models.console import progress_bar
from semiparse_models.errors import InputError
from semiparse_models.parsing.options import Options
from semiparse_models.storage.lines import STANDARD_STREAM, decode_lines, display_name, read_lines
from semiparse_models.storage.output import open_output
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.pauses import with_pauses
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.text import read_text, read_tokens

logger = logging.getLogger(__name__)

SOME_SENTENCES_SKIPPED = 3


class Format(StrEnum):
    conllu = "conllu"
    tokens = "tokens"
    text = "text"


_READERS = {Format.conllu: read_conll, Format.tokens: read_tokens, Format.text: read_text}


def parse(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A file, compressed or not, or - for standard input."),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="Parse this text in place of a file. May be repeated.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A model folder, in place of the built-in English model."),
    ] = None,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write. It may be the input file.")
    ] = STANDARD_STREAM,
    format: Annotated[
        Format | None,
        typer.Option(help="The input's format: conllu for a file and text for --text, if not given."),
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add the probability of each head, label and tree.")
    ] = False,
    keep_heads: Annotated[
        bool, typer.Option("--keep-heads", help="Keep the heads and labels that are filled in.")
    ] = False,
    kbest: Annotated[int | None, typer.Option(metavar="K", min=1, help="Write the K best trees.")] = None,
    mbr: Annotated[
        bool, typer.Option("--mbr", help="Choose the tree with most expected correct heads.")
    ] = False,
    max_words: Annotated[
        int, typer.Option(metavar="N", min=1, help="Leave longer sentences unparsed, and exit with status 3.")
    ] = limits.PARSED_WORDS,
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Parse sentences and write CoNLL-U. Only HEAD and DEPREL change, and MISC with --confidence."""
    # oneDNN keeps an LSTM kernel for each shape of batch. Its usual 1,024 would creep up to 200 MB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    options = Options(confidence=confidence, keep_heads=keep_heads, kbest=kbest, mbr=mbr)
    sentences = _read(file, text, format, encoding)

    # These load PyTorch, which the other commands must not wait for.
    from semiparse_models.network.devices import usable_device
    from semiparse_models.parsing.streaming import parse_stream
    from semiparse_models.storage.folder import DEFAULT_MODEL, load_model

    chosen = usable_device(device)
    loaded = load_model(model or DEFAULT_MODEL).to(chosen)
    if (confidence or mbr) and loaded.recipe.loss == "margin":
        logger.warning("this model was trained with the margin loss, so its probabilities are not calibrated")
    skipped = 0
    with open_output(output) as stream, progress_bar("sentences", show=not stream.isatty()) as bar:
        task = bar.add_task("parsing", total=None)
        for results in parse_stream(loaded, sentences, options, max_words):
            stream.writelines(str(parse) for result in results for parse in result.parses)
            stream.flush()
            skipped += sum(result.skipped for result in results)
            bar.advance(task, len(results))
    if skipped:
        raise typer.Exit(SOME_SENTENCES_SKIPPED)


def _read(
    file: Path | None, text: list[str] | None, format: Format | None, encoding: str | None
) -> Iterable[Sentence | None]:
    if text:
        if file is not None:
            raise InputError("give a file or --text, not both")
        lines = decode_lines(io.BytesIO(os.fsencode("\n\n".join(text))), "--text", encoding or "UTF-8")
        return _READERS[format or Format.text](lines, "--text")
    file = file or STANDARD_STREAM
    sentences = _READERS[format or Format.conllu](read_lines(file, encoding), display_name(file))
    return sentences if file != STANDARD_STREAM and file.is_file() else with_pauses(sentences)
