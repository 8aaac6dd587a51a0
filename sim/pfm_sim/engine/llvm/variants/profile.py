"""What each node's value did over some cycles."""

from copy import copy
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from pfm_sim.engine.llvm.layout import StateLayout
from pfm_sim.engine.llvm.machine import FUNCTION, object_code
from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.nodes import LogicNode, new_node
from pfm_sim.engine.llvm.writer import cycle_function

Bytes = NDArray[np.uint8]
_NARROW = 16  # bits; counters are wider


class Probes:
    """Code that also stores every node's value in each cycle, from ``start`` on in a longer ``state``."""

    def __init__(self, netlist: Netlist, layout: StateLayout) -> None:
        layout, sinks, size = copy(layout), netlist.sinks, 0
        self.start, layout.pins = layout.end, dict(layout.pins)
        self.places: dict[LogicNode, tuple[int, int, int]] = {}  # offset, lanes, and bytes in each
        for node in netlist.nodes:
            if node.outputs and not node.by_address:
                name, lanes = f"probe {size}", netlist.lanes if node.repeated else 1
                each = netlist.stored_width(node) // 8
                self.places[node], layout.pins[name] = (size, lanes, each), self.start + size
                sinks.append(new_node("$probe", name, node.repeated, {"A": node.result}))
                size += lanes * each
        module, self.size = ir.Module(), size
        cycle_function(module, FUNCTION, netlist, layout, sinks)
        self.code, self.state = object_code(str(module), "hasty"), layout.state + bytes(size)


class Profile(NamedTuple):
    constants: dict[LogicNode, int]  # the same in every cycle and lane
    unchanged: set[LogicNode]  # from each cycle to the next


class Recording:
    """Sums up the probes' bytes over the cycles of one kind of traffic."""

    def __init__(self, size: int) -> None:
        self._ever_set, self._changed = np.zeros((2, size), np.uint8)
        self._always_set = ~self._ever_set

    def add(self, cycle: Bytes, following: Bytes) -> None:
        self._ever_set |= cycle
        self._always_set &= cycle
        self._changed |= cycle ^ following

    def profile(self, probes: Probes) -> Profile:
        ever, always, changed = (bytes(a.data) for a in (self._ever_set, self._always_set, self._changed))
        profile = Profile({}, set())
        for node, (start, lanes, size) in probes.places.items():
            whole, first = slice(start, start + lanes * size), ever[start : start + size]
            if not any(changed[whole]):
                profile.unchanged.add(node)
                if ever[whole] == always[whole] == first * lanes:
                    profile.constants[node] = int.from_bytes(first, "little")
        return profile


def without_coincidences(profiles: dict[str, Profile]) -> dict[str, Profile]:
    """Drop the constants that a real run is likely to break."""
    first, *others = (profile.constants.items() for profile in profiles.values())
    in_all = {node for node, _ in set(first).intersection(*others)}

    def is_likely(node: LogicNode, value: int) -> bool:
        if node in in_all:  # a setting, unless it is the count of an event that never came
            return bool(value) or node.repeated or len(node.result) <= _NARROW
        return value in (0, (1 << len(node.result)) - 1)

    return {
        name: Profile({node: value for node, value in constants.items() if is_likely(node, value)}, unchanged)
        for name, (constants, unchanged) in profiles.items()
    }
