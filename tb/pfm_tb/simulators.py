"""Cached builds of any Verilog for cocotb, with Icarus or Verilator."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cocotb
from cocotb_tools import config

from pfm_sim.engine.compiled import run_tool, toolchain
from pfm_sim.engine.programs import find_compiler
from pfm_sim.engine.verilator import share_code
from pfm_sim.progress import working
from pfm_spec.build_cache import cached
from pfm_spec.errors import InputError

SIMULATORS = ("verilator", "icarus")
WAVES = {"verilator": "dump.vcd", "icarus": "dump.fst"}


def program(name: str) -> str:
    found = find_compiler() if name == "c++" else shutil.which(name)
    if not found:
        raise InputError(f"{name} is not on PATH")
    return found


def build(
    simulator: str,
    sources: Sequence[Path],
    tops: Sequence[str],
    waves: bool = False,
    build_args: Sequence[str] = (),
) -> Path:
    """The folder with the simulation. Only Icarus can have several top modules.

    The cache knows ``sources`` by their contents, but not the files that they include.
    """
    if simulator not in SIMULATORS:
        raise InputError(f"unknown simulator {simulator!r}: use {' or '.join(SIMULATORS)}")
    try:
        texts = [source.read_bytes() for source in sources]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    command, extra_files, product = (_icarus if simulator == "icarus" else _verilator)(texts, tops, waves)
    command += build_args

    def compile_into(folder: Path) -> None:
        # make cannot work in a folder with a space in its path, which the cache's may have.
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            for file, text in extra_files.items():
                (work / file).write_text(text)
            includes = {f"-I{source.resolve().parent}" for source in sources}
            run_tool(
                [*command, *includes, *extra_files, *(str(source.resolve()) for source in sources)], work
            )
            shutil.copy(work / product, folder)

    inputs: list[str | bytes] = [*texts, *extra_files.values(), *command]
    inputs += [cocotb.__version__, *toolchain(command[0])]
    return cached("cocotb", inputs, working(f"Compiling {tops[0]} for cocotb with {simulator}"), compile_into)


def _icarus(
    texts: Sequence[bytes], tops: Sequence[str], waves: bool
) -> tuple[list[str], dict[str, str], str]:
    dump = f'initial begin $dumpfile("{WAVES["icarus"]}"); $dumpvars; end' if waves else ""
    files = {"prologue.v": f"`timescale 1ps/1ps\nmodule pfm_prologue; {dump} endmodule\n"}
    # Under SystemVerilog rules an initial value is no event, and Yosys's always blocks would never start.
    roots = [f"-s{top}" for top in (*tops, "pfm_prologue")]
    return [program("iverilog"), "-g2005", "-o", "sim.vvp", *roots], files, "sim.vvp"


def _verilator(
    texts: Sequence[bytes], tops: Sequence[str], waves: bool
) -> tuple[list[str], dict[str, str], str]:
    """cocotb's own runner makes every signal public, which takes five minutes at full size."""
    (top,), compiler = tops, program("c++")
    control = (
        share_code(b"\n".join(texts).decode(errors="replace")) + f'public_flat_rw -module "{top}" -var "*"\n'
    )
    main = config.share_dir / "lib" / "verilator" / "verilator.cpp"
    command = [
        program("verilator"), "--cc", "--exe", "--build", "-j", str(os.cpu_count() or 1), "--vpi",
        "--prefix", "Vtop", "--top-module", top, "-o", top, "--timescale", "1ps/1ps", "--no-timing",
        "-fno-dfg", "-fno-table", "-Wno-fatal", "-Wno-lint", "-Wno-style", *(["--trace"] if waves else []),
        "-LDFLAGS", f"-Wl,-rpath,{config.libs_dir} -L{config.libs_dir} -lcocotbvpi_verilator",
        # Python takes most of each cycle's time, so optimising the C++ would only slow the build.
        "-MAKEFLAGS", f"CXX={compiler} LINK={compiler} OPT_FAST=-O0 OPT_GLOBAL=-O0",
    ]  # fmt: skip
    return command, {"public.vlt": control, "main.cpp": main.read_text()}, f"obj_dir/{top}"
