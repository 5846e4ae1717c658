import torch
from torch.testing import assert_close
from torch.utils import _pytree as pytree

from semiparse import Scores


def test_scores_move_and_detach_as_their_tensors_do():
    scores = Scores(sib=torch.ones(2, requires_grad=True), arc=torch.zeros(3), start=None)
    moved, detached = scores.to("meta", torch.float64), scores.detach()
    assert (type(moved), list(moved), moved.start) == (Scores, ["sib", "arc", "start"], None)
    assert (moved.sib.is_meta, moved.sib.dtype, moved.sib.requires_grad) == (True, torch.float64, True)
    assert (detached.sib.requires_grad, detached.sib.data_ptr()) == (False, scores.sib.data_ptr())


def test_scores_are_a_pytree_with_keys():
    scores = Scores(sib=torch.ones(2), arc=torch.zeros(3))
    paths, spec = pytree.tree_flatten_with_path(scores)
    assert [pytree.keystr(path) for path, _ in paths] == ["['sib']", "['arc']"]
    again = pytree.tree_unflatten(
        [leaf for _, leaf in paths], pytree.treespec_loads(pytree.treespec_dumps(spec))
    )
    assert type(again) is Scores
    assert_close(again, scores)
