"""The exception for bad user input, and helpers that report errors and warnings."""

import logging
from collections.abc import Iterable


class InputError(ValueError):
    """A file, recipe, model folder or setting cannot be used. The message says where and why."""


def is_out_of_memory(error: Exception) -> bool:
    # PyTorch reports a failed allocation as a RuntimeError.
    return isinstance(error, MemoryError) or "tried to allocate" in str(error).lower()


def one_line(error: BaseException) -> str:
    """The whole message on one line. Libraries often give the cause after the first line."""
    return " ".join(str(error).split())


def describe_error(error: InputError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def log_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        logging.getLogger("semiparse_models").warning("%s", message)
