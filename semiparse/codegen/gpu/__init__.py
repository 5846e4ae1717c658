"""Kernels for a GPU. A block of threads parses each sentence."""
