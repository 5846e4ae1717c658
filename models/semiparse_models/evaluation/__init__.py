"""Scores of a parsed file against a gold one. Nothing here needs PyTorch."""
