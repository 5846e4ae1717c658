"""The `semiparse` command."""

import sys


def main() -> None:
    try:
        # Imported here, so that Ctrl-C during the seconds that PyTorch takes to load is quiet too.
        from semiparse_models.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(130)
