"""Size limits on input. `docs/parser/command-line.md` lists them."""

CHARACTERS = 30_000_000
"""The most characters in a line or a sentence."""
LINES = 1_000_000
"""The most lines in a sentence, or words in the `tokens` format."""
ALIGNED_PAIRS = 10_000_000
"""The most gold words times predicted words in one span of overlapping multiword tokens."""
SHARD_CHARACTERS = 40_000_000
"""The most characters in a shard that is sent to a Dask worker."""
KBEST = 100_000
WORKERS = 1_024
DRAWN_WORDS = 5_000
UNLABELLED_CHARACTERS = 100_000_000
"""The most characters that a teacher parses. Training holds all its trees in memory."""
WEIGHTS = 1_000_000_000
"""The most parameters in a network to be trained, not counting a pretrained transformer."""

PARSED_WORDS = 500
"""The default of `--max-words`. A longer sentence is passed through, not refused."""
SENTENCE_TOKENS = 10_000
TOKEN_CHARACTERS = 3_000
"""In raw text, a longer sentence or token is split at the limit, not refused."""
