"""The custom operator `semiparse::query`, which runs eager Python and has derivatives of any order.

It lets `torch.compile` and `torch.func` treat a whole query as one node. It knows nothing of structures.
"""

from semiparse.torch_ops.call import SHARED, Axis, OperatorCall, TensorSpec
from semiparse.torch_ops.registration import run

__all__ = ["SHARED", "Axis", "OperatorCall", "TensorSpec", "run"]
