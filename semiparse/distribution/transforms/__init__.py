"""Queries under `torch.compile` and `torch.func`, where tensors cannot be read."""
