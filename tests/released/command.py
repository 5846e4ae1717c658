"""The command line, run as `python -m semiparse_models` but without the seconds that a process takes."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from unittest.mock import patch


def semiparse(*arguments, status=0):
    """What the command prints."""
    printed, outcome = io.StringIO(), 0
    with patch.object(sys, "argv", ["semiparse", *map(str, arguments)]), redirect_stdout(printed):
        try:
            runpy.run_module("semiparse_models", run_name="__main__")
        except SystemExit as stop:
            outcome = stop.code or 0
    assert outcome == status
    return printed.getvalue()
