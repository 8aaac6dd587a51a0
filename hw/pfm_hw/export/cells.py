"""The cells of a word-level Yosys netlist, with operands of the widths that Verilog will compute in."""

from collections.abc import Callable
from itertools import count, groupby
from typing import Any, TypeVar

Bits = list[int | str]  # net numbers, or "0", "1" and "x"

ARITHMETIC = {"$and": "&", "$or": "|", "$xor": "^", "$xnor": "~^", "$add": "+", "$sub": "-", "$mul": "*"}
COMPARISONS = {"$eq": "==", "$ne": "!=", "$lt": "<", "$le": "<=", "$gt": ">", "$ge": ">="}
UNARY = {"$not": "~", "$neg": "-"}
REDUCTIONS = {
    "$reduce_or": "|",
    "$reduce_bool": "|",
    "$reduce_and": "&",
    "$reduce_xor": "^",
    "$logic_not": "~|",
}
RIGHT_SHIFTS = ("$shr", "$shift")

_spare_nets = count(-1, -1)


class Cell:
    def __init__(self, name: str, cell: dict[str, Any]) -> None:
        self.name = name
        self.kind: str = cell["type"]
        self.parameters: dict[str, str] = cell["parameters"]
        self.pins: dict[str, Bits] = cell["connections"]
        self.outputs = [pin for pin, direction in cell["port_directions"].items() if direction == "output"]
        self.parts: list[range] = []  # of a memory write's word, whose pins are then EN0, DATA0 and so on
        self.choices = 0  # of a parallel multiplexer, whose pins are then S0, B0 and so on

        kind, pins = self.kind, self.pins
        if not self.is_instance:  # Verilog has no value of zero width
            pins |= {pin: ["0"] for pin, bits in pins.items() if not bits}
        if kind in ARITHMETIC or kind in UNARY:
            self._resize("AB", len(self.result))
        elif kind in COMPARISONS:
            self._resize("AB", max(len(pins["A"]), len(pins["B"])))
        elif kind == "$shl":
            self._resize("A", len(self.result))
        elif kind in RIGHT_SHIFTS and len(self.result) > 1:
            # Verilog cannot slice an expression, so the bits that are dropped need nets too.
            pins["Y"] += [next(_spare_nets) for _ in pins["A"][len(self.result) :]]
            self._resize("A", len(self.result))
        elif kind == "$pmux":
            values, selects, width = pins.pop("B"), pins.pop("S"), len(self.result)
            self.choices = len(selects)
            for index, select in enumerate(selects):
                pins |= {f"S{index}": [select], f"B{index}": values[index * width :][:width]}
        elif kind == "$memwr_v2":
            enables, data = pins.pop("EN"), pins.pop("DATA")
            for index, (enable, run) in enumerate(groupby(range(len(data)), enables.__getitem__)):
                places = list(run)
                self.parts.append(range(places[0], places[-1] + 1))
                pins |= {f"EN{index}": [enable], f"DATA{index}": [data[place] for place in places]}
        if self.number("TRANSPARENCY_MASK") or (kind in RIGHT_SHIFTS and self.is_signed):
            raise NotImplementedError(f"{name}: no Verilog form for a transparent or signed {kind}")

    def _resize(self, names: str, width: int) -> None:
        for name in self.pins.keys() & set(names):
            bits = self.pins[name]
            self.pins[name] = (bits + (bits[-1:] if self.number(f"{name}_SIGNED") else ["0"]) * width)[:width]

    def number(self, parameter: str) -> int:
        return int(self.parameters.get(parameter, "").strip() or "0", 2)

    @property
    def is_signed(self) -> bool:
        return bool(self.number("A_SIGNED"))

    @property
    def is_instance(self) -> bool:
        return not self.kind.startswith("$")

    @property
    def is_clocked(self) -> bool:
        return self.kind in ("$dff", "$dffe") or bool(self.number("CLK_ENABLE"))

    @property
    def is_procedural(self) -> bool:
        return self.is_clocked or self.kind == "$pmux"

    @property
    def result(self) -> Bits:
        return self.pins[self.outputs[0]]

    @property
    def operands(self) -> list[Bits]:
        return [bits for pin, bits in self.pins.items() if pin not in self.outputs]


AnyCell = TypeVar("AnyCell", bound=Cell)


def cells_of(module: dict[str, Any], make: Callable[[str, dict[str, Any]], AnyCell]) -> list[AnyCell]:
    """From Yosys's JSON. Nothing after this looks at clocks or at what a memory holds at first."""
    cells = [make(name, cell) for name, cell in module["cells"].items()]
    rising_edge = module["ports"]["clk"]["bits"], 1
    for cell in cells:
        if cell.kind == "$meminit_v2" and constant_value(cell.pins["DATA"]):
            raise NotImplementedError(f"{cell.parameters['MEMID']}: a memory cannot have initial contents")
        if cell.is_clocked and (cell.pins["CLK"], cell.number("CLK_POLARITY")) != rising_edge:
            raise NotImplementedError(f"{cell.name}: all state must change on the rising edge of clk")
    return [cell for cell in cells if cell.kind != "$meminit_v2"]


def constant_value(bits: Bits) -> int:
    """Bits that nothing drives, or that Yosys found not to matter, are 0."""
    return sum(1 << index for index, bit in enumerate(bits) if bit == "1")


def case_labels(cell: Cell, driver: Callable[[int | str], Cell | None]) -> tuple[Bits, dict[int, str]] | None:
    """What a parallel multiplexer compares with constants, if it does, and the pin that each one picks."""
    subjects, labels = set[tuple[int | str, ...]](), dict[int, str]()
    for index in range(cell.choices):
        test = driver(cell.pins[f"S{index}"][0])
        if not test or test.kind not in ("$eq", "$logic_not"):
            return None
        label = test.pins.get("B", [])
        if not all(isinstance(bit, str) for bit in label):
            return None
        subjects.add(tuple(test.pins["A"]))
        labels.setdefault(constant_value(label), f"B{index}")
    return (list(subjects.pop()), labels) if len(subjects) == 1 else None
