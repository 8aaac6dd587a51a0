"""From a block to the word-level cells of two modules."""

from collections.abc import Sequence
from typing import Any

from pfm_hw.export.verilog import to_rtlil
from pfm_hw.export.yosys import netlist_modules
from pfm_hw.lib.block import Block

# The state starts at its initial values, which are those of a reset, so rst is tied low.
# Enables are found before flattening. Afterwards Yosys would cut registers up, and rename their copies apart.
_PASSES = """
proc -norom; opt_clean; opt_expr; opt_dff -nosdff
setattr -mod -set keep_hierarchy 1 {repeated}
flatten -noscopeinfo
cd {top}; delete -port w:rst; connect -nounset -set rst 1'0; cd
cd {repeated}; delete -port w:rst; connect -nounset -set rst 1'0; cd
opt -nosdff -nodffe -purge; wreduce; opt -nosdff -nodffe -purge
"""


def flattened(top: Block, repeated: str) -> Sequence[dict[str, Any]]:
    """Yosys's JSON for the top module, and for the one in it that ``repeated`` names."""
    passes = _PASSES.format(top=top.module_name, repeated=repeated)
    modules = netlist_modules(to_rtlil(top), top.module_name, passes)
    return modules[top.module_name], modules[repeated]
