"""Layers that replace those of pytorch-crf, PyTorch and torchaudio."""

from semiparse.nn import functional
from semiparse.nn.crf import CRF
from semiparse.nn.ctc import CTCLoss
from semiparse.nn.rnnt import RNNTLoss

__all__ = ["CRF", "CTCLoss", "RNNTLoss", "functional"]
