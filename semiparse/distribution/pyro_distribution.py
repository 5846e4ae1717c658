"""Imported only if the program has imported Pyro, which is not a dependency."""

from pyro.distributions.torch_distribution import TorchDistributionMixin

from semiparse.distribution.torch_distribution import TreeDistribution


class PyroTreeDistribution(TreeDistribution, TorchDistributionMixin):
    """What `pyro.sample` takes."""
