"""A port's response side."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from pfm_hw.assertions import implies
from pfm_hw.frontend.crossbar_arbiter import candidates
from pfm_hw.interfaces import BURST_WIDTH, LANES, Interfaces, is_write, pin_group, pins_under
from pfm_hw.lib.bitwise import named, one_hot, select, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.window import Window
from pfm_spec.device import BURSTS_PER_LINE, Device

WINDOW = 4  # answers that wait to be fetched
# Five cover the way from a choice to the pins, and the rest let later answers be fetched first. With fewer
# than four of those, a port that takes two lines running from each PC can settle at 0.9 of its rate.
LINES = 9


class ResponseQueue(Block):
    """Fetches due answers in any order, and gives them out in the order that they fell due.

    Each gets the next *position* in a ring of lines. Bursts that its request left out are zeros.

        cycle   0     1        2          3                   4           5
                due   chosen   ``take``   answer, low half    high half   ``response``

    With ``split``, unordered answers carry no data and go past the ring, and ordered ones leave only in a
    cycle with ``wants_ordered``. So neither kind can hold up the other, and ``response.ready`` must be high.

    Latency: as above, at one answer a cycle.
    Back-pressure: an answer is fetched only once its line is free.
    """

    def __init__(self, device: Device, split: bool = False, window: int = WINDOW, lines: int = LINES) -> None:
        self.wires = wires = Interfaces(device)
        self.split, self.depth, self.lines, geometry = split, window, lines, device.geometry
        super().__init__(
            {
                "due": In(stream.Signature(wires.due)),
                "ordered_room": Out(1),
                "candidates": Out(candidates(geometry, window)),
                "take": Out(wires.slot_bits),
                "fetched": In(wires.fetched).array(geometry.pcs),
                "response": Out(pin_group(pins_under("response"))),
                **({"wants_ordered": In(1)} if split else {}),
            }
        )

    def build(self, m: Module) -> None:
        due, offer = self.due, self.candidates
        position = data.StructLayout({"line": range(self.lines), "lap": 1})
        layout = data.StructLayout({"place": self.wires.place, "in_ring": 1, "position": position})
        m.submodules.window = window = Window(layout, self.depth)
        newest = Signal(position)
        oldest = Signal(position)

        def has_its_line(its: Any) -> Value:
            return Value.cast((its.lap == oldest.lap) ^ (its.line < oldest.line))

        new = window.i.payload
        ready = Cat(~entry.in_ring | has_its_line(entry.position) for entry in window.entries)
        m.d.comb += [
            window.i.valid.eq(due.valid),
            due.ready.eq(window.i.ready),
            new.place.eq(due.payload.place),
            new.in_ring.eq(due.payload.ordered if self.split else 1),
            new.position.eq(newest),
            offer.ready.eq(window.valid & ready),
            offer.needs_buffer.eq(~Cat(is_write(entry.place.slot) for entry in window.entries)),
            offer.insists.eq(offer.ready[0]),
            *(pc.eq(entry.place.pc) for pc, entry in zip(offer.pc, window.entries, strict=True)),
            window.chosen.eq(offer.chosen),
            self.take.eq(window.left.payload.place.slot),
        ]
        enters = named(m, "enters", due.valid & due.ready & new.in_ring)
        leaves = self._receive(m, window, oldest.line)
        for its, advances in ((newest, enters), (oldest, leaves)):
            with m.If(advances & (its.line == self.lines - 1)):
                m.d.sync += [its.line.eq(0), its.lap.eq(~its.lap)]
            with m.Elif(advances):
                m.d.sync += its.line.eq(its.line + 1)
        inside = Signal(range(self.lines + self.depth + 1))
        if self.split:  # an entry is kept for the answers that go past the ring
            m.d.sync += inside.eq(inside + enters - leaves)
        m.d.comb += self.ordered_room.eq(inside < self.lines + self.depth - 1)

    def _receive(self, m: Module, window: Window, oldest: Value) -> Value:
        """Returns whether the answer in the line ``oldest`` leaves."""
        response, leaves = self.response, Signal()
        # For each half of a line: whether it arrives now, and for which entry.
        arrives = [Signal(name=f"{half}_arrives") for half in ("low", "high")]
        entries = [Signal(window.layout, name=f"{half}_entry") for half in ("low", "high")]
        answers = [fetched.answer for fetched in self.fetched]
        answer = self.wires.answer(select(m, "answer", entries[0].place.pc, answers))
        high_bursts = Signal(LANES)
        m.d.sync += [arrives[0].eq(window.left.valid), arrives[1].eq(arrives[0] & entries[0].in_ring)]
        with m.If(window.left.valid):
            m.d.sync += entries[0].eq(window.left.payload)
        with m.If(arrives[0]):
            m.d.sync += [entries[1].eq(entries[0]), high_bursts.eq(answer.bursts[LANES:])]

        def through_ring(name: str, half: int, incoming: Value) -> Value:
            memory: Memory[int, Value] = Memory(shape=len(incoming), depth=self.lines, init=[])
            m.submodules[name] = memory
            write, read = memory.write_port(), memory.read_port(domain="comb")
            m.d.comb += [
                write.en.eq(arrives[half] & entries[half].in_ring),
                write.addr.eq(entries[half].position.line),
                write.data.eq(incoming),
                read.addr.eq(oldest),
            ]
            return Value.cast(read.data)

        header, header_pins = Cat(answer.tag, answer.status), Cat(response.tag, response.status)
        m.d.comb += header_pins.eq(through_ring("headers", 0, header))
        has_burst = Cat(answer.bursts[:LANES], high_bursts)
        for burst in range(BURSTS_PER_LINE):
            half, lane = divmod(burst, LANES)
            sources = [fetched.lanes[lane] for fetched in self.fetched]
            incoming = when(has_burst[burst], select(m, f"fetched{burst}", entries[half].place.pc, sources))
            m.d.comb += response.data.word_select(burst, BURST_WIDTH).eq(
                through_ring(f"burst{burst}", half, incoming)
            )

        filled = Signal(self.lines)
        filling = named(m, "filling", when(arrives[1], one_hot(entries[1].position.line, self.lines)))
        head = named(m, "head", one_hot(oldest, self.lines))
        has_head = named(m, "has_head", (filled & head).any())
        m.d.sync += filled.eq(filled & ~when(leaves, head) | filling)
        implies(m, "an_answer_fills_a_free_line", arrives[1], ~(filled & filling).any())
        if not self.split:
            m.d.comb += [response.valid.eq(has_head), leaves.eq(has_head & response.ready)]
            return leaves
        passes = Signal()
        passing = Signal(len(header))
        m.d.sync += [passes.eq(arrives[0] & ~entries[0].in_ring), passing.eq(header)]
        m.d.comb += [leaves.eq(has_head & self.wants_ordered & ~passes), response.valid.eq(leaves | passes)]
        with m.If(passes):
            m.d.comb += [header_pins.eq(passing), response.data.eq(0)]
        return leaves
