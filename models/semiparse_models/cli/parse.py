"""`semiparse parse`: parses text, files or folders."""

import io
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from semiparse_models import limits
from semiparse_models.cli.options import Device, Encoding
from semiparse_models.console import progress_bar
from semiparse_models.corpus.job import Format, Job, Shard
from semiparse_models.corpus.launcher import Launcher
from semiparse_models.corpus.shards import ShardWriter, read_shards, relative_names, split_shards
from semiparse_models.errors import InputError
from semiparse_models.files.reading import STANDARD_STREAM, decode_lines
from semiparse_models.files.writing import is_stream, open_output
from semiparse_models.parsing.options import Options

SOME_FILES_FAILED, SOME_SENTENCES_SKIPPED = 1, 3


def parse(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE|DIR...", help="Files, compressed or not; folders of them; or - for standard input."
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
    segmenter: Annotated[
        str | None, typer.Option(metavar="DIR|NAME", help="Split raw text with this model's segmenter.")
    ] = None,
    output: Annotated[
        Path,
        typer.Option(
            metavar="FILE|DIR", help="Where to write: one file, which may be the input, or a folder."
        ),
    ] = STANDARD_STREAM,
    format: Annotated[
        Format | None,
        typer.Option(help="The input's format: conllu for a file and text for --text, if not given."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="In a folder, parse only names such as '*.txt'. May be repeated."
        ),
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
        bool, typer.Option("--overwrite", help="Parse every file of a folder again, and replace its output.")
    ] = False,
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Parse text, sentences or records. In a treebank, only the tree changes by default."""
    format = format or (Format.text if text else Format.conllu)
    inputs = files or [STANDARD_STREAM]
    folders = [path for path in inputs if path != STANDARD_STREAM and path.is_dir()]
    if text and files:
        raise InputError("give a file or --text, not both")
    if STANDARD_STREAM in inputs and len(inputs) > 1:
        raise InputError("standard input cannot be one of several inputs")
    if (field or into) and format != Format.jsonl:
        raise InputError("--field and --into are for --format jsonl")
    if segmenter is not None and not format.is_raw:
        raise InputError("--segmenter is for --format text, lines or jsonl")
    if include and not (folders and all(Path(pattern).parts for pattern in include)):
        raise InputError("--include takes a pattern, such as '*.txt', for the files of a folder")
    options = Options(confidence, keep_heads, kbest, mbr, tag)
    job = Job(format, options, max_words, encoding, field or Job.field, into or Job.into)
    launcher = Launcher(job, model, segmenter, device, workers, host, scheduler)
    if folders or (len(inputs) > 1 and output != STANDARD_STREAM and output.is_dir()):
        if is_stream(output):
            raise InputError(f"{folders[0]} is a folder: give --output a folder to write its files to")
        from semiparse_models.corpus.folders import FolderRun  # `filelock` is slow to import.

        run = FolderRun(inputs, include or [], output, job, overwrite)
        run.run(launcher)
        if run.failed:
            raise typer.Exit(SOME_FILES_FAILED)
        skipped = run.skipped_sentences
    elif text:
        skipped = _write({None: _shards_of_text(text, job)}, output, launcher)
    else:
        skipped = _write(_shards_by_name(inputs, output, job), output, launcher)
    if skipped:
        raise typer.Exit(SOME_SENTENCES_SKIPPED)


def _write(files: dict[str | None, Iterator[Shard]], output: Path, launcher: Launcher) -> int:
    """Parse all the files into one output, and return the number of sentences that were skipped."""
    with (
        launcher.start() as executor,
        open_output(output) as stream,
        progress_bar("sentences", show=not stream.isatty()) as bar,
    ):
        writer = ShardWriter(
            stream, launcher.job.format, partial(bar.advance, bar.add_task("parsing", total=None))
        )
        for name, shards in zip(files, executor.run(files.values()), strict=True):
            writer.write(shards, name)
    return writer.skipped


def _shards_of_text(texts: list[str], job: Job) -> Iterator[Shard]:
    joined = ("\n" if job.format == Format.lines else "\n\n").join(texts)
    lines = decode_lines(
        io.BytesIO(os.fsencode(joined)), "--text", job.encoding or "UTF-8", job.format.has_offsets
    )
    return split_shards(Shard(lines, "--text"), job.format)


def _shards_by_name(inputs: Sequence[Path], output: Path, job: Job) -> dict[str | None, Iterator[Shard]]:
    if len(inputs) == 1:
        return {None: read_shards(inputs[0], job)}
    stats = [path.stat() for path in inputs]  # A missing file is named before any is parsed.
    if output.is_file() and any(os.path.samestat(output.stat(), stat) for stat in stats):
        raise InputError(f"{output} is one of the inputs, and would be overwritten: choose another --output")
    return {
        name: read_shards(path, job, name)
        for name, path in zip(relative_names(inputs)[1], inputs, strict=True)
    }
