"""A Verilog-2005 module from a word-level Yosys netlist.

Yosys's own writer gives each operator a numbered wire, leaves widths to the context, and initialises
every register. This one keeps expressions whole, and gives registers their ``if`` statements back.
"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pfm_hw.export.cells import Bits, Cell, case_labels
from pfm_hw.export.expressions import Expressions, constant
from pfm_hw.export.nets import Nets

LINE_LENGTH = 110


class Branch(NamedTuple):
    condition: str
    then: list["Statement"]
    otherwise: list["Statement"]


Statement = str | Branch


def _range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def _block(statements: Sequence[Statement]) -> Iterator[str]:
    """Non-blocking assignments to different bits may go in any order, so equal conditions are joined."""
    branches: dict[str, Branch] = {}
    for statement in statements:
        if isinstance(statement, str):
            yield "  " + statement
        else:
            joined = branches.setdefault(statement.condition, Branch(statement.condition, [], []))
            joined.then.extend(statement.then)
            joined.otherwise.extend(statement.otherwise)
    for condition, then, otherwise in branches.values():
        if not then:
            condition = f"!{condition}" if condition.isidentifier() else f"!({condition})"
            then, otherwise = otherwise, []
        lines, rest = [f"if ({condition}) begin", *_block(then)], list(_block(otherwise))
        if rest and rest[0].startswith("  if (") and rest.count("  end") == 1:
            lines += ["end else " + rest[0][2:], *(line[2:] for line in rest[1:])]
        else:
            lines += ["end else begin", *rest, "end"] if rest else ["end"]
        yield from ("  " + line for line in lines)


class _Writer(Expressions):
    def kind_of(self, name: str) -> str:
        return ("reg " if name in self.nets.registers else "wire") + f" {_range(len(self.nets.wires[name]))}"

    def next_value(self, state: Bits, value: Bits) -> Iterator[Statement]:
        def change_by(run: tuple[int, Bits, Cell | None]) -> Cell | bool:
            start, bits, _ = run
            cell = self.inlined(bits)
            return cell if cell and cell.kind == "$mux" else bits != state[start : start + len(bits)]

        for change, group in groupby(self.nets.runs(value), change_by):
            runs = list(group)
            span = slice(runs[0][0], runs[-1][0] + len(runs[-1][1]))
            if isinstance(change, Cell):
                then, otherwise = (list(self.next_value(state[span], change.pins[pin])) for pin in "BA")
                yield Branch(self.of(change.pins["S"]), then, otherwise)
            elif change:
                yield f"{self.of(state[span])} <= {self.of(value[span])};"

    def clocked(self, cell: Cell) -> Iterator[Statement]:
        if cell.kind == "$dff":
            yield from self.next_value(cell.result, cell.pins["D"])
        elif cell.kind == "$memrd_v2":
            yield Branch(self.of(cell.pins["EN"]), [f"{self.of(cell.result)} <= {self.word(cell)};"], [])
        for index, part in enumerate(cell.parts):
            target = self.word(cell) + f"[{part[-1]}:{part[0]}]" * (len(cell.parts) > 1)
            write = f"{target} <= {self.of(cell.pins[f'DATA{index}'])};"
            yield Branch(self.of(cell.pins[f"EN{index}"]), [write], [])

    def case(self, cell: Cell) -> Iterator[str]:
        if case := case_labels(cell, self.nets.drivers.get):
            subject = self.of(case[0])
            labels = {constant(value, len(case[0])): pin for value, pin in sorted(case[1].items())}
        else:
            subject = "1'b1"
            labels = {self.of(cell.pins[f"S{index}"]): f"B{index}" for index in range(cell.choices)}
        yield "always @*"
        yield f"  case ({subject})"
        for label, pin in {**labels, "default": "A"}.items():
            yield f"    {label}: {self.of(cell.result)} = {self.of(cell.pins[pin])};"
        yield "  endcase"

    def outputs(self) -> Iterator[str]:
        """Those bits of the ports that are not already some cell's result."""
        for name, bits in self.nets.ports.items():
            is_home = [self.nets.homes.get(bit) == (name, index) for index, bit in enumerate(bits)]
            for driven, run in groupby(range(len(bits)), is_home.__getitem__):
                places = list(run)
                if not driven:
                    value = self.of(bits[places[0] : places[-1] + 1])
                    yield f"assign {self.select(name, places[0], len(places))} = {value};"

    def instance(self, cell: Cell) -> Iterator[str]:
        yield f"{cell.kind} {cell.name} ("
        yield from ",\n".join(f"  .{pin}({self.of(bits)})" for pin, bits in cell.pins.items()).split("\n")
        yield ");"


def module_text(name: str, module: dict[str, Any], description: str) -> str:
    """``module`` is from Yosys's JSON."""
    nets = Nets(module)
    writer = _Writer(nets)
    ports = ",\n".join(
        f"  {'input ' if port in nets.inputs else 'output'} {writer.kind_of(port)}{port}"
        for port in nets.ports
    )
    named = [cell for cell in nets.cells if not cell.is_instance and not cell.is_clocked]
    named = [cell for cell in named if cell.result[0] in nets.homes]
    clocked = [statement for cell in nets.cells if cell.is_clocked for statement in writer.clocked(cell)]
    sections = [
        [f"{writer.kind_of(wire)}{wire};" for wire in nets.wires if wire not in nets.ports]
        + [f"reg  {_range(width)}{memory} [0:{size - 1}];" for memory, width, size in nets.memories.values()],
        [f"assign {writer.of(c.result)} = {writer.formula(c)};" for c in named if not c.is_procedural]
        + list(writer.outputs()),
        *(list(writer.case(cell)) for cell in named if cell.is_procedural),
        ["always @(posedge clk) begin", *_block(clocked), "end"] if clocked else [],
        *(list(writer.instance(cell)) for cell in nets.cells if cell.is_instance),
    ]
    body = "\n\n".join("\n".join(map(_wrap, section)) for section in sections if section)
    return f"{comment(description)}module {name} (\n{ports}\n);\n{body}\nendmodule\n"


def comment(text: str) -> str:
    return "".join(f"// {line}".rstrip() + "\n" for line in text.splitlines())


def _wrap(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 6)
    return textwrap.fill(
        "  " + line, LINE_LENGTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
