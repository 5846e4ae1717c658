"""The PyTorch backend: any rules in any semiring, on any device, differentiable to any order."""
