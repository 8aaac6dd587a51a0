"""The nodes of a netlist, and how wide ones are cut into words."""

import re
from collections.abc import Iterator
from copy import copy
from itertools import count
from typing import Any

from pfm_hw.export.cells import Bits, Cell
from pfm_sim.engine.llvm.machine import has_wide_vectors
from pfm_spec.bits import ceil_div, log2

WORD = 64
SCALAR_WORD = 32  # the least for a value of the top module; values of one size fit side by side in a vector
FEWEST_LANES = 4  # spare ones repeat the others; LLVM 22 can abort on a vector of one
# The nodes that only pass a value on, and the letters of the pins that it may come from.
DATA_PINS = {"$mux": "AB", "$pmux": "AB", "$table": "B", "$feed": "A", "$dff": "D", "$dffe": "D"}
_WITHOUT_CARRY = ("$and", "$or", "$xor", "$xnor", "$not")
_CONTROL_PINS = ("S", "EN", "CLK")

_new_nets = count(1 << 48)


def lane_word(lanes: int) -> int:
    """Bits of each value in the repeated module. Four or 16 lanes fill one of the processor's registers."""
    if lanes == FEWEST_LANES:
        return WORD
    return 32 if lanes == 16 and has_wide_vectors() else 16


def container(width: int, least: int = 8) -> int:
    """The width of the integer that holds a value. Its spare bits are always 0."""
    return 1 if width == 1 else max(least, 1 << log2(width))


def stored_bytes(width: int) -> int:
    return ceil_div(container(width), 8) if width <= WORD else ceil_div(width, WORD) * WORD // 8


class LogicNode(Cell):
    """A Yosys cell, or one of these:

    - ``$input`` and ``$output``, a pin of the top module;
    - ``$feed``, an input of the repeated module, which lane ``n`` takes from pin ``An``;
    - ``$table``, which gives pin ``Bn`` when ``S`` is ``n``;
    - ``$guard``, which gives the cycle up unless ``A`` equals ``B`` in every lane;
    - ``$probe``, which stores all lanes of ``A`` as an output pin would.
    """

    def __init__(self, name: str, cell: dict[str, Any], repeated: bool) -> None:
        super().__init__(name, cell)
        self.repeated = repeated
        # Wide data that is only moved about is handled by its address, so that choosing it copies nothing.
        self.by_address = self.kind == "$memrd_v2"

    @property
    def family(self) -> str:
        """The name that it shares with its copies in the other numbered instances of a module."""
        return re.sub(r"\d+\.", ".", self.name)

    @property
    def memory(self) -> tuple[str, bool]:
        """Which memory it is a port of."""
        return self.parameters["MEMID"], self.repeated

    @property
    def is_stored(self) -> bool:
        """Whether its address points into the state, which a clock edge overwrites."""
        return self.by_address and (self.is_clocked or self.kind == "$memrd_v2")

    @property
    def enables(self) -> Bits:
        return [bits[0] for pin, bits in self.pins.items() if pin.startswith("EN")]

    @property
    def acts_when_low(self) -> bool:
        """Of its enable."""
        return self.kind == "$dffe" and not self.number("EN_POLARITY")

    def rewired(self, pins: dict[str, Bits]) -> "LogicNode":
        other = copy(self)
        other.pins = self.pins | pins
        return other

    def data_pins(self) -> list[str]:
        return [pin for pin in self.pins if pin.rstrip("0123456789") in set(DATA_PINS.get(self.kind, ""))]


def new_node(kind: str, name: str, repeated: bool, pins: dict[str, Bits]) -> LogicNode:
    directions = {pin: "output" if pin == "Y" else "input" for pin in pins}
    cell = {"type": kind, "parameters": {}, "connections": pins, "port_directions": directions}
    return LogicNode(name, cell, repeated)


def new_nets(width: int) -> Bits:
    return [next(_new_nets) for _ in range(width)]


def in_words(node: LogicNode, lanes: int) -> Iterator[LogicNode]:
    """Wide logic is cut into words, which vector instructions can hold."""
    word = lane_word(lanes) if node.repeated else WORD
    if node.by_address or not node.outputs or len(node.result) <= word:
        yield node
    elif node.kind in (*_WITHOUT_CARRY, *DATA_PINS):
        data = [pin for pin in node.pins if not pin.startswith(_CONTROL_PINS)]
        for start in range(0, len(node.result), word):
            yield node.rewired({pin: node.pins[pin][start:][:word] for pin in data})
    elif node.repeated and node.kind in ("$add", "$sub", "$neg"):
        yield from _with_carries(node, word)
    else:
        yield node


def _with_carries(node: LogicNode, word: int) -> list[LogicNode]:
    parts, adds = [], node.kind == "$add"

    def part(kind: str, a: Bits, b: Bits, result: Bits) -> Bits:
        parts.append(new_node(kind, node.name, True, {"A": a, "B": b, "Y": result}))
        return result

    def step(a: Bits, b: Bits, result: Bits) -> Bits:
        """Add or subtract, and give the carry or borrow."""
        part("$add" if adds else "$sub", a, b, result)
        return part("$lt", result, b, new_nets(1)) if adds else part("$lt", a, b, new_nets(1))

    zeros: Bits = ["0"] * len(node.result)
    sides = (zeros, node.pins["A"]) if node.kind == "$neg" else (node.pins["A"], node.pins["B"])
    carry: Bits = []
    for start in range(0, len(node.result), word):
        a, b, result = (bits[start:][:word] for bits in (*sides, node.result))
        if carry:
            between = new_nets(len(result))
            carries = step(a, b, between), step(between, (carry + zeros)[: len(result)], result)
            carry = part("$or", *carries, new_nets(1))
        else:
            carry = step(a, b, result)
    return parts
