"""The solvers for non-projective trees. No rules derive those, so their algorithms are written out."""
