"""Where the design's pins, registers and memories lie in one block of bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.nodes import WORD, LogicNode, container, stored_bytes
from pfm_sim.engine.pins import ALIGNMENT, Wire

CHOICE_BYTES = 192  # no part of the design's state: what ``chooser`` remembers, and then the unused bytes
UNUSED_BYTES = 32  # take the small stores that are not enabled


class Region(NamedTuple):
    start: int
    stride: int  # from one lane's copy to the next's


class StateLayout:
    """The pins come first, and ``state`` is what follows them, as a reset leaves it."""

    def __init__(self, netlist: Netlist, wires: Sequence[Wire]) -> None:
        self._netlist = netlist
        self._start = max(wire.offset + wire.size for wire in wires)
        self.state = b""
        self.pins = {wire.name: wire.offset for wire in wires}
        widest = max((len(node.result) for node in netlist.nodes if node.by_address), default=WORD)
        self.zeros = self._reserve(bytes(stored_bytes(widest)), False).start
        self.choice = self._reserve(bytes(CHOICE_BYTES), False).start
        self.unused = self.choice + CHOICE_BYTES - UNUSED_BYTES
        # A clocked read port holds its last word, as a register does.
        held = [node for node in netlist.nodes if node.is_clocked and node.outputs]
        # A family lies side by side, so that LLVM can make one vector of it.
        held.sort(key=lambda node: (node.repeated, netlist.stored_width(node), node.family))
        self._registers = {node.result[0]: self._place_register(node) for node in held}

        ports = [node for node in netlist.nodes if "MEMID" in node.parameters]
        self.word_bytes = {port.memory: stored_bytes(len(port.result)) for port in ports if port.outputs}
        written = [port.memory for port in ports if not port.outputs]
        if sorted(written) != sorted(self.word_bytes):
            raise NotImplementedError("a memory needs exactly one write port")
        self.memories = {}
        for memory, word_bytes in self.word_bytes.items():
            # Every address has a word, so that none reaches outside the block.
            address_bits = max(len(port.pins["ADDR"]) for port in ports if port.memory == memory)
            self.memories[memory] = self._reserve(bytes(word_bytes << address_bits), repeated=memory[1])

    @property
    def end(self) -> int:
        return self._start + len(self.state)

    def register(self, node: LogicNode) -> Region:
        return self._registers[node.result[0]]

    def _reserve(self, initial: bytes, repeated: bool) -> Region:
        content = initial * (self._netlist.lanes if repeated else 1)
        end = self.end
        padding = -end % min(ALIGNMENT, container(8 * len(content)) // 8)
        self.state += bytes(padding) + content
        return Region(end + padding, len(initial))

    def _place_register(self, node: LogicNode) -> Region:
        is_flag = node.repeated and not node.by_address and len(node.result) == 1
        bits = node.result * (self._netlist.lane_word if is_flag else 1)
        size = stored_bytes(len(bits)) if node.by_address else self._netlist.stored_width(node) // 8
        value = sum(1 << place for place, bit in enumerate(bits) if bit in self._netlist.initial_ones)
        return self._reserve(value.to_bytes(size, "little"), node.repeated)
