"""Run LLVM: compile for this processor and load the machine code, or compile to PTX for a GPU."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from semiparse.runtime import forks
from semiparse.runtime.cache import cached

# The loops are short and already vectorised, so unrolling and vectorising would only cost time.
_TUNING = {"speed_level": 2, "loop_unrolling": False, "loop_vectorization": False, "slp_vectorization": False}

_engines: list[Any] = []  # They own the loaded code, so they must stay alive.

forks.innermost(binding.ffi.lib._lock)  # Finalizers take it too, and so does Numba.


class Processor(NamedTuple):
    triple: str
    name: str
    features: str


# An old card and an old PTX: the driver compiles that for any later card, but refuses a newer PTX.
_GPU = Processor("nvptx64-nvidia-cuda", "sm_70", "+ptx70")


@cache
def host() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def is_allowed() -> bool:
    try:
        with forks.compiling:
            binding.check_jit_execution()
    except OSError:
        return False
    return True


def load(llvm: str, function: str) -> int:
    """The address of a function of the module. LLVM runs only if the disk cache has no code for it."""
    with forks.compiling:
        binding.check_jit_execution()  # Otherwise the first call would crash.
        code = cached(_description(llvm, host()), lambda: _target().emit_object(_optimised(llvm, _target())))
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target())
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address(function)


def native_assembly(llvm: str) -> str:
    """The machine code as assembly text."""
    with forks.compiling:
        return _target().emit_assembly(_optimised(llvm, _target()))


def ptx(llvm: str) -> bytes:
    """LLVM runs only if the disk cache has no code for the module."""

    def compile_it() -> bytes:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        target = binding.Target.from_triple(_GPU.triple).create_target_machine(
            _GPU.name, _GPU.features, opt=2
        )
        return target.emit_assembly(_optimised(llvm, target)).encode()

    with forks.compiling:
        return cached(_description(llvm, _GPU), compile_it)


def _description(llvm: str, processor: Processor) -> str:
    return repr((llvm, processor, _TUNING, llvmlite.__version__, binding.llvm_version_info))


def _target() -> Any:
    triple, name, features = host()
    return binding.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)


def _optimised(llvm: str, target: Any) -> Any:
    module = binding.parse_assembly(llvm)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options()
    for setting, value in _TUNING.items():
        setattr(tuning, setting, value)
    passes = binding.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
