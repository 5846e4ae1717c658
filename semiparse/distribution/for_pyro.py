"""Imported only by a program that has imported Pyro, which is no dependency."""

from pyro.distributions.torch_distribution import TorchDistributionMixin

from semiparse.distribution.torch_distribution import TreeDistribution


class PyroTreeDistribution(TreeDistribution, TorchDistributionMixin):
    """What `pyro.sample` takes."""
