"""RTL that is compiled through C++ into a shared library: what Verilator's and CXXRTL's have in common."""

import ctypes
import os
import subprocess
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

from pfm_sim.engine.compiled import CompiledEngine, Tick
from pfm_sim.engine.pins import Wire, wires
from pfm_sim.stack import Stack
from pfm_spec.device import Device
from pfm_spec.errors import InputError

LIBRARY = "libcontroller.so"


class LibraryEngine(CompiledEngine):
    """The library exports ``pfm_open(pins, waves)``, which resets the RTL, ``pfm_tick`` and ``pfm_close``."""

    def __init__(self, stack: Stack, name: str, folder: Path, waves: Path | None) -> None:
        super().__init__(stack)
        self.name = name
        library = ctypes.CDLL(str(folder / LIBRARY))
        library.pfm_open.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
        library.pfm_open.restype = ctypes.c_void_p
        self._tick = Tick(("pfm_tick", library))
        self._rtl = library.pfm_open(self.pins.memory.ctypes.data, os.fsencode(waves) if waves else None)
        self._release = weakref.finalize(self, Tick(("pfm_close", library)), self._rtl)

    def close(self) -> None:
        super().close()
        self._release()


def copy_pins(shim: str, device: Device, copy: Callable[[Wire], str]) -> str:
    """Put a statement for each pin in place of the shim's INPUTS and OUTPUTS."""
    for marker, is_input in (("INPUTS", True), ("OUTPUTS", False)):
        statements = [copy(wire) for wire in wires(device.geometry) if wire.is_input == is_input]
        shim = shim.replace(marker, "\n".join(statements))
    return shim


def toolchain(*programs: str) -> list[str]:
    """What tells one build's tools and processor from another's, without starting any of them."""
    files = [Path(program).resolve() for program in programs]
    stamps = [f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    return [get_host_cpu_features().flatten(), *stamps]


def link_flags(compiler: str) -> list[str]:
    """The library brings its own C++ run time if it can, since Python may have loaded an older one."""
    found = subprocess.run([compiler, "-print-file-name=libstdc++.a"], capture_output=True, text=True).stdout
    private = ["-static-libstdc++", "-Wl,--exclude-libs,ALL"] if Path(found.strip()).is_absolute() else []
    return ["-shared", *private]


def run_tool(arguments: Sequence[str], folder: Path) -> None:
    # The environment's flags would override the build's own, and are no part of its hash.
    environment = {name: value for name, value in os.environ.items() if name not in ("CXXFLAGS", "CPPFLAGS")}
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"{Path(arguments[0]).name} could not build the RTL:\n{done.stderr[-3000:]}")
