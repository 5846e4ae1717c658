"""The inherited suite on Triton's kernels, in Triton's interpreter, which takes some 30 µs an operation."""

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, PrecisionError
from tests.devices.inherited import WITH_RULES, TwoCases, again
from tests.library.conventions import seeded
from tests.library.oracle import random_scores
from tests.library.users_semirings import TRACEABLE

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("interpreting")]


class Thorough(TwoCases):
    device, backends = "cpu", ("triton",)

    # These choose their own back end.
    test_a_compiled_graph_serves_every_length = test_any_semiring_can_be_transformed = None
    test_it_shows_itself = test_a_distribution_broadcasts_one_tree_over_its_batch = None
    test_a_distribution_of_one_sentence_expands_to_many = None
    # These draw thousands of trees. The test below ties the draws to those that they check on the CPU.
    test_samples_fit_the_distribution_and_are_independent = None
    test_samples_have_the_marginals_as_their_mean = None

    def test_samples_are_those_of_the_cpu(self, case, multiroot):
        on_the_cpu = self.structure(case.scores, self.family.lengths, multiroot, "compiled")
        assert_close(case.dist.sample(4, seeded()), on_the_cpu.sample(4, seeded()))


class Quick(Thorough):
    """Each test takes one of the two cases, by turns."""

    def cases(self, test):
        return [super().cases(test)[sorted(dir(self)).index(test) % 2]]

    # These parse hundreds of times, with kernels that the other tests run too.
    test_gradients = test_a_bad_score_spoils_only_its_sentence = None
    test_vmap_of_grad_is_a_loop_of_autograd = test_jvp_is_autograds = None
    test_the_hessian_of_log_z_is_the_covariance_of_the_parts = None
    test_as_a_distribution = test_perturbed_samples_are_those_of_noisy_scores = None


SMALL = {"lengths": (3, 1, 2), "long_lengths": (5, 2)}
globals().update(again(Quick, WITH_RULES, **SMALL) | again(Thorough, ["Eisner", "LinearChain"], **SMALL))


@pytest.mark.parametrize("semiring", TRACEABLE)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_traced_semirings_agree_with_pytorch(semiring, dtype):
    scores = random_scores(Eisner, 2, 5, dtype)
    dists = (Eisner(scores, [4, 2], backend=each) for each in ("triton", "torch"))
    assert_close(*((dist.evaluate(semiring), dist.chart(semiring)) for dist in dists), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scale", [1e4, 1e9, 1e11])
def test_vast_scores_are_parsed_again_in_a_wider_type(scale):
    arc = scale * torch.randn(2, 5, 5)
    found, expected = (Eisner(arc, backend=each) for each in ("triton", "compiled"))
    assert_close(*((dist.argmax, dist.log_partition, dist.marginals) for dist in (found, expected)))


@pytest.mark.parametrize("query", ["argmax", "log_partition", "marginals"])
def test_scores_too_vast_for_float64_are_refused(query):
    arc = torch.randn(1, 5, 5)
    arc[:, 0] = -1e30  # Every tree has a root.
    with pytest.raises(PrecisionError, match="sentence 0"):
        getattr(Eisner(arc, backend="triton"), query)
