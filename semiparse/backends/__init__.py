"""The solvers that answer queries, and the policies around them. None of them names a structure."""
