"""`semiparse show`."""

from pathlib import Path
from typing import Annotated

import typer

from semiparse.drawing import Picture, draw_tree
from semiparse_models.cli.options import Encoding
from semiparse_models.errors import InputError
from semiparse_models.storage.files import STANDARD_STREAM, display_name, open_output, read_lines, replacing
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.sentence import BLANK, Sentence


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
    if output and output.suffix.lower() not in (".svg", ".html"):
        raise InputError(f"cannot write {output}: a picture's name ends in .svg or .html")
    sentences = read_conll(read_lines(file, encoding), display_name(file))
    pictures = (_draw(sentence) for sentence in sentences if sentence)
    if output:
        with replacing(output) as partial:
            Picture.stack(pictures).save(partial)
        return
    with open_output(STANDARD_STREAM) as stream:
        for picture in pictures:
            print(picture, end="\n\n", file=stream, flush=True)


def _draw(sentence: Sentence) -> Picture:
    heads = read_tree(sentence, partial=True, multiroot=True)
    return draw_tree(heads, sentence.words, ["" if label == BLANK else label for label in sentence.labels])
