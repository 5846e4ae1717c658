"""To and from torch-struct's layouts. Nothing here needs torch-struct itself.

`TreeCRF` has the layout of `CKY`, so its scores, marginals and trees pass as they are.
"""

from semiparse.interop.chains import (
    EdgeChain,
    EdgeSemiMarkov,
    chain_to_torch_struct,
    segments_from_torch_struct,
    semi_markov_to_torch_struct,
    tags_from_torch_struct,
    tags_to_torch_struct,
)
from semiparse.interop.dependencies import (
    arcs_from_torch_struct,
    arcs_to_torch_struct,
    heads_from_torch_struct,
    heads_to_torch_struct,
)
from semiparse.interop.grammars import grammar_from_torch_struct, grammar_to_torch_struct

__all__ = [
    "EdgeChain",
    "EdgeSemiMarkov",
    "arcs_from_torch_struct",
    "arcs_to_torch_struct",
    "chain_to_torch_struct",
    "grammar_from_torch_struct",
    "grammar_to_torch_struct",
    "heads_from_torch_struct",
    "heads_to_torch_struct",
    "segments_from_torch_struct",
    "semi_markov_to_torch_struct",
    "tags_from_torch_struct",
    "tags_to_torch_struct",
]
