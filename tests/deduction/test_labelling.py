"""`labelled`, and classes built on it."""

import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from semiparse import (
    CKY,
    UNKNOWN,
    Eisner,
    Eisner2O,
    HeadedSpan,
    labelled,
    parts,
)
from semiparse.deduction import Part, Rule, rule
from semiparse.deduction.labelling import with_labels
from semiparse.parts import labelled_arc
from semiparse.structures.eisner import done_r, link_l, open_l
from semiparse.testing import check_structure
from tests.manual import documented_class
from tests.support.parameters import on_both_backends
from tests.support.processes import run_in_new_process


@on_both_backends
def test_labelled_arcs_are_plain_ones_with_their_labels_summed(backend):
    arc, sib = torch.randn(2, 8, 8, 2).double(), torch.randn(2, 8, 8, 8).double()
    dist = labelled(Eisner2O)({"arc": arc, "sib": sib}, [7, 5], backend=backend)
    summed, best = (Eisner2O({"arc": each, "sib": sib}, [7, 5]) for each in (arc.logsumexp(3), arc.amax(3)))
    assert_close((dist.log_partition, dist.arc_marginals), (summed.log_partition, summed.arc_marginals))
    heads, labels = dist.argmax
    assert torch.equal(heads, best.argmax)
    assert torch.equal(labels[0, 1:], arc[0, heads[0, 1:], range(1, 8)].argmax(1))
    assert_close(dist.log_prob((heads, torch.full_like(labels, UNKNOWN))), summed.log_prob(heads))


def test_a_users_structure_can_be_labelled():
    check_structure(labelled(documented_class("SiblingSpan")), max_words=3, multiroot=False)


def test_a_subclass_may_score_the_labels_of_arcs():
    rightward = Part(
        "rightward", "l:label", lambda t: [np.where((t.head > 0) & (t.head < t.word), t.label, -1)]
    )

    class Directed(labelled(Eisner)):
        @rule
        def r_link(self, i, k, j, label):
            return super().r_link(i, k, j) * rightward[label]

        @rule
        def l_link(self, i, k, j, y):
            return Rule(link_l[i, j], done_r[i, k] * open_l[k + 1, j] * labelled_arc[j, i, y])

    check_structure(Directed, max_words=3, multiroot=False)
    arc, bonus = torch.randn(1, 6, 6, 2).double(), torch.randn(2).double()
    to_the_right = torch.ones(6, 6).triu()[..., None]
    to_the_right[0] = 0
    dist, same = Directed({"arc": arc, "rightward": bonus}), labelled(Eisner)(arc + to_the_right * bonus)
    assert_close(dist.log_prob(trees := same.sample(9)), same.log_prob(trees))


def test_the_labels_of_arcs_may_be_of_any_kind():
    arc = Part("arc", "h d r:relation", labelled_arc.entries_in)
    related = type("Related", (Eisner,), with_labels(Eisner, parts.arc, arc))
    check_structure(related, max_words=2, multiroot=True, sizes={"relation": 3})


def test_a_labelled_class_is_made_once_and_is_found_by_another_process():
    assert labelled(Eisner) is labelled(Eisner)
    dist = labelled(Eisner)(torch.zeros(1, 3, 3, 2), backend="torch")
    # As text, since importing this module there would make the class.
    program = "import pickle; assert pickle.loads(pickled).count == 8"
    run_in_new_process(exec, program, {"pickled": pickle.dumps(dist)})


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (HeadedSpan, ValueError, "has no arcs: use one that has"),
        (labelled(Eisner), ValueError, "has labels on its arcs already"),
        (CKY, TypeError, "takes a class of dependency structure"),
    ],
)
def test_what_cannot_be_labelled(given, error, message):
    with pytest.raises(error, match=message):
        labelled(given)
