"""Two ways to run a program. Neither names a structure."""
