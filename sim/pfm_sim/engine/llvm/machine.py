"""Machine code for this processor, from the LLVM that numba brings."""

from functools import cache
from typing import Any, Literal

import llvmlite
import numba
from llvmlite import binding

FUNCTION = "pfm_cycle"
# The last adds LLVM's optimiser, which doubles the time to compile. Its gain is all from its vectoriser,
# which does the ports' logic side by side.
Effort = Literal["hasty", "plain", "vectorised"]


def processor() -> list[str]:
    """The name and features that numba compiles for, and the compiler's version."""
    config: Any = numba.config
    features = (
        binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    )
    return [config.CPU_NAME or binding.get_host_cpu_name(), features, llvmlite.__version__]


@cache
def has_wide_vectors() -> bool:
    """Of 512 bits."""
    return "+avx512bw" in processor()[1].split(",")


def _target(level: int = 2) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features, _ = processor()
    target = binding.Target.from_triple(binding.get_process_triple())
    if target.name == "x86-64":
        # With AVX-512's shorter vectors, LLVM 22's X86CompressEVEX can take a mask from the wrong register.
        features += ",-avx512vl"
    return target.create_target_machine(name, features, level, reloc="pic", codemodel="small", jit=True)


def _parsed(text: str, target: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    return module


def _optimised(text: str, target: binding.TargetMachine) -> str:
    module, options = _parsed(text, target), binding.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True
    passes = binding.create_pass_builder(target, options)
    passes.getModulePassManager().run(module, passes)
    return str(module)


def object_code(text: str, effort: Effort) -> bytes:
    target = _target(0 if effort == "hasty" else 2)
    if effort == "vectorised":
        text = _optimised(text, target)
    # LLVM 22 makes a masked store of a vector that is partly updated, and without AVX-512's shorter vectors
    # it then aborts. It leaves a volatile store alone.
    return bytes(target.emit_object(_parsed(text.replace(" store <", " store volatile <"), target)))


class Loaded:
    """``FUNCTION`` is at ``address`` for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        # llvmlite's own memory manager keeps code and constants as close as the small code model needs.
        self._linker = binding.create_mcjit_compiler(binding.parse_assembly(""), _target(), use_lmm=True)
        self._linker.add_object_file(binding.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        self.address: int = self._linker.get_function_address(FUNCTION)
