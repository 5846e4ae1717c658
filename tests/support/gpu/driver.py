"""A stand-in for the CUDA driver. It has the C signatures of cuda.h, and enforces the documented limits."""

import ctypes
import threading
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from types import SimpleNamespace
from typing import NamedTuple

from tests.support.gpu import host_threads
from tests.support.stand_in_device import log

INVALID_VALUE, NOT_INITIALIZED, INVALID_DEVICE, INVALID_CONTEXT, INVALID_PTX = 1, 3, 101, 201, 218
INVALID_HANDLE, NOT_FOUND, ILLEGAL_ADDRESS, OUT_OF_RESOURCES, CAPTURE_UNSUPPORTED = 400, 500, 700, 701, 900
DEFAULT_SHARED_BYTES = 48 * 2**10
HIGH = 0x7F00 << 32  # Handles have more than 32 bits, so one that is passed as an int is lost.


class Launch(NamedTuple):
    llvm: str
    grid: tuple
    threads: int
    shared_bytes: int
    stream: int


def api(*arguments):
    def decorate(method):
        method.prototype = CFUNCTYPE(c_int, *arguments)
        return method

    return decorate


class Driver(threading.local):
    """Only the stack of contexts belongs to a thread."""

    def __init__(self, card):
        self.card, self.contexts = card, []

    def as_library(self):
        """Like a `CDLL`, its functions have no argument types until the caller sets them."""
        methods = {name: getattr(self, name) for name in dir(type(self)) if name.startswith("cu")}
        callbacks = {name: method.prototype(_fails_on_error(method)) for name, method in methods.items()}
        untyped = {name: ctypes.cast(callback, CFUNCTYPE(c_int)) for name, callback in callbacks.items()}
        return SimpleNamespace(**untyped, callbacks=callbacks)

    @api(c_uint)
    def cuInit(self, flags):
        self.card.is_initialised = not flags
        return flags and INVALID_VALUE

    @api(c_int, POINTER(c_char_p))
    def cuGetErrorString(self, error, text):
        text[0] = b"the stand-in refuses"

    @api(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal + 100
        return NOT_INITIALIZED if not self.card.is_initialised else INVALID_DEVICE * (ordinal not in (0, 1))

    @api(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {16: self.card.multiprocessors, 97: self.card.shared_bytes}[attribute]
        return INVALID_DEVICE * (device not in (100, 101))

    @api(POINTER(c_void_p), c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = HIGH + device
        return INVALID_DEVICE * (device not in (100, 101))

    @api(c_void_p)
    def cuCtxPushCurrent_v2(self, context):
        if context not in (HIGH + 100, HIGH + 101):
            return INVALID_CONTEXT
        self.contexts.append(context)

    @api(POINTER(c_void_p))
    def cuCtxPopCurrent_v2(self, context):
        if not self.contexts:
            return INVALID_CONTEXT
        context[0] = self.contexts.pop()

    @api(POINTER(c_void_p), c_char_p)
    def cuModuleLoadData(self, module, image):
        if not self.contexts or image not in self.card.sources:
            return INVALID_PTX if self.contexts else INVALID_CONTEXT
        if log.graph is not None:
            return CAPTURE_UNSUPPORTED
        module[0] = HIGH + len(self.card.modules)
        self.card.modules[module[0]] = SimpleNamespace(
            llvm=self.card.sources[image], context=self.contexts[-1], shared_bytes=DEFAULT_SHARED_BYTES
        )

    @api(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        function[0] = module
        return NOT_FOUND * (f"ptx_kernel void @{name.decode()}(" not in self.card.modules[module].llvm)

    @api(POINTER(c_int), c_int, c_void_p)
    def cuFuncGetAttribute(self, value, attribute, function):
        value[0] = {0: self.card.most_threads}[attribute]
        return self._check(function)

    @api(c_void_p, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        if attribute != 8 or not 0 <= value <= self.card.shared_bytes:
            return INVALID_VALUE
        self.card.modules[function].shared_bytes = value
        return self._check(function)

    @api(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, POINTER(c_void_p))
    def cuLaunchKernel(self, function, x, y, z, threads, rows, layers, shared_bytes, stream, pointers, extra):
        if status := self._check(function):
            return status
        module, (first, buffer, second, size, end) = self.card.modules[function], extra[:5]
        size = c_size_t.from_address(size).value
        is_packed = (pointers, first, second, end) == (None, 1, 2, None)
        has_its_arguments = is_packed and size == 8 * len(host_threads.argument_types(module.llvm)) <= 4096
        has_a_shape = 0 < x < 2**31 and 0 < y < 2**16 and z == rows == layers == 1 and 0 < threads <= 1024
        if not (has_its_arguments and has_a_shape and shared_bytes <= module.shared_bytes):
            return INVALID_VALUE
        if stream and self.card.streams[stream] + 100 + HIGH != module.context:
            return INVALID_HANDLE
        if threads > self.card.most_threads:
            return OUT_OF_RESOURCES
        self.card.launches.append(Launch(module.llvm, (x, y), threads, shared_bytes, stream))
        arguments = ctypes.create_string_buffer(ctypes.string_at(buffer, size))

        def run():
            return ILLEGAL_ADDRESS * host_threads.run(module.llvm, arguments, x, y, threads, shared_bytes)

        if log.graph is not None:
            log.graph.append(run)
        return run()

    def _check(self, function):
        if not self.contexts:
            return INVALID_CONTEXT
        return INVALID_HANDLE * (self.card.modules[function].context != self.contexts[-1])


def _fails_on_error(method):
    """ctypes would print an exception and return 0."""

    def call(*arguments):
        try:
            return method(*arguments) or 0
        except KeyError:
            return INVALID_HANDLE

    return call
