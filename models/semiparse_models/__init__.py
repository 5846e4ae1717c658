"""The neural dependency parser built on `semiparse`."""

import lazy_loader

# On first use, as most of the command line does without PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
