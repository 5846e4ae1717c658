"""Options that several commands share."""

from typing import Annotated

import typer

Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The input's encoding, if not UTF-8 or UTF-16 with a byte-order mark."),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cpu, cuda, cuda:1 and so on. By default cuda, if there is a GPU."),
]
