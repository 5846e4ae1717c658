"""The decoding options. This module does not import PyTorch, so a Dask client can use it."""

from dataclasses import dataclass

from semiparse_models import limits
from semiparse_models.errors import InputError


@dataclass(frozen=True)
class Options:
    """What to predict for each sentence. The field names are part of the digests in stored ledgers."""

    confidence: bool = False
    keep_heads: bool = False
    kbest: int | None = None
    mbr: bool = False
    tag: bool = False

    def __post_init__(self) -> None:
        if self.kbest is not None and self.kbest < 1:
            raise InputError("kbest must be at least 1")
        if self.kbest and self.kbest > limits.KBEST:
            raise InputError(f"kbest is over the limit of {limits.KBEST:,} trees")
        if self.kbest and self.mbr:
            raise InputError("kbest and mbr cannot be combined: MBR decoding gives one tree")
