"""Pictures of rules, trees, marginals, charts and derivations, for notebooks, files and terminals."""

from semiparse.drawing.derivation import draw_derivation
from semiparse.drawing.heat_map import draw_chart, draw_marginals
from semiparse.drawing.picture import Picture
from semiparse.drawing.rules import draw_rules
from semiparse.drawing.tree import draw_tree

__all__ = ["Picture", "draw_chart", "draw_derivation", "draw_marginals", "draw_rules", "draw_tree"]
