"""Semiring-generic parsing: an algorithm is a few deduction rules, and every query follows from them."""

import lazy_loader

# The names in the stub are imported on first use, so that what needs no tensor does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `import *` brings no modules.
__all__ = [name for name in __all__ if name == "labelled" or not name.islower()]
