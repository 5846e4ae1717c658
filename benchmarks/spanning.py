"""`NonProjective` and its peers, on the same random scores."""

from __future__ import annotations

import torch
from contenders import Batch, Call
from torch_struct import NonProjectiveDependencyCRF
from ufal.chu_liu_edmonds import chu_liu_edmonds
from with_labels import OURS, assert_same

from semiparse import NonProjective, interop

PEER = "peer"


def spanning_calls(batch: Batch, multiroot: bool) -> tuple[dict[str, Call], dict[str, Call]]:
    """Those for `argmax` and for `marginals`, checked to agree. The sentences must have one length.

    ufal takes one float64 matrix [d, h] at a time, and always allows several roots.
    """
    arc, lengths = batch.scores["arc"], torch.tensor(batch.lengths)
    matrices, potentials = arc.mT.double().contiguous().numpy(), interop.arcs_to_torch_struct(arc)
    best = {
        OURS: lambda: NonProjective(arc, lengths, multiroot).argmax,
        PEER: lambda: [chu_liu_edmonds(matrix)[0] for matrix in matrices],
    }
    marginals = {
        OURS: lambda: NonProjective(arc, lengths, multiroot).marginals.arc,
        PEER: lambda: NonProjectiveDependencyCRF(potentials, multiroot=multiroot).marginals,
    }
    for ours, theirs in zip(best[OURS]().tolist(), best[PEER](), strict=True):
        assert ours == theirs or (theirs.count(0) > 1 and not multiroot)
    assert_same(marginals[OURS](), interop.arcs_from_torch_struct(marginals[PEER]()))
    return best, marginals
