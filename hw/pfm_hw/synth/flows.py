"""The Yosys scripts: for a cell library, for generic gates, and for FPGAs."""

from pfm_hw.synth.assumptions import Assumptions
from pfm_hw.synth.liberty import CellLibrary
from pfm_hw.synth.units import Flow

# Registers take their names before flattening, which leaves each net many names in many blocks.
# Adders and comparators become parallel-prefix trees, since ABC would not find those by itself.
_TO_GATES = (
    "proc; opt -nodffe -nosdff; wreduce; memory -nordff; alumacc; "
    "techmap -map +/techmap.v -map +/choices/sklansky.v; opt_expr -mux_bool; opt_clean; "
    "rename -wire -suffix _reg t:$_DFF_P_; flatten -noscopeinfo; opt_expr; opt_dff -nodffe -nosdff; opt_clean"
)
# Balance, restructure for depth, map, buffer each fan-out above 10, and size the critical gates. Cuts of
# more than four inputs blow up XOR trees, and structural choices take many times as long.
_MAP_FOR_DELAY = """\
&get -n; &st; &b; &if -g -K 4; &st; &nf; &put
topo; buffer -p -N 10; upsize
"""

GENERIC = Flow(f"{_TO_GATES}; abc -g gates,MUX -script map.abc", {"map.abc": "strash; amap\n"})
FPGAS = {
    "xilinx": Flow("synth_xilinx -flatten -noiopad -noclkbuf", {}, maps_sram=True),
    "ecp5": Flow("synth_lattice -family ecp5 -noiopad", {}, maps_sram=True),
}


def library_flow(library: CellLibrary) -> Flow:
    """Gates are sized for the default load, so that a changed assumption needs no new mapping."""
    load_ff = Assumptions().output_load_ff
    return Flow(
        f"{_TO_GATES}; read_liberty -lib untimed.lib; dfflibmap -liberty untimed.lib; "
        "abc -liberty cells.lib -constr cells.constr -script map.abc",
        {
            "cells.lib": library.text,
            "untimed.lib": library.untimed_text,
            "cells.constr": f"set_driving_cell {library.buffer}\nset_load {load_ff}\n",
            "map.abc": _MAP_FOR_DELAY,
        },
    )
