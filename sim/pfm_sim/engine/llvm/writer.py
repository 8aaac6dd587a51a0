"""One cycle of a netlist, as an LLVM function."""

from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import ir

from pfm_hw.export.cells import Bits
from pfm_sim.engine.llvm.code import OFFSET, Code, Value, is_vector, width_of
from pfm_sim.engine.llvm.layout import UNUSED_BYTES, Region, StateLayout
from pfm_sim.engine.llvm.machine import FUNCTION, Effort, object_code
from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.nodes import WORD, LogicNode, stored_bytes
from pfm_sim.engine.llvm.operands import Operands
from pfm_sim.engine.llvm.operators import operate
from pfm_sim.engine.llvm.schedule import Branch, LogicSchedule, Step, Update, Write

GUARDS_A_BRANCH = 16


class Chunk(NamedTuple):
    """Bytes to be stored, or the address to copy them from."""

    value: Value
    size: int
    is_address: bool


class Store(NamedTuple):
    """Chunks that go end to end, from ``offset`` bytes after each enabled lane's ``address``."""

    enabled: Value
    address: Value
    offset: int
    chunks: list[Chunk]


def plain_code(netlist: Netlist, layout: StateLayout, effort: Effort = "plain") -> bytes:
    module = ir.Module()
    cycle_function(module, FUNCTION, netlist, layout, netlist.sinks)
    return object_code(str(module), effort)


def cycle_function(
    module: ir.Module, name: str, netlist: Netlist, layout: StateLayout, sinks: list[LogicNode]
) -> ir.Function:
    """Of the ``sinks``, it checks the guards, sets the output pins, and gives the state its clock edge."""
    writer = Writer(Code(module, name, netlist.lanes), netlist, layout, sinks)
    writer.cycle()
    return writer.code.finish()


