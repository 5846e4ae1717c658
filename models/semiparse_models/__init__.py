"""The neural dependency parser built on `semiparse`."""

import lazy_loader

# Imported on first use, because most commands do not need PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
