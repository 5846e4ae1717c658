"""The commands put together, and how their failures are shown."""

import logging
import sys

import typer

from semiparse_models.cli.evaluate import evaluate
from semiparse_models.cli.parse import parse
from semiparse_models.cli.show import show
from semiparse_models.cli.train import train
from semiparse_models.console import console
from semiparse_models.errors import InputError

app = typer.Typer(
    help="Train, run and score projective dependency parsers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, parse, evaluate, show):
    app.command()(command)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage())


def run() -> None:
    logger = logging.getLogger("semiparse_models")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="semiparse")
    except (InputError, MemoryError) as error:
        logger.error("%s", str(error) or "out of memory")
        sys.exit(1)
    except OSError as error:
        logger.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
