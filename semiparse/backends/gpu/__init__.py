"""The compiled backend on an NVIDIA GPU."""
