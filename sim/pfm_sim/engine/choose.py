"""Picking an engine by name."""

from pathlib import Path

from pfm_sim.engine import cxxrtl, verilator
from pfm_sim.engine.base import Engine
from pfm_sim.engine.library import LibraryEngine
from pfm_sim.engine.llvm.engine import LlvmEngine
from pfm_sim.engine.programs import find_compiler, find_verilator
from pfm_sim.stack import Stack
from pfm_spec.errors import InputError

ENGINES = ("auto", "llvm", "verilator", "cxxrtl", "amaranth")


def open_engine(stack: Stack, name: str = "auto", waves: Path | None = None) -> Engine:
    """All engines give the same cycles. ``auto`` is the fastest: llvm, or Verilator if waves are wanted."""
    name = name.lower()
    if name not in ENGINES:
        raise InputError(f"unknown engine {name!r}: use {', '.join(ENGINES)}")
    if name == "amaranth":
        from pfm_sim.engine.interpreted import AmaranthEngine

        return AmaranthEngine(stack, waves)
    if name in ("auto", "llvm") and not waves:
        return LlvmEngine(stack)
    compiler, program = find_compiler(), find_verilator()
    if waves and (name in ("llvm", "cxxrtl") or (name == "auto" and not program)):
        raise InputError(
            "waves need Verilator 5 and make on PATH, and the engine verilator; or else amaranth"
        )
    if not compiler:
        raise InputError(
            f"no C++ compiler was found for {'waves' if waves else name}: install one or set CXX"
        )
    if name == "cxxrtl":
        return LibraryEngine(stack, name, cxxrtl.build(stack.device, compiler), None)
    if not program:
        raise InputError("the verilator engine needs Verilator 5 and make on PATH")
    folder = verilator.build(stack.device, program, compiler, waves is not None)
    return LibraryEngine(stack, "verilator", folder, waves)
