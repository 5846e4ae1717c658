"""The neural dependency parser built on `semiparse`."""

from typing import TYPE_CHECKING

from semiparse_models.errors import InputError

if TYPE_CHECKING:
    from semiparse_models.parsing.parser import Parser

__all__ = ["InputError", "Parser"]


def __getattr__(name: str) -> type:
    # Most of the command line does without PyTorch.
    if name == "Parser":
        from semiparse_models.parsing.parser import Parser

        return Parser
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