class Writer(Operands):
    def __init__(self, code: Code, netlist: Netlist, layout: StateLayout, sinks: list[LogicNode]) -> None:
        super().__init__(code, netlist, layout)
        self.schedule = LogicSchedule(netlist, sinks)
        self.blocks = self.schedule.blocks
        self._guards_left = sum(node.kind == "$guard" for node in sinks)
        self._differences: dict[str, Value] = {}  # from guards that await their branch, by type
        self._known_enabled: set[LogicNode] = set()  # registers behind a branch on their own enable

    def cycle(self) -> None:
        self.block(None)
        fetched = {copy: list(self.stores(copy, by_value=True)) for copy in self.schedule.prefetched}
        for copy in self.schedule.copies:
            if copy in fetched:
                for store in fetched[copy]:
                    self.put(*store)
            else:
                self.step(copy)

    def block(self, branch: Branch | None) -> None:
        for step in self.blocks.get(branch, ()):
            self.step(step)

    def step(self, step: Step) -> None:
        if isinstance(step, LogicNode):
            if step.by_address or not step.is_clocked:
                self.results[step] = self.evaluate(step)
        elif isinstance(step, Write):
            self.write(step.register, step.register in self._known_enabled)
        elif step in self.blocks:
            for register in self.schedule.read_after(step) if step.is_written_in_parts else ():
                self.keep(register)
            with self.code.if_any(self.enabled(step.nodes[0], step.enables)):
                self._known_enabled.update(() if step.nodes[0].repeated else step.nodes)
                self.block(step)
                self.update(step)
        else:
            self.update(step)

    def evaluate(self, node: LogicNode) -> Value:
        code, kind = self.code, node.kind
        if node.is_clocked:
            return self.starts(self.layout.register(node), node.repeated)
        if kind == "$input":
            start = code.offset(self.layout.pins[node.name])
            return (
                start
                if node.by_address
                else code.load(start, 0, code.type(self.netlist.container(len(node.result), False), False))
            )
        if kind == "$memrd_v2":
            return self.word_address(node)
        if kind == "$mux":
            select = self.value(node.pins["S"], node.repeated)
            return code.select(select, self.arm(node, "B", select), self.arm(node, "A", code.negated(select)))
        if kind == "$pmux":
            chosen = self.data(node, "A")
            for index in range(node.choices):
                select = self.value(node.pins[f"S{index}"], node.repeated)
                chosen = code.select(select, self.data(node, f"B{index}"), chosen)
            return chosen
        names = node.data_pins()
        if kind == "$table":
            return self.look_up(node, code.resized(self.value(node.pins["S"], False), OFFSET))
        if kind == "$feed" and len(node.result) == 1:
            mask = self.value([node.pins[name][0] for name in names], False)
            return code.flags(mask)
        if kind == "$feed":
            size = OFFSET if node.by_address else self.netlist.container(len(node.result), True)
            return code.vector([code.resized(self.data(node, name), size) for name in names])
        return operate(node, self)

    def look_up(self, node: LogicNode, index: Value) -> Value:
        code, build, names = self.code, self.code.build, node.data_pins()
        inner = self.netlist.across_lanes([node.pins[name] for name in names])
        if inner is None or len(names) > code.lanes:
            choices = "table", *(tuple(node.pins[name]) for name in names)
            table = code.once(choices, lambda: code.table([self.data(node, name) for name in names]))
            return build.load(build.gep(table, [index]))
        if node.by_address:
            return code.lanes_of(self.address(inner, True))(index)
        found = code.constant(0, self.netlist.container(len(inner), False))
        for start in range(0, len(inner), self.netlist.lane_word):
            lanes = code.resized(
                self.value(inner[start:][: self.netlist.lane_word], True), self.netlist.lane_word
            )
            word = code.resized(code.lanes_of(lanes)(index), width_of(found))
            found = build.or_(found, build.shl(word, code.like(word, start)))
        return found

    def data(self, node: LogicNode, pin: str) -> Value:
        """What a node passes on: by address, if its result is."""
        form = self.address if node.by_address else self.value
        return form(node.pins[pin], node.repeated and node.kind != "$feed")

    def arm(self, mux: LogicNode, pin: str, is_chosen: Value) -> Value:
        def compute() -> Value:
            self.block((mux, pin))
            return self.data(mux, pin)

        return self.code.only_if_any(is_chosen, compute) if (mux, pin) in self.blocks else self.data(mux, pin)

    def enabled(self, node: LogicNode, enables: Bits) -> Value:
        """The lanes in which any of a node's enables is active; all, if it has none."""
        are_low = self.equals(enables, 0, node.repeated)
        return are_low if node.acts_when_low or not enables else self.code.negated(are_low)

    def starts(self, region: Region, repeated: bool) -> Value:
        if not repeated:
            return self.code.offset(region.start)
        starts = [region.start + lane * region.stride for lane in range(self.code.lanes)]
        return ir.Constant(self.code.type(OFFSET, True), starts)

    def word_address(self, port: LogicNode) -> Value:
        build = self.code.build
        index = self.code.resized(self.value(port.pins["ADDR"], port.repeated), OFFSET)
        offset = build.mul(index, self.code.like(index, self.layout.word_bytes[port.memory]))
        return build.add(self.starts(self.layout.memories[port.memory], port.repeated), offset)

    def update(self, update: Update) -> None:
        code, first = self.code, update.nodes[0]
        if first.kind == "$guard":
            self.guard(first)
        elif first.kind == "$probe":
            value = self.value(first.pins["A"], first.repeated)
            size = self.netlist.container(max(len(first.pins["A"]), 2), first.repeated)
            code.store(code.offset(self.layout.pins[first.name]), 0, code.resized(value, size))
        elif not update.is_written_in_parts:
            for store in self.stores(update, by_value=False):
                self.put(*store)

    def write(self, register: LogicNode, is_enabled: bool) -> None:
        code, new = self.code, self.data(register, "D")
        self.keep(register)
        if register.enables and not is_enabled:
            sides = (self.results[register], new) if register.acts_when_low else (new, self.results[register])
            new = code.select(self.value(register.enables, register.repeated), *sides)
        stored = new if register.repeated else code.resized(new, self.netlist.stored_width(register))
        code.store(code.offset(self.layout.register(register).start), 0, stored)

    def guard(self, node: LogicNode) -> None:
        build = self.code.build
        difference = build.xor(*(self.value(node.pins[pin], node.repeated) for pin in "AB"))
        earlier = self._differences.get(str(difference.type))
        self._differences[str(difference.type)] = build.or_(earlier, difference) if earlier else difference
        self._guards_left -= 1
        if self._guards_left % GUARDS_A_BRANCH == 0:
            while self._differences:
                self.code.return_if_any(self._differences.popitem()[1], False)

    def stores(self, update: Update, by_value: bool) -> Iterator[Store]:
        """With ``by_value`` the data is loaded now, so that its source may be overwritten first."""
        node = update.nodes[0]
        enabled = self.enabled(node, update.enables)

        def chunks(bits: Bits) -> list[Chunk]:
            return list(self.chunks(bits, node.repeated, by_value))

        if node.kind == "$output":
            bits = node.pins["A"] + ["0"] * (-len(node.pins["A"]) % WORD)
            yield Store(enabled, self.code.offset(self.layout.pins[node.name]), 0, chunks(bits))
        elif node.kind == "$memwr_v2":
            address, offset = self.word_address(node), 0
            for index, part in enumerate(node.parts):
                data = chunks(node.pins[f"DATA{index}"])
                yield Store(self.enabled(node, node.pins[f"EN{index}"]), address, offset, data)
                offset += stored_bytes(len(part))
        elif by_value and node.kind != "$memrd_v2":
            yield Store(enabled, self.results[node], 0, chunks(node.pins["D"]))
        else:
            source = self.word_address(node) if node.kind == "$memrd_v2" else self.data(node, "D")
            yield Store(enabled, self.results[node], 0, [Chunk(source, stored_bytes(len(node.result)), True)])

    def chunks(self, bits: Bits, vector: bool, by_value: bool) -> Iterator[Chunk]:
        while bits:
            if not by_value and (length := self.netlist.stored_run(bits)):
                yield Chunk(self.address(bits, vector), stored_bytes(length), True)
            else:
                length = min(len(bits), WORD)
                size = stored_bytes(length)
                yield Chunk(self.code.resized(self.value(bits[:length], vector), 8 * size), size, False)
            bits = bits[length:]

    def put(self, enabled: Value, address: Value, offset: int, chunks: list[Chunk]) -> None:
        code = self.code
        is_small = sum(chunk.size for chunk in chunks) <= UNUSED_BYTES
        if is_small and not is_vector(enabled) and not isinstance(enabled, ir.Constant):
            # Storing it somewhere else costs less than a mispredicted branch.
            address = code.select(enabled, address, code.offset(self.layout.unused - offset))
            enabled = code.like(enabled, 1)
        target, values = code.lanes_of(address), [code.lanes_of(chunk.value) for chunk in chunks]
        with code.each_lane(enabled) as lane:
            for value, (_, size, is_address) in zip(values, chunks, strict=True):
                kind = ir.VectorType(ir.IntType(WORD), size // 8) if size > 8 else ir.IntType(8 * size)
                code.store(
                    target(lane), offset, code.load(value(lane), 0, kind) if is_address else value(lane)
                )
                offset += size
