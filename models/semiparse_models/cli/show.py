"""`semiparse show`: draws trees in the terminal, or as SVG or HTML."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from semiparse import UNKNOWN, drawing
from semiparse_models import limits
from semiparse_models.cli.options import Encoding
from semiparse_models.errors import InputError
from semiparse_models.evaluation.attachment import pair_sentences
from semiparse_models.files.reading import STANDARD_STREAM
from semiparse_models.files.writing import is_stream, open_output
from semiparse_models.treebank.confidence import word_probabilities
from semiparse_models.treebank.conll import read_conll_file
from semiparse_models.treebank.sentence import BLANK, Sentence
from semiparse_models.treebank.trees import read_tree


def show(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Parsed sentences, or - for standard input.")
    ] = STANDARD_STREAM,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.svg|FILE.html", help="Write a picture in place of text.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="GOLD", help="Mark the arcs that differ from these. --encoding is then GOLD's."),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Draw the tree of each sentence, with any confidences."""
    if output and output.suffix.lower() not in (".svg", ".html") and not is_stream(output):
        raise InputError(f"cannot write {output}: a picture's name ends in .svg or .html")
    if against is None:
        pictures = (_draw(sentence) for sentence in _read(file, encoding))
    elif against == file == STANDARD_STREAM:
        raise InputError("only one of FILE and GOLD can be standard input")
    else:
        pictures = (
            _draw(predicted, gold)
            for gold, predicted in pair_sentences(_read(against, encoding), _read(file, None))
        )
    if output:
        with open_output(output) as stream:
            picture = drawing.Picture.stack(pictures)
            stream.write(picture.html if output.suffix.lower() == ".html" else picture.svg)
        return
    with open_output(STANDARD_STREAM) as stream:
        for picture in pictures:
            print(picture, end="\n\n", file=stream, flush=True)


def _read(file: Path, encoding: str | None) -> Iterator[Sentence]:
    return filter(None, read_conll_file(file, encoding))


def _draw(sentence: Sentence, gold: Sentence | None = None) -> "drawing.Picture":
    if len(sentence) > limits.DRAWN_WORDS:
        raise sentence.error(
            f"{len(sentence):,} words, over the limit of {limits.DRAWN_WORDS:,} for a picture"
        )
    heads = read_tree(sentence, partial=True, multiroot=True)
    labels = ["" if label == BLANK else label for label in sentence.labels]
    notes = ["/".join(f"{value:.2f}" for value in word.values()) for word in word_probabilities(sentence)]
    corrections = list(_corrections(heads, sentence.labels, gold)) if gold else None
    return drawing.draw_tree(heads, sentence.words, labels, notes=notes, corrections=corrections)


def _corrections(heads: Sequence[int], labels: Sequence[str], gold: Sentence) -> Iterator[str]:
    """For each word, the gold head and label if either differs, or else "". A gold `_` matches anything."""
    gold_heads = read_tree(gold, partial=True, multiroot=True)
    for word, (label, gold_label) in enumerate(zip(labels, gold.labels, strict=True), 1):
        head = gold_heads[word]
        if head in (heads[word], UNKNOWN) and gold_label in (label, BLANK):
            yield ""
        else:
            yield f"{BLANK if head == UNKNOWN else head} {gold_label}"
