"""Running what Triton compiled for an NVIDIA card, on the host, with a real thread for each of the card's.

Triton's interpreter shares no code with its compiler, and keeps the lanes in step. Here the compiler's
last LLVM stage runs as it is, but for its few special instructions, and threads drift as far as they can.
"""

import ctypes
import re
from functools import cache
from threading import Thread

import torch

from semiparse.kernels import machine
from tests.devices.cards import CARDS

_INSTRUCTIONS = [
    (r"(,? !dbg !\d+|, !llvm\.loop !\d+| #\d+| addrspace\(\d\))", ""),
    (r"(?:tail )?call i32 @llvm.nvvm.read.ptx.sreg.(tid|ctaid).x\(\)", r"add i32 %\1, 0"),
    (r"@llvm.nvvm.barrier.cta.sync.aligned.all\(i32 0\)", "@barrier(ptr %barrier)"),
    (r"@llvm.nvvm.shfl.sync.bfly.i32\(i32 -1,", "@butterfly(ptr %barrier, i32 %tid,"),
    (r"(?:tail )?call (float|double) @llvm.nvvm.div.rn.[fd]\(\w+ (\S+), \w+ (\S+)\)", r"fdiv \1 \2, \3"),
    (
        r"@llvm.nvvm.(floor|sqrt)(?:.rn)?(?:.ftz)?.([fd])\(",
        lambda m: f"@llvm.{m[1]}.f{32 if m[2] == 'f' else 64}(",
    ),
    (r"(?:tail )?call i32 @__nvvm_reflect\(.*\)", "add i32 0, 0"),
    (
        r'asm sideeffect "[^"]*ld\.\w+\.b(\d+) [^"]*", "[^"]*"\((.*)\)',
        lambda m: f"@load{m[1]}({_predicated(m[2], 2)})",
    ),
    (
        r'asm sideeffect "[^"]*st.global.b(\d+) [^"]*", "[^"]*"\((.*)\)',
        lambda m: f"@store{m[1]}({_predicated(m[2], 3)})",
    ),
    (r'asm sideeffect "[^"]*st.shared.b(\d+) [^"]*", "[^"]*"\((.*)\)', r"@share\1(\2)"),
]
_ACCESSES = """
define internal i{bits} @load{bits}(ptr %at, i1 %wanted) {{
  br i1 %wanted, label %do, label %skip
do:
  %value = load volatile i{bits}, ptr %at
  ret i{bits} %value
skip:
  ret i{bits} 0
}}
define internal void @store{bits}(i{bits} %value, ptr %at, i1 %wanted) {{
  br i1 %wanted, label %do, label %skip
do:
  store volatile i{bits} %value, ptr %at
  br label %skip
skip:
  ret void
}}
define internal void @share{bits}(ptr %at, <1 x i{bits}> %vector, i1 %wanted) {{
  %value = extractelement <1 x i{bits}> %vector, i32 0
  call void @store{bits}(i{bits} %value, ptr %at, i1 %wanted)
  ret void
}}
"""
_AMONG_THREADS = """
@global_smem = internal global [1024 x i8] zeroinitializer, align 16
@offered = internal global [1024 x i32] zeroinitializer
declare i32 @pthread_barrier_wait(ptr)
define internal void @barrier(ptr %barrier) {
  call i32 @pthread_barrier_wait(ptr %barrier)
  ret void
}
define internal i32 @butterfly(ptr %barrier, i32 %own, i32 %value, i32 %flipped, i32 %width) {
  %other = xor i32 %own, %flipped
  %mine = getelementptr i32, ptr @offered, i32 %own
  %theirs = getelementptr i32, ptr @offered, i32 %other
  store volatile i32 %value, ptr %mine
  call void @barrier(ptr %barrier)
  %taken = load volatile i32, ptr %theirs
  call void @barrier(ptr %barrier)
  ret i32 %taken
}
"""


def _predicated(arguments, count):
    return arguments if arguments.count(", ") == count - 1 else f"{arguments}, i1 true"


@cache
def _on_the_host(function):
    code = function.compile_for(CARDS["sm_90"]).asm["llir"]
    arguments, body = re.search(
        r"^define ptx_kernel void @\w+\((.*)\) .*\{\n((?s:.*?))^\}", code, re.M
    ).groups()
    for pattern, replacement in _INSTRUCTIONS:
        body = re.sub(pattern, replacement, body)
    # Unnamed values keep their numbers, as the new arguments have names.
    types = ["i64" if each.startswith("i64") else "ptr" for each in arguments.split(", ")]
    kernel = f"define void @run(i32 %ctaid, i32 %tid, ptr %barrier, {', '.join(types)}) {{\n{body}}}"
    module = "\n".join([kernel, _AMONG_THREADS, *(_ACCESSES.format(bits=bits) for bits in (8, 32, 64))])
    words = ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p, *[ctypes.c_int64] * len(types)
    return ctypes.CFUNCTYPE(None, *words)(machine.load(module, "run")), len(types)


def launch(target, function, tasks, arguments):
    """In place of `Triton.launch`."""
    (run, count), values = _on_the_host(function), list(function._values(tasks, target.device, arguments))
    words = [each.data_ptr() if torch.is_tensor(each) else each for each in values]
    words += [0] * (count - len(words))  # Triton adds pointers of its own, which these kernels never use.
    barrier, lanes = ctypes.create_string_buffer(64), function.kernel.lanes
    ctypes.CDLL(None).pthread_barrier_init(barrier, None, lanes)
    for task in range(tasks):
        threads = [
            Thread(target=run, args=(task, lane, barrier, *words), daemon=True) for lane in range(lanes)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
