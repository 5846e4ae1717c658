"""`semiparse show`."""

from pathlib import Path
from typing import Annotated

import typer

from semiparse import drawing
from semiparse_models import limits
from semiparse_models.cli.options import Encoding
from semiparse_models.errors import InputError
from semiparse_models.storage.lines import STANDARD_STREAM, display_name, read_lines
from semiparse_models.storage.output import is_stream, open_output
from semiparse_models.treebank.columns import BLANK
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.sentence import Sentence


def show(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Parsed sentences, or - for standard input.")
    ] = STANDARD_STREAM,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.svg|FILE.html", help="Write a picture in place of text.")
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Draw the tree of each sentence."""
    if output and output.suffix.lower() not in (".svg", ".html") and not is_stream(output):
        raise InputError(f"cannot write {output}: a picture's name ends in .svg or .html")
    sentences = read_conll(read_lines(file, encoding), display_name(file))
    pictures = (_draw(sentence) for sentence in sentences if sentence)
    if output:
        with open_output(output) as stream:
            picture = drawing.Picture.stack(pictures)
            stream.write(picture.html if output.suffix.lower() == ".html" else picture.svg)
        return
    with open_output(STANDARD_STREAM) as stream:
        for picture in pictures:
            print(picture, end="\n\n", file=stream, flush=True)


def _draw(sentence: Sentence) -> "drawing.Picture":
    if len(sentence) > limits.DRAWN_WORDS:
        raise sentence.error(
            f"{len(sentence):,} words, over the limit of {limits.DRAWN_WORDS:,} for a picture"
        )
    heads = read_tree(sentence, partial=True, multiroot=True)
    return drawing.draw_tree(
        heads, sentence.words, ["" if label == BLANK else label for label in sentence.labels]
    )
