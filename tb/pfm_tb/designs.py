"""The Verilog that a testbench gets when it is given none."""

from pathlib import Path

from pfm_sim.engine.source import controller_verilog
from pfm_spec.device import Device

CONTROLLER = "pfm_controller"


def exported_verilog(device: Device, top: str = CONTROLLER) -> Path:
    """A file that defines ``top``, which may be any module of the design or of its AXI wrapper."""
    return controller_verilog(device, "axi" if "axi" in top else "native")
