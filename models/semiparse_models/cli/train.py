"""`semiparse train`: trains, fine-tunes or distils a model."""

from pathlib import Path
from typing import Annotated

import typer

from semiparse_models.cli.options import Device, Encoding
from semiparse_models.corpus.job import Format
from semiparse_models.errors import InputError
from semiparse_models.recipes import BUILT_IN, SYSTEMS
from semiparse_models.storage.folder import (
    BUILT_IN_MODEL,
    CONFIG,
    WEIGHTS,
    find_model,
    find_segmenter,
    read_config,
    require_files,
)


def train(
    train: Annotated[
        list[Path], typer.Option(metavar="FILE", help="The treebank to learn from. May be repeated.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE.toml", help=f"{', '.join(BUILT_IN)}, or a file.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="DIR|NAME",
            help=f"Fine-tune this model: a folder, a Hub name, or {BUILT_IN_MODEL}.",
        ),
    ] = None,
    dev: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The treebank that picks the best epoch. May be repeated."),
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(metavar="DIR|NAME", help="Learn from this model's parses of --unlabelled too."),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The text for --teacher to parse. May be repeated."),
    ] = None,
    unlabelled_format: Annotated[
        Format | None,
        typer.Option(metavar="NAME", help="That text's format, if not text: lines, tokens or conllu."),
    ] = None,
    segmenter: Annotated[
        str | None, typer.Option(metavar="DIR|NAME", help="Split that text with this model's segmenter.")
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="NAME", help=f"{', '.join(SYSTEMS)}.")] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the treebank.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of all random choices.")] = None,
    loss: Annotated[str | None, typer.Option(metavar="margin|crf", help="The loss on trees.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume from the folder's checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model in the folder.")] = False,
    encoding: Encoding = None,
    device: Device = None,
) -> None:
    """Train a parser on a CoNLL-U or CoNLL-X treebank. It needs --recipe and --dev, or else --from."""
    if source is None and not (recipe and dev):
        raise typer.BadParameter(
            "it is needed, unless --from names a model", param_hint="--dev" if recipe else "--recipe"
        )
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    format = unlabelled_format or Format.text
    if (teacher is None) != (not unlabelled):
        raise InputError("--teacher and --unlabelled need each other")
    if teacher is None and (unlabelled_format or segmenter is not None):
        raise InputError("--unlabelled-format and --segmenter are for --teacher")
    if format == Format.jsonl:
        raise InputError("--unlabelled-format must be text, lines, tokens or conllu")
    if segmenter is not None and not format.is_raw:
        raise InputError("--segmenter is for --unlabelled-format text or lines")
    shortcuts = {"system": system, "epochs": epochs, "seed": seed, "loss": loss}
    overrides = [
        *(settings or []),
        *(f"{key}={value}" for key, value in shortcuts.items() if value is not None),
    ]
    # Imported late, so that other commands, and errors in a recipe, do not wait for pydantic or PyTorch.
    from semiparse_models.recipes.loading import fine_tuning_recipe, load_recipe

    folder = None if source is None else find_model(source)
    if folder:
        require_files(folder, CONFIG, WEIGHTS)
        is_resumed = resume and (output / CONFIG).is_file()
        resumed = read_config(output / CONFIG).get("recipe") if is_resumed else None
        stored = read_config(folder / CONFIG).get("recipe", {})
        chosen = fine_tuning_recipe(stored, recipe, overrides, resumed)
    else:
        chosen = load_recipe(str(recipe), overrides)

    from semiparse_models.training import run
    from semiparse_models.training.distillation import Teacher
    from semiparse_models.training.fine_tuning import SourceModel

    run.train(
        chosen,
        train,
        dev or [],
        output,
        source=SourceModel(str(source), folder) if folder else None,
        teacher=Teacher(teacher, find_model(teacher), find_segmenter(segmenter), unlabelled, format, encoding)
        if teacher is not None and unlabelled
        else None,
        resume=resume,
        overwrite=overwrite,
        encoding=encoding,
        device=device,
    )
