"""A device that is not the CPU, for machines that have none. It is as strict as CUDA, and logs its work.

Its tensors wrap the CPU's, and borrow the type "lazy", which every build of PyTorch knows and none starts.
"""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from semiparse.utils import tensors

DEVICE = torch.device("lazy", 0)

aten = torch.ops.aten
_MAY_MIX = {aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_NO_LAUNCH = {aten.new_empty, aten.new_empty_strided, aten.empty_like, aten.resize_, aten._unsafe_view}
# Those of the operations that `torch.use_deterministic_algorithms` refuses on CUDA that a parser might use.
_NEVER_DETERMINISTIC = {
    aten.put,
    aten.put_,
    aten.cumsum,
    aten.cumsum_,
    aten.bincount,
    aten.median,
    aten.histc,
}


@dataclass
class Log:
    launches: list = field(default_factory=list)
    fetched: list = field(default_factory=list)  # The number of entries in each copy to the host.
    waits: list = field(default_factory=list)  # The operations for which CUDA would make the host wait.
    graph: list | None = None  # While one is captured: a function that repeats each operation.

    def clear(self):
        self.launches.clear()
        self.fetched.clear()
        self.waits.clear()


log = Log()


class StandInTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64 and DEVICE.type in tensors.WITHOUT_FLOAT64:
            raise TypeError("this device has no float64")
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    def __repr__(self):
        return f"StandInTensor({self.held})"

    def data_ptr(self):
        return self.held.data_ptr()

    def numpy(self, force=False):
        if not force:
            raise TypeError("a tensor of another device has no NumPy array")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        mixed = function.namespace == "aten" and any(x.is_cpu and x.ndim for x in given)
        if (mixed and name not in _MAY_MIX) or (name in _MAY_MIX - {aten.copy_} and args[0].is_cpu):
            raise RuntimeError(f"{function} was given tensors of two devices")
        if name in _NEVER_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{function} has no deterministic implementation")
        own_args, own_kwargs = tree_map_only(StandInTensor, lambda x: x.held, (args, kwargs))
        own_kwargs |= {"device": "cpu"} if "device" in kwargs else {}
        leaves = kwargs.get("device") == tensors.CPU or (name is aten.copy_ and args[0].is_cpu)
        with torch._C.DisableTorchFunction():
            result = function(*own_args, **own_kwargs)
        is_read = leaves or name in (aten._local_scalar_dense, aten.equal, aten.is_nonzero)
        if is_read or _waits(function, args):
            log.waits.append(name)
        if is_read:
            log.fetched.append(result.numel() if leaves else 1)
            return result
        if not (function.is_view or name in _NO_LAUNCH or (mixed and name is aten.copy_)):
            log.launches.append(name)
        if log.graph is not None and not function.is_view and name is not aten._unsafe_view:
            log.graph.append(partial(_repeat, function, own_args, own_kwargs, result))
        written = {
            id(x.held): x for x in given if isinstance(x, StandInTensor) and function._schema.is_mutable
        }
        return tree_map_only(torch.Tensor, lambda held: _wrapped(held, written.get(id(held))), result)


def _repeat(function, args, kwargs, result):
    for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
        if torch.is_tensor(old) and not function._schema.is_mutable:
            old.copy_(new)


def _waits(function, args):
    """A result's shape may depend on values, and a copy from the host blocks unless it is told not to."""
    name = function.overloadpacket
    if name is aten.copy_:
        return args[1].is_cpu and not (args[2:] and args[2])
    if name in _MAY_MIX:
        return any(x.is_cpu or x.dtype == torch.bool for x in args[1] if x is not None)
    return torch.Tag.dynamic_output_shape in function.tags


def _wrapped(held, written):
    if written is None:
        return StandInTensor(held)
    if written.shape != held.shape:
        written.data = StandInTensor(held)
    return written


def _empty(size, *strides, dtype=None, **options):
    make = torch.empty_strided if strides else torch.empty
    held = make(size, *strides, dtype=dtype, device="cpu")
    if log.graph is not None:
        log.graph.append(held.data_ptr)  # A graph keeps its memory.
    return StandInTensor(held)


def _copy_from(source, destination, non_blocking=False):
    log.waits += [aten.copy_] * (not non_blocking)
    destination.held.copy_(source)
    return destination


_library = torch.library.Library("aten", "IMPL")
for _name, _kernel in [
    ("empty.memory_format", _empty),
    ("empty_strided", _empty),
    ("_copy_from", _copy_from),
]:
    _library.impl(_name, _kernel, "Lazy")


class HostGenerator(torch.Generator):
    """A CPU generator, whatever device is asked for."""

    def __new__(cls, device=None):
        return cls.__base__()
