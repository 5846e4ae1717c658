"""`semiparse select`: picks the least confident parses for manual correction."""

import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from semiparse_models.cli.options import Encoding
from semiparse_models.errors import InputError
from semiparse_models.files.reading import STANDARD_STREAM, display_name
from semiparse_models.files.writing import is_stream, open_output
from semiparse_models.treebank.confidence import blank_uncertain_arcs, least_confident
from semiparse_models.treebank.conll import read_conll_file, write_conll

logger = logging.getLogger(__name__)


def select(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="What parse --confidence wrote, or - for standard input.")
    ] = STANDARD_STREAM,
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many sentences to choose.")] = 50,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write them.")] = STANDARD_STREAM,
    rest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the others. It may be the input file.")
    ] = None,
    blank_below: Annotated[
        float,
        typer.Option(
            metavar="P", min=0, max=1, help="In the chosen ones, write _ for each arc less likely than this."
        ),
    ] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing --output or --rest file.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Choose the sentences that the model is least sure of."""
    if rest and rest.resolve() == output.resolve():
        raise InputError("--output and --rest are the same file")
    sentences = list(read_conll_file(file, encoding))
    for path in filter(None, [output, rest]):
        if not overwrite and _has_content(path) and not (path is rest and _is_input(path, file)):
            raise InputError(f"{path} already exists, and may hold corrections: move it, or give --overwrite")
    chosen = least_confident(sentences, count)
    if not chosen:
        raise InputError(
            f"{display_name(file)} has no sentence with confidences: make it with parse --confidence"
        )
    with ExitStack() as stack:  # `--rest` is renamed last, because it may replace the input.
        if rest:
            taken = set(chosen)
            others = (sentence for index, sentence in enumerate(sentences) if index not in taken)
            write_conll(others, stack.enter_context(open_output(rest)))
        with open_output(output) as stream:
            write_conll((blank_uncertain_arcs(sentences[index], blank_below) for index in chosen), stream)
    logger.info("chose %d of %d sentences", len(chosen), sum(map(bool, sentences)))


def _has_content(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def _is_input(path: Path, file: Path) -> bool:
    return os.path.samestat(path.stat(), os.stat(sys.stdin.fileno() if file == STANDARD_STREAM else file))
