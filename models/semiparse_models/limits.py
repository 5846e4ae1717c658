"""Sizes past which input is refused. `docs/command-line.md` lists them."""

CHARACTERS = 30_000_000
"""In a line, or in a sentence."""
LINES = 1_000_000
"""In a sentence. For text that is not in columns, its words."""
KBEST = 100_000
DRAWN_WORDS = 5_000
WEIGHTS = 1_000_000_000
"""In a network that is to be trained, apart from a transformer's."""

PARSED_WORDS = 500
"""The default of `--max-words`. A longer sentence is passed through, not refused."""
