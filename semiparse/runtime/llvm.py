"""The LLVM target: a kernel as LLVM assembly.

The function `run(words, first, last)` does the tasks from `first` to before `last`. Its 64-bit
`words` are a flag that tells it to stop, the address of its scratch memory, the integers, and each
array's address and strides in bytes.
"""

from __future__ import annotations

from collections.abc import Iterator

from semiparse.ir.nodes import Kernel, Op
from semiparse.runtime.llvm_body import Body

ENTRY = "run"

_CACHE_LINE = 64
_MODULE = """
define internal void @task({arguments}) noinline nounwind {{
{body}
}}

define void @{entry}(ptr %words, i64 %first, i64 %last) {{
entry:
{unpacking}
  br label %next
next:
  %task = phi i64 [%first, %entry], [%following, %work]
  %stop = load volatile i64, ptr %words
  %left = icmp slt i64 %task, %last
  %going = icmp eq i64 %stop, 0
  %more = and i1 %left, %going
  br i1 %more, label %work, label %done
work:
  call void @task({arguments})
  %following = add i64 %task, 1
  br label %next
done:
  ret void
}}

{declarations}
"""


def assembly(kernel: Kernel) -> str:
    body = Body(kernel)
    names = body.names
    words = [("i64", "%end0"), *(("i64", names[each.node]) for each in kernel.parameters_of(Op.INTEGER))]
    for array in kernel.parameters_of(Op.ARRAY):
        words += [
            ("ptr", names[array.node]),
            *(("i64", f"{names[array.node]}.{axis}") for axis in range(array.rank)),
        ]
    scratch = [("ptr", names[each.node]) for each in kernel.parameters_of(Op.SCRATCH)]
    typed = (f"{kind} {'noalias ' * (kind == 'ptr')}{name}" for kind, name in words[1:] + scratch)
    return _MODULE.format(
        entry=ENTRY,
        arguments=", ".join(["ptr %words", "i64 %task", *typed]),
        unpacking="\n".join([*_loads(words), *_scratch_addresses(kernel, body)]),
        body="\n".join(body.lines),
        declarations="\n".join(sorted(body.declarations)),
    )


def scratch_margin(kernel: Kernel) -> int:
    """The bytes that each scratch array needs beyond its entries."""
    return 2 * _spare(kernel) + _CACHE_LINE


def _spare(kernel: Kernel) -> int:
    return kernel.lanes * 8  # The bytes that idle lanes may touch beyond either end.


def _loads(words: list[tuple[str, str]]) -> Iterator[str]:
    for position, (kind, name) in enumerate(words, start=1):
        yield f"{name}.at = getelementptr i64, ptr %words, i64 {position}"
        yield f"{name} = load {kind}, ptr {name}.at"


def _scratch_addresses(kernel: Kernel, body: Body) -> Iterator[str]:
    """Each array starts on a cache line, after the one before."""
    for number, each in enumerate(kernel.parameters_of(Op.SCRATCH)):
        name, gap = body.name(each.node), _spare(kernel) * (2 if number else 1) + _CACHE_LINE - 1
        yield f"{name}.past = add i64 %end{number}, {gap}"
        yield f"{name}.start = and i64 {name}.past, -{_CACHE_LINE}"
        yield f"{name} = inttoptr i64 {name}.start to ptr"
        yield f"{name}.bytes = mul i64 {body.name(each.node.inputs[0])}, {each.node.dtype.itemsize}"
        yield f"%end{number + 1} = add i64 {name}.start, {name}.bytes"
