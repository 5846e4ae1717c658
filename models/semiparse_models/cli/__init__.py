"""The entry point of the `semiparse` command."""

import signal
import sys


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        # Exit by an exception, so that unfinished files are removed.
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        # Imported here, so that Ctrl-C while modules load is quiet too.
        from semiparse_models.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(130)
