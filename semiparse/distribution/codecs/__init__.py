"""Codecs convert between the trees that users see and the part entries that solvers use."""
