"""Two ways to solve a program's problems, and `spanning` for trees without rules. None names a structure."""
