"""Solvers for spanning trees, in which arcs may cross. No rules derive those, so they are written out."""
