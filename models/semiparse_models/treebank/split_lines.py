"""The `tokens` format: a sentence a line, with white space between its words."""

from collections.abc import Iterable, Iterator

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, from_tokens


def read_tokens(
    lines: Iterable[str], source: str, first_line: int = 1, first_sentence: int = 1, prefix: str = ""
) -> Iterator[Sentence]:
    """A sentence for each line that is not blank."""
    filled = ((line, text) for line, text in enumerate(lines, first_line) if text.strip())
    for number, (line, text) in enumerate(filled, first_sentence):
        words = text.split(maxsplit=limits.LINES)
        if len(words) > limits.LINES:
            raise InputError(
                f"{source}, line {line}: the sentence is over the limit of {limits.LINES:,} words"
            )
        yield from_tokens(list(map(Token, words)), {"sent_id": f"{prefix}{number}"}, source, line)
