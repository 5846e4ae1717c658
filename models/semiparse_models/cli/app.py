"""Assembles the subcommands, and turns errors into messages and exit statuses."""

import logging
import sys
from collections import Counter
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from semiparse.drawing.text import visible
from semiparse_models.cli.evaluate import evaluate
from semiparse_models.cli.parse import parse
from semiparse_models.cli.select import select
from semiparse_models.cli.show import show
from semiparse_models.cli.train import train
from semiparse_models.console import console
from semiparse_models.errors import InputError, describe_error, is_out_of_memory

app = typer.Typer(
    help="Train, run and score dependency parsers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _Command(TyperCommand):
    """Rejects a single-valued option that is given twice. Click would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                ctx.fail(f"{option.opts[0]} takes one value, and is given {count} times.")
        return super().parse_args(ctx, args)


for command in (train, parse, evaluate, show, select):
    app.command(cls=_Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"semiparse {metadata.version('semiparse')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + visible(record.getMessage()))  # It may quote a file's name or content.


def run() -> None:
    logger = logging.getLogger("semiparse_models")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="semiparse")
    except (InputError, OSError) as error:
        logger.error("%s", describe_error(error))
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        logger.error("out of memory%s", f": {error}" if str(error) else "")
        sys.exit(1)
