"""`semiparse parse`."""

import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from semiparse_models import limits
from semiparse_models.cli.options import Device, Encoding
from semiparse_models.console import progress_bar
from semiparse_models.corpus.job import Format, Job, Part
from semiparse_models.corpus.launcher import Launcher
from semiparse_models.corpus.parts import parts_of
from semiparse_models.corpus.writing import write_parts
from semiparse_models.errors import InputError
from semiparse_models.parsing.options import Options
from semiparse_models.storage.lines import STANDARD_STREAM, decode_lines, display_name, read_lines
from semiparse_models.storage.output import is_stream, open_output

SOME_FILES_FAILED, SOME_SENTENCES_SKIPPED = 1, 3


def parse(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE|DIR", help="A file, compressed or not; a folder of them; or - for standard input."
        ),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="Parse this text in place of a file. May be repeated.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|NAME",
            help="A model folder or a Hugging Face Hub name, in place of the built-in English model.",
        ),
    ] = None,
    output: Annotated[
        Path,
        typer.Option(
            metavar="FILE|DIR", help="Where to write: a folder for a folder. A file may be the input file."
        ),
    ] = STANDARD_STREAM,
    format: Annotated[
        Format | None,
        typer.Option(help="The input's format: conllu for a file and text for --text, if not given."),
    ] = None,
    tag: Annotated[
        bool, typer.Option("--tag", help="Replace LEMMA, UPOS, XPOS and FEATS too. Text always gets them.")
    ] = False,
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
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="In jsonl, the field to parse, if not text.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="NAME", help="In jsonl, the field to add, if not sentences.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=limits.WORKERS, help="Parse in N processes, on a local Dask cluster."
        ),
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where that cluster listens, if not on 127.0.0.1.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Parse on a running Dask cluster.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Parse every file of a folder anew, whatever is in its place.")
    ] = False,
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Parse text, sentences or records. In a treebank, only HEAD and DEPREL change by default."""
    format = format or (Format.text if text else Format.conllu)
    if text and file is not None:
        raise InputError("give a file or --text, not both")
    if (field or into) and format != Format.jsonl:
        raise InputError("--field and --into are for --format jsonl")
    options = Options(confidence, keep_heads, kbest, mbr, tag)
    job = Job(format, options, max_words, encoding, field or Job.field, into or Job.into)
    launcher = Launcher(job, model, device, workers, host, scheduler)
    if file and file != STANDARD_STREAM and file.is_dir():
        if is_stream(output):
            raise InputError(f"{file} is a folder: give --output a folder to write its files to")
        from semiparse_models.corpus.folders import FolderRun  # Its lock is slow to import.

        run = FolderRun(file, output, job, overwrite)
        run.run(launcher)
        if run.failed:
            raise typer.Exit(SOME_FILES_FAILED)
        skipped = run.skipped_sentences
    else:
        parts = _parts_of_text(text, job) if text else _parts_of_file(file or STANDARD_STREAM, job)
        with (
            launcher.start() as converter,
            open_output(output) as stream,
            progress_bar("sentences", show=not stream.isatty()) as bar,
        ):
            advance = partial(bar.advance, bar.add_task("parsing", total=None))
            skipped = write_parts(next(converter.convert([parts])), stream, format, advance)
    if skipped:
        raise typer.Exit(SOME_SENTENCES_SKIPPED)


def _parts_of_text(texts: list[str], job: Job) -> Iterator[Part]:
    lines = decode_lines(io.BytesIO(os.fsencode("\n\n".join(texts))), "--text", job.encoding or "UTF-8")
    return parts_of(lines, "--text", job.format)


def _parts_of_file(file: Path, job: Job) -> Iterator[Part]:
    may_pause = file == STANDARD_STREAM or not file.is_file()
    return parts_of(read_lines(file, job.encoding), display_name(file), job.format, may_pause)
