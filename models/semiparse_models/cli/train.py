"""`semiparse train`."""

from pathlib import Path
from typing import Annotated

import typer

from semiparse_models.cli.options import Device, Encoding
from semiparse_models.errors import InputError
from semiparse_models.recipes import BUILT_IN
from semiparse_models.systems import SYSTEMS


def train(
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE.toml", help=f"{', '.join(BUILT_IN)}, or a file.")],
    train: Annotated[
        list[Path], typer.Option(metavar="FILE", help="The treebank to learn from. May be repeated.")
    ],
    dev: Annotated[
        list[Path],
        typer.Option(metavar="FILE", help="The treebank that picks the best epoch. May be repeated."),
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    system: Annotated[str | None, typer.Option(metavar="NAME", help=f"{', '.join(SYSTEMS)}.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the treebank.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of all random choices.")] = None,
    loss: Annotated[str | None, typer.Option(metavar="margin|crf", help="The loss on trees.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model in the folder.")] = False,
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Train a parser on a CoNLL-U or CoNLL-X treebank."""
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    shortcuts = {"system": system, "epochs": epochs, "seed": seed, "loss": loss}
    changes = [
        *(settings or []),
        *(f"{key}={value}" for key, value in shortcuts.items() if value is not None),
    ]
    # Imported late, so that neither the other commands nor the refusal of a recipe wait for PyTorch.
    from semiparse_models.recipes.loading import load_recipe

    chosen = load_recipe(recipe, changes)

    from semiparse_models.training import run

    run.train(
        chosen, train, dev, output, resume=resume, overwrite=overwrite, encoding=encoding, device=device
    )
