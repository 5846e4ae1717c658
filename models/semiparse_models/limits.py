"""Sizes past which input is refused. `docs/parser/command-line.md` lists them."""

CHARACTERS = 30_000_000
"""In a line, or in a sentence."""
LINES = 1_000_000
"""In a sentence. In the `tokens` format, its words."""
ALIGNED_PAIRS = 10_000_000
"""Gold words times predicted words, in one stretch of overlapping multiword tokens."""
SENT_CHARACTERS = 40_000_000
"""In a part that is sent to a worker."""
KBEST = 100_000
WORKERS = 1_024
DRAWN_WORDS = 5_000
WEIGHTS = 1_000_000_000
"""In a network that is to be trained, apart from a transformer's."""

PARSED_WORDS = 500
"""The default of `--max-words`. A longer sentence is passed through, not refused."""
RUN_ON_TOKENS = 10_000
TOKEN_CHARACTERS = 3_000
"""In raw text, a sentence or a token that has not ended by then is cut there, not refused."""
