"""`Structure` and its queries: input checks, state, tree formats and losses."""
