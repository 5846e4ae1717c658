"""The `semiparse` command."""

import sys


def main() -> None:
    try:
        # Imported here, so that Ctrl-C while modules load is quiet too.
        from semiparse_models.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(130)
