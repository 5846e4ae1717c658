"""A tree as a latent variable in Pyro."""

import pyro
import pyro.distributions
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from torch.testing import assert_close

from semiparse import Eisner, SemiMarkov, labelled


def test_variational_inference_finds_the_posterior():
    """Each word is observed to have some head, with noise. So the posterior is `Eisner`'s too."""
    prior, observed = torch.randn(2, 4, 4), torch.tensor([[2.0, 0.0, 1.5], [0.0, 1.0, 2.5]])
    likelihood = torch.distributions.Normal(torch.arange(4.0)[:, None], 1).log_prob(observed[:, None])
    posterior = Eisner(prior + torch.nn.functional.pad(likelihood, (1, 0)))

    def model():
        with pyro.plate("sentences", 2):
            heads = pyro.sample("heads", Eisner(prior).as_distribution())
            pyro.sample(
                "seen", pyro.distributions.Normal(heads[..., 1:].float(), 1).to_event(1), obs=observed
            )

    def guide():
        with pyro.plate("sentences", 2):
            pyro.sample("heads", Eisner(pyro.param("arc", prior.clone())).as_distribution())

    pyro.clear_param_store()
    loss = Trace_ELBO(num_particles=200, vectorize_particles=True, max_plate_nesting=1)
    inference = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99}), loss)
    for _ in range(300):
        inference.step()
    assert Eisner(prior).kl(posterior).min() > 0.5
    assert Eisner(pyro.param("arc")).kl(posterior).max() < 0.02


@pytest.mark.parametrize(
    "dist",
    [
        labelled(Eisner)(torch.rand(1, 4, 4, 2, generator=torch.Generator())),
        SemiMarkov({"segment": torch.zeros(1, 4, 2, 3), "transition": torch.eye(3)}),
    ],
    ids=["pairs", "indicators"],
)
def test_a_tree_of_several_tensors_can_be_sampled_in_a_plate(dist):
    def model():
        with pyro.plate("copies", 5), pyro.plate("sentences", 1):
            pyro.sample("tree", dist.as_distribution())

    trace = pyro.poutine.trace(model).get_trace()
    trace.compute_log_prob()
    site = trace.nodes["tree"]
    assert site["log_prob"].shape == (1, 5)
    trees = torch.utils._pytree.tree_map(lambda x: x.transpose(0, 1), site["value"])
    assert_close(site["log_prob"], dist.log_prob(trees).T)
