"""`make test-gpu`: every backend on CUDA tensors. `test_devices.py` and `gpu/` need no GPU."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from tests.structures.test_structures import SUITES
from tests.support.device_suite import OnDevice, suites_on
from tests.support.parameters import ON_A_GPU
from tests.support.tensors import seeded, to_scalar

pytestmark = ON_A_GPU

DEVICE, COPIES = "cuda", 32


class OnCuda(OnDevice):
    device, backends = DEVICE, ("compiled", "torch", "auto")


if torch.cuda.is_available():  # Hundreds of cases, which would slow the collection of every other run.
    globals().update(suites_on(OnCuda, SUITES))


@pytest.fixture(params=["auto", "compiled", "torch"])
def backend(request):
    """PyTorch's sums on CUDA have a fixed order only if that is asked for. The kernels' always do."""
    torch.use_deterministic_algorithms(request.param == "torch")
    yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", SUITES)
def test_results_equal_the_cpus_and_repeat_bit_for_bit(name, backend):
    """A varying order of additions shows only in a large batch of long sentences."""
    family = SUITES[name].family
    scores = tree_map(torch.Tensor.float, family.random_scores(1, max(family.long_lengths) + 1))
    batch = tree_map(lambda x: x.to(DEVICE).repeat_interleave(COPIES, dim=0), scores)
    first, *others = (answers(family, batch, backend) for _ in range(3))
    assert {each.device.type for each in tree_leaves(first)} == {DEVICE}
    assert_close(others, [first] * 2, rtol=0, atol=0)
    on_cpu = tree_map(lambda x: x.repeat_interleave(COPIES, dim=0), answers(family, scores, "compiled"))
    assert_close(first, on_cpu, rtol=1e-3, atol=1e-3, check_device=False)
    samples = (family.dist(batch, backend=backend).sample(2, seeded()) for _ in "ab")
    assert_close(*samples, rtol=0, atol=0)


def answers(family, scores, backend):
    scores = tree_map(lambda x: x.detach().requires_grad_(), scores)
    dist = family.dist(scores, backend=backend)
    hessian_vector_product = torch.autograd.grad(to_scalar(dist.marginals), list(scores.values()))
    return dist.max, dist.log_partition, dist.marginals, dist.entropy, hessian_vector_product
