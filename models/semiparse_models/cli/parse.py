"""`semiparse parse`."""

import io
import logging
import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from semiparse_models import limits
from semiparse_models.cli.options import Device, Encoding
from semiparse_models.console import progress_bar
from semiparse_models.errors import InputError
from semiparse_models.parsing.options import Options
from semiparse_models.storage.lines import STANDARD_STREAM, decode_lines, display_name, read_lines
from semiparse_models.storage.output import open_output
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.pauses import Item, with_pauses
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.split_lines import read_tokens

logger = logging.getLogger(__name__)

SOME_SENTENCES_SKIPPED = 3


class Format(StrEnum):
    conllu = "conllu"
    tokens = "tokens"
    text = "text"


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
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Parse text or sentences, and write CoNLL-U. In a treebank, only HEAD and DEPREL change by default."""
    # oneDNN keeps an LSTM kernel for each shape of batch. Its usual 1,024 would creep up to 200 MB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    format = format or (Format.text if text else Format.conllu)
    options = Options(confidence, keep_heads, kbest, mbr, tag=tag or format == Format.text)
    source = _source(file, text, encoding)

    # These load PyTorch, which the other commands must not wait for.
    from semiparse_models.network.devices import usable_device
    from semiparse_models.parsing.streaming import parse_stream
    from semiparse_models.parsing.tags import require_tagger
    from semiparse_models.segmenting.streaming import read_text
    from semiparse_models.segmenting.windows import read_windows
    from semiparse_models.storage.folder import DEFAULT_MODEL, load_model, load_segmenter

    chosen, folder = usable_device(device), model or DEFAULT_MODEL
    loaded = load_model(folder).to(chosen)
    if tag:
        require_tagger(loaded.vocabulary)
    sentences: Iterable[Sentence | None]
    if format == Format.text:
        windows = source.paced(read_windows(source.lines))
        sentences = read_text(load_segmenter(folder).to(chosen), windows, source.name)
    else:
        reader = read_conll if format == Format.conllu else read_tokens
        sentences = source.paced(reader(source.lines, source.name))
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


class _Source(NamedTuple):
    lines: Iterable[str]
    name: str
    may_pause: bool

    def paced(self, items: Iterable[Item]) -> Iterable[Item | None]:
        return with_pauses(items) if self.may_pause else items


def _source(file: Path | None, text: list[str] | None, encoding: str | None) -> _Source:
    if text:
        if file is not None:
            raise InputError("give a file or --text, not both")
        lines = decode_lines(io.BytesIO(os.fsencode("\n\n".join(text))), "--text", encoding or "UTF-8")
        return _Source(lines, "--text", may_pause=False)
    file = file or STANDARD_STREAM
    may_pause = file == STANDARD_STREAM or not file.is_file()
    return _Source(read_lines(file, encoding), display_name(file), may_pause)
