"""Scores a parsed file against a gold one. Nothing here imports PyTorch."""
