"""Small helpers for NumPy arrays and PyTorch tensors, which every layer may use."""
