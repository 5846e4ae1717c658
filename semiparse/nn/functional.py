"""Functions that replace those of the same names in `torch.nn.functional` and `torchaudio.functional`."""

from semiparse.nn.ctc import ctc_loss, forced_align
from semiparse.nn.rnnt import rnnt_loss

__all__ = ["ctc_loss", "forced_align", "rnnt_loss"]
