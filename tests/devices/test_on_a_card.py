"""`make test-gpu`: the whole inherited suite on a card."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from tests.devices.inherited import SUITES, WITH_RULES, Elsewhere, again

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]

COPIES = 256


class WithoutTriton(Elsewhere):
    device, backends = "cuda", ("auto", "torch")


class WithTriton(Elsewhere):
    device, backends = "cuda", ("triton", "auto", "torch")


globals().update(again(WithoutTriton, SUITES) | again(WithTriton, WITH_RULES))


@pytest.mark.parametrize("name", WITH_RULES)
def test_a_full_card_gives_the_same_bits_every_time(name):
    """A race shows only when warps drift apart, so these sentences are long and many."""
    family = SUITES[name].family
    words = max(family.long_lengths)
    scores = {part: x.float().cuda() for part, x in family.random_scores(1, words + 1).items()}
    expected = answers(family, {part: x.cpu() for part, x in scores.items()}, [words], "compiled")
    many = {part: x.expand(COPIES, *x.shape[1:]) for part, x in scores.items()}
    first, *others = (answers(family, many, [words] * COPIES, "triton") for _ in range(5))
    assert_close(tree_map(lambda x: x[:1].cpu(), first), expected, rtol=1e-4, atol=1e-4)
    assert_close(first, tree_map(lambda x: x[:1].expand_as(x), first), rtol=0, atol=0)
    assert_close(others, [first] * 4, rtol=0, atol=0)


def answers(family, scores, lengths, backend):
    dist = family.structure(scores, lengths, backend=backend)
    return dist.max, dist.log_partition, dist.marginals, dist.entropy
