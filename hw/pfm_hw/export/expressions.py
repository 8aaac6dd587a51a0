"""Verilog expressions for nets. Each has exactly its nets' width, so no context can change its value."""

from itertools import groupby

from pfm_hw.export.cells import (
    ARITHMETIC,
    COMPARISONS,
    REDUCTIONS,
    RIGHT_SHIFTS,
    UNARY,
    Bits,
    Cell,
    constant_value,
)
from pfm_hw.export.nets import Nets

_ASSOCIATIVE = ("$and", "$or", "$xor", "$add")


def constant(value: int, width: int) -> str:
    if width == 1:
        return f"1'b{value}"
    return f"{width}'h{value:x}" if width > 16 and value > 9 else f"{width}'d{value}"


class Expressions:
    def __init__(self, nets: Nets) -> None:
        self.nets = nets

    def inlined(self, bits: Bits) -> Cell | None:
        """The nameless cell whose result is ``bits``."""
        cell = self.nets.drivers.get(bits[0])
        return cell if cell and bits[0] not in self.nets.homes and cell.result == bits else None

    def select(self, name: str, start: int, width: int) -> str:
        if width == len(self.nets.wires[name]):
            return name
        return f"{name}[{start}]" if width == 1 else f"{name}[{start + width - 1}:{start}]"

    def of(self, bits: Bits) -> str:
        if cell := self.inlined(bits):
            return self.formula(cell)
        homes, parts, start = self.nets.homes, [], 0
        while start < len(bits):
            end, cell = start + 1, self.nets.drivers.get(bits[start])
            if bits[start] in homes:
                name, index = homes[bits[start]]
                while end < len(bits) and homes.get(bits[end]) == (name, index + end - start):
                    end += 1
                parts.append(self.select(name, index, end - start))
            elif cell:
                end = start + len(cell.result)
                parts.append(self.formula(cell))
            else:
                while end < len(bits) and bits[end] not in homes and bits[end] not in self.nets.drivers:
                    end += 1
                parts.append(constant(constant_value(bits[start:end]), end - start))
            start = end
        runs = [(part, len(list(run))) for part, run in groupby(reversed(parts))]
        texts = [part if count == 1 else f"{{{count}{{{part}}}}}" for part, count in runs]
        return texts[0] if len(texts) == 1 else f"{{{', '.join(texts)}}}"

    def operand(self, bits: Bits, within: str) -> str:
        """In brackets, unless it binds tightly enough for the operator ``within``."""
        cell = self.inlined(bits)
        is_plain = (
            not cell
            or cell.kind == "$memrd_v2"
            or cell.kind == within in _ASSOCIATIVE
            or (cell.kind == "$not" and within not in (*UNARY, *REDUCTIONS))
            or (cell.kind in RIGHT_SHIFTS and self._is_indexed(cell))
        )
        return self.of(bits) if is_plain else f"({self.of(bits)})"

    def _is_indexed(self, shift: Cell) -> bool:
        """Whether a shift picks one bit of a whole wire, and cannot fall off its end."""
        word = shift.pins["A"]
        is_wire = word[0] in self.nets.homes and self.of(word) in self.nets.wires
        return is_wire and len(shift.result) == 1 and len(word) == 1 << len(shift.pins["B"])

    def formula(self, cell: Cell) -> str:
        kind, pins = cell.kind, cell.pins

        def side(pin: str) -> str:
            return self.operand(pins[pin], kind)

        if kind in COMPARISONS and cell.is_signed:
            return f"$signed({self.of(pins['A'])}) {COMPARISONS[kind]} $signed({self.of(pins['B'])})"
        if operator := {**ARITHMETIC, **COMPARISONS, "$shl": "<<"}.get(kind):
            return f"{side('A')} {operator} {side('B')}"
        if kind == "$logic_not" and len(pins["A"]) > 1:
            return f"{side('A')} == {constant(0, len(pins['A']))}"
        if operator := {**UNARY, **REDUCTIONS}.get(kind):
            return operator + side("A")
        if kind in RIGHT_SHIFTS:
            if self._is_indexed(cell):
                return f"{side('A')}[{self.of(pins['B'])}]"
            if len(cell.result) == 1:
                return f"|({side('A')} & ({len(pins['A'])}'d1 << {side('B')}))"
            return f"{side('A')} >> {side('B')}"
        if kind == "$mux":
            chained = self.inlined(pins["A"])
            otherwise = self.of(pins["A"]) if chained and chained.kind == kind else side("A")
            return f"{side('S')} ? {side('B')} : {otherwise}"
        if kind == "$memrd_v2":
            return self.word(cell)
        raise NotImplementedError(f"{cell.name}: no Verilog form for {kind}")

    def word(self, port: Cell) -> str:
        """The word that a memory port addresses."""
        memory, *_ = self.nets.memories[port.parameters["MEMID"].removeprefix("\\")]
        return f"{memory}[{self.of(port.pins['ADDR'])}]"
