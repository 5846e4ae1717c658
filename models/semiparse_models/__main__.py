"""Runs the command as `python -m semiparse_models`, which `torchrun` and `accelerate launch` need."""

from semiparse_models.cli import main

main()
