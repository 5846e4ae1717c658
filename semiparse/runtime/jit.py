"""From LLVM assembly to machine code for this processor, loaded into this process."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from semiparse.runtime import forks
from semiparse.runtime.cache import cached

# The loops are short and already in lanes, so unrolling and vectorising would only cost time.
_TUNING = {"speed_level": 2, "loop_unrolling": False, "loop_vectorization": False, "slp_vectorization": False}

_engines: list[Any] = []  # They own the code whose addresses are handed out.

forks.innermost(binding.ffi.lib._lock)  # Finalizers take it too, and so does Numba.


class Processor(NamedTuple):
    triple: str
    name: str
    features: str


@cache
def host() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def may_execute() -> bool:
    try:
        with forks.compiling:
            binding.check_jit_execution()
    except OSError:
        return False
    return True


def load(assembly: str, function: str) -> int:
    """The address of a function. It is compiled only if the disk has no code for it."""
    with forks.compiling:
        binding.check_jit_execution()  # The engine would say nothing, and the first call would crash.
        description = repr((assembly, host(), _TUNING, llvmlite.__version__, binding.llvm_version_info))
        code = cached(description, lambda: _target().emit_object(_optimised(assembly)))
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target())
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address(function)


def instructions(assembly: str) -> str:
    """The machine code, to read."""
    with forks.compiling:
        return _target().emit_assembly(_optimised(assembly))


def _target() -> Any:
    triple, name, features = host()
    return binding.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)


def _optimised(assembly: str) -> Any:
    module, target = binding.parse_assembly(assembly), _target()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options()
    for setting, value in _TUNING.items():
        setattr(tuning, setting, value)
    passes = binding.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
