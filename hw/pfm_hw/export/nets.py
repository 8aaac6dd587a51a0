"""Names for the nets of a word-level Yosys netlist. A cell without one is written out where it is used."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pfm_hw.export.cells import Bits, Cell, cells_of

# Those of Verilog's and SystemVerilog's reserved words that a designer might choose as a name.
_RESERVED = frozenset(
    """assert assign assume before begin bind bins bit break buf byte case cell class config const context
    continue cover cross default design disable dist do edge end enum event expect final force fork function
    initial inout input inside instance int integer interface join large let library local logic matches
    medium module new null output packed priority program property pure rand real ref reg release repeat
    restrict return sequence signed small soft solve static string strong struct table tagged task this time
    type union unique unsigned until use var virtual wait weak wire with within""".split()  # noqa: SIM905
)
_CHEAP = ("$not", "$logic_not", "$eq", "$ne")


class Nets:
    """``wires`` has each declared name's nets, and ``homes`` the name and index that each net is read by."""

    def __init__(self, module: dict[str, Any]) -> None:
        self.ports: dict[str, Bits] = {name: port["bits"] for name, port in module["ports"].items()}
        self.inputs = [name for name, port in module["ports"].items() if port["direction"] == "input"]
        self.wires = dict(self.ports)
        self.homes: dict[int | str, tuple[str, int]] = {}
        self.registers: set[str] = set()  # names that Verilog wants declared ``reg``
        self._taken = {*self.ports, *_RESERVED}
        self.memories = {
            name: (self._fresh(name), memory["width"], memory["size"])
            for name, memory in module.get("memories", {}).items()
        }
        self.cells = cells_of(module, Cell)
        for cell in self.cells:
            if cell.is_instance:
                cell.name = self._fresh(cell.name)
        self.drivers = {bit: cell for cell in self.cells for pin in cell.outputs for bit in cell.pins[pin]}
        for name in self.inputs:
            self._settle(name, self.ports[name])
        self._use_given_names(module["netnames"])
        self._name_shared_results()

    def _fresh(self, wanted: str) -> str:
        name = stem = re.sub(r"_+", "_", re.sub(r"\$\d+|\W", "_", wanted)).strip("_") or "net"
        count = 0
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def _settle(self, name: str, bits: Bits, offset: int = 0) -> None:
        self.homes.update({bit: (name, offset + index) for index, bit in enumerate(bits)})

    def _declare(self, wanted: str, bits: Bits, cell: Cell) -> None:
        name = self._fresh(wanted)
        self.wires[name] = bits
        self._settle(name, bits)
        if cell.is_procedural:
            self.registers.add(name)

    def _use_given_names(self, netnames: dict[str, Any]) -> None:
        given = {name: net["bits"] for name, net in netnames.items() if not name.startswith("$")}
        instances = [cell for cell in self.cells if cell.is_instance]
        # Amaranth names a submodule's port without the submodule, and tells the repeats apart by number.
        pins = {f"{cell.name}_{pin}": bits for cell in instances for pin, bits in cell.pins.items()}
        pin_names = {pin for cell in instances for pin in cell.pins}
        own = {name: bits for name, bits in given.items() if not re.search(r"\$|__", name)}
        candidates = [
            *self.ports.items(),
            *((name, bits) for name, bits in own.items() if name not in pin_names),
            *pins.items(),
            *given.items(),
        ]
        outputs = {tuple(bits): name for name, bits in reversed(self.ports.items())}
        for cell in instances:
            for pin in cell.outputs:
                if port := outputs.get(tuple(cell.pins[pin])):
                    self._settle(port, cell.pins[pin])
                else:
                    self._declare(f"{cell.name}_{pin}", cell.pins[pin], cell)
        for whole_only in (True, False):
            for index, (name, bits) in enumerate(candidates):
                self._claim(name, bits, index < len(self.ports), whole_only)

    def _claim(self, name: str, bits: Bits, is_port: bool, whole_only: bool) -> None:
        """Give ``name`` to the nameless results that make up its bits."""
        found = [
            (start, cell)
            for start, run, cell in self.runs(bits)
            if cell and run[0] not in self.homes and run == cell.result
            if len(run) == len(bits) or not (whole_only or bits.count(run[0]) > 1)
            if len(run) == len(bits) or not (is_port and cell.is_procedural)
        ]
        # A wire that fed one part of itself from another would look like a loop to a simulator.
        if not found or (len(found) > 1 and not is_port) or any(self._feeds(bits, cell) for _, cell in found):
            return
        if not is_port:
            if len(found[0][1].result) < len(bits):
                self._declare(name, found[0][1].result, found[0][1])
                return
            name = self._fresh(name)
            self.wires[name] = bits
        for start, cell in found:
            self._settle(name, cell.result, start)
            if cell.is_procedural:
                self.registers.add(name)

    def _feeds(self, bits: Bits, cell: Cell) -> bool:
        if len(cell.result) == len(bits):
            return False
        wanted, seen, waiting = set(bits) - {"0", "1"}, {cell}, [cell]
        while waiting:
            current = waiting.pop()
            used = {bit for operand in current.operands for bit in operand}
            if used & wanted:
                return True
            sources = {self.drivers[bit] for bit in used if bit in self.drivers} - seen
            seen |= sources
            waiting += (source for source in sources if not source.is_clocked)
        return False

    def runs(self, bits: Bits) -> Iterator[tuple[int, Bits, Cell | None]]:
        """Each whole result within ``bits``, with its position and cell; and the other bits one by one."""
        start = 0
        while start < len(bits):
            cell = self.drivers.get(bits[start])
            result: Bits = cell.result if cell and not cell.is_instance else [""]
            is_whole = bits[start] == result[0] and bits[start : start + len(result)] == result
            run = result if is_whole else bits[start : start + 1]
            yield start, run, cell if is_whole else None
            start += len(run)

    def _name_shared_results(self) -> None:
        uses, sliced = Counter[Cell](), set[Cell | None]()
        outputs = [bits for name, bits in self.ports.items() if name not in self.inputs]
        for bits in [*outputs, *(operand for cell in self.cells for operand in cell.operands)]:
            for _, run, source in self.runs(bits):
                if source:
                    uses[source] += 1
                else:
                    sliced.add(self.drivers.get(run[0]))
        for cell in sorted(self.cells, key=lambda cell: cell.kind in _CHEAP):
            if cell.is_instance or not cell.outputs or cell.result[0] in self.homes:
                continue
            read = [bit for operand in cell.operands for bit in operand if isinstance(bit, int)]
            repeatable = cell.kind in _CHEAP and len(read) <= 64 and all(bit in self.homes for bit in read)
            if cell.is_procedural or cell in sliced or (uses[cell] > 1 and not repeatable):
                self._declare("state" if cell.is_clocked else "net", cell.result, cell)
