"""A design as one graph of word-level nodes, in which the repeated module appears once."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from pfm_hw.export.cells import Bits, case_labels, cells_of
from pfm_sim.engine.llvm.nodes import (
    DATA_PINS,
    FEWEST_LANES,
    SCALAR_WORD,
    WORD,
    LogicNode,
    container,
    in_words,
    lane_word,
    new_node,
    stored_bytes,
)
from pfm_sim.engine.pins import Wire

_REPEATED_NETS = 1 << 32  # added to the repeated module's net numbers
_TABLE_BITS = 6  # the widest subject of a case statement that becomes a look-up


class Origin(NamedTuple):
    node: LogicNode
    place: int  # in the node's result
    lane: int | None  # if the top module reads it from one instance of the repeated module


class Netlist:
    """From Yosys's JSON for a top module and the one module that it instantiates, once for each lane."""

    def __init__(self, top: dict[str, Any], repeated: dict[str, Any], wires: Sequence[Wire]) -> None:
        def renumbered(bits: Bits) -> Bits:
            return [bit if isinstance(bit, str) else bit + _REPEATED_NETS for bit in bits]

        for item in (*repeated["ports"].values(), *repeated["netnames"].values()):
            item["bits"] = renumbered(item["bits"])
        for cell in repeated["cells"].values():
            cell["connections"] = {pin: renumbered(bits) for pin, bits in cell["connections"].items()}
        cells = cells_of(top, partial(LogicNode, repeated=False)) + cells_of(
            repeated, partial(LogicNode, repeated=True)
        )
        instances = [cell for cell in cells if cell.is_instance]
        self.lanes = max(len(instances), FEWEST_LANES)
        self.lane_word = lane_word(self.lanes)
        self.nodes = [cell for cell in cells if not cell.is_instance]
        self.initial_ones = {
            bit
            for net in (*top["netnames"].values(), *repeated["netnames"].values())
            for bit, value in zip(net["bits"], net["attributes"].get("init", "")[::-1], strict=False)
            if value == "1"
        }
        for wire in wires:
            kind, pin = ("$input", "Y") if wire.is_input else ("$output", "A")
            self.nodes.append(new_node(kind, wire.name, False, {pin: top["ports"][wire.name]["bits"]}))
        # Each net that an instance drives in the top module: its source in the repeated one, and the lane.
        self._taps: dict[int | str, tuple[int | str, int]] = {}
        for name, port in repeated["ports"].items():
            if port["direction"] == "input":
                feeds = {f"A{n}": instances[n % len(instances)].pins[name] for n in range(self.lanes)}
                self.nodes.append(new_node("$feed", name, True, feeds | {"Y": port["bits"]}))
                continue
            for lane, instance in enumerate(instances):
                for outer, inner in zip(instance.pins.get(name, ()), port["bits"], strict=False):
                    self._taps[outer] = inner, lane

        self._pad_memory_words()
        self._find_drivers()
        self.nodes = [self._as_table(node) for node in self.nodes]
        self._find_drivers()
        self._find_moved_data()
        self.nodes = [part for node in self.nodes for part in in_words(node, self.lanes)]
        self._find_drivers()

    @property
    def sinks(self) -> list[LogicNode]:
        """What a cycle has to write: the output pins and all state."""
        return [node for node in self.nodes if node.is_clocked or node.kind == "$output"]

    def container(self, width: int, vector: bool) -> int:
        return container(width, self.lane_word if vector else SCALAR_WORD)

    def stored_width(self, node: LogicNode) -> int:
        """Of each lane of its result, in memory. Even a single bit takes a word."""
        return self.container(max(len(node.result), 2), node.repeated)

    def with_nodes(self, nodes: list[LogicNode]) -> "Netlist":
        other = copy(self)
        other.nodes = nodes
        other._find_drivers()
        return other

    def origin(self, bit: int | str) -> Origin | bool:
        """Where a net comes from, or its constant value. What nothing drives is 0."""
        bit, lane = self._taps.get(bit, (bit, None))
        return Origin(*self._drivers[bit], lane) if bit in self._drivers else bit == "1"

    def sources(self, bits: Bits) -> list[LogicNode]:
        origins = map(self.origin, bits)
        return list(dict.fromkeys(origin.node for origin in origins if isinstance(origin, Origin)))

    def across_lanes(self, choices: Sequence[Bits]) -> Bits | None:
        """The repeated module's nets, if each choice is those nets in the lane of its own number."""
        inner = [self._taps.get(bit, (bit, 0))[0] for bit in choices[0]]
        for lane, bits in enumerate(choices):
            for bit, wanted in zip(bits, inner, strict=True):
                if self._taps.get(bit) != (wanted, lane) and not (isinstance(bit, str) and bit == wanted):
                    return None
        return inner

    def stored_run(self, bits: Bits) -> int:
        """How many of the first bits, in whole words, lie in order at some address."""
        first = self.origin(bits[0])
        if not isinstance(first, Origin) or not first.node.by_address or first.place % WORD:
            return 0
        in_order = (self.origin(bit) == first._replace(place=first.place + i) for i, bit in enumerate(bits))
        length = next((index for index, follows in enumerate(in_order) if not follows), len(bits))
        return length // WORD * WORD

    def _find_drivers(self) -> None:
        results = ((node, enumerate(node.result)) for node in self.nodes if node.outputs)
        self._drivers = {bit: (node, place) for node, bits in results for place, bit in bits if bit != "x"}

    def _pad_memory_words(self) -> None:
        """Each part of a word that has its own write enable is stored by itself, and so read with padding."""
        parts = {node.memory: node.parts for node in self.nodes if node.kind == "$memwr_v2"}
        for node in self.nodes:
            if node.kind == "$memrd_v2":
                padded: Bits = []
                for part in parts.get(node.memory, ()):
                    padded += node.result[part.start : part.stop]
                    padded += "x" * (8 * stored_bytes(len(part)) - len(part))
                node.pins["DATA"] = padded

    def _as_table(self, node: LogicNode) -> LogicNode:
        """The top module's case statements become look-ups; lanes cannot each look up their own."""
        if node.kind != "$pmux" or node.repeated:
            return node
        case = case_labels(node, lambda bit: self._drivers[bit][0] if bit in self._drivers else None)
        if not case or len(case[0]) > _TABLE_BITS:
            return node
        subject, labels = case
        choices = {f"B{value}": node.pins[labels.get(value, "A")] for value in range(1 << len(subject))}
        return new_node("$table", node.name, False, choices | {"S": subject, "Y": node.result})

    def _find_moved_data(self) -> None:
        """Start from every wide node that might only move data, and drop those that take a computed value."""
        wide = [node for node in self.nodes if node.outputs and len(node.result) > WORD]
        movers = [node for node in wide if node.kind in DATA_PINS or node.kind == "$input"]
        for node in movers:
            node.by_address = True

        def only_moves(node: LogicNode) -> bool:
            data = (node.pins[pin] for pin in node.data_pins())
            return all(self.stored_run(bits) == len(bits) or set(bits) <= {"0", "x"} for bits in data)

        while computed := [node for node in movers if node.by_address and not only_moves(node)]:
            for node in computed:
                node.by_address = False
