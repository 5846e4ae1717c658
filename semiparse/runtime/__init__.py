"""Runs IR kernels on the CPU: LLVM emission, just-in-time compilation, the disk cache and threads."""
