"""`python -m semiparse_models`, the form that `torchrun` and `accelerate launch` take."""

from semiparse_models.cli import main

main()
