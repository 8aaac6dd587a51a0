"""The PIM request queue, which also merges requests for different banks into broadcasts."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from pfm_hw.assertions import implies
from pfm_hw.interfaces import Interfaces, carried_by, struct
from pfm_hw.lib.bitwise import named, one_hot, ones, overlaps, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.fifo import Fifo
from pfm_hw.lib.timers import countdown
from pfm_spec.bank_masks import PATTERN, needs_patterns
from pfm_spec.commands import Command
from pfm_spec.device import Device
from pfm_spec.pim import INSTRUCTION, OP_BITS, REGISTER_LINES, RUN, STEP_BITS

MERGE_WAIT = 16  # cycles; a port serves each of its pseudo-channels about every fourth


def run_layout(device: Device) -> data.StructLayout:
    """A request for a run of commands. Merged requests share all but their ``owner``."""
    wires = Interfaces(device)
    work = {"op": OP_BITS, "row": wires.row_bits, "column": wires.column_bits, "last_step": STEP_BITS}
    return data.StructLayout(
        {
            "instruction": struct(INSTRUCTION),
            "owner": data.StructLayout({"banks": wires.banks, "slot": wires.slot_bits}),
            "work": data.StructLayout({**work, "uses": REGISTER_LINES, "opens_row": 1}),
        }
    )


class PimQueue(Block):
    """PIM requests in program order.

    The newest single-bank run of MACs waits at the tail, and absorbs those that follow and differ only in
    their bank. An absorbed request is answered at once (``merged``), and the first when the run has been
    issued. Stores are never merged, since their answer promises that the data is in place.

        cycle   0         1         2            3
                request   at tail   in the FIFO  at ``head``

    Latency: three cycles, and up to MERGE_WAIT more for a single-bank run that nothing follows.
    Back-pressure: ``promised`` reserves a place, a cycle before ``request``, and needs ``room``.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = Interfaces(device)
        super().__init__(
            {
                "room": Out(1),
                "room_for_two": Out(1, init=1),
                "promised": In(1),
                "request": In(self.wires.accepted),
                "run": In(struct(RUN)),
                "instruction": In(INSTRUCTION.size),
                "merged": Out(1),
                "head": Out(stream.Signature(run_layout(device))),
                "occupied": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        depth, request, head = self.device.controller.pim_queue, self.request, self.head
        layout = run_layout(self.device)
        new = Signal(layout)
        single = named(m, "single", ~self.run.banks.any())
        named_banks = self.run.banks
        if needs_patterns(self.device.geometry):
            pattern = struct(PATTERN)(self.run.banks[: PATTERN.size])
            named_banks = Cat(when(applies, pattern.banks) for applies in pattern.quarters)
        m.d.comb += [
            new.instruction.eq(self.instruction),
            new.owner.banks.eq(Mux(single, one_hot(request.header.bank, self.wires.banks), named_banks)),
            new.owner.slot.eq(request.slot),
            new.work.op.eq(request.header.op),
            new.work.row.eq(request.header.row),
            new.work.column.eq(Cat(request.header.burst, request.header.line)),
            new.work.last_step.eq(self.run.last_step),
            new.work.uses.eq(Mux(self.run.uses.any(), self.run.uses, ones(REGISTER_LINES))),
            new.work.opens_row.eq(self.run.opens_row),
        ]
        mergeable = named(m, "mergeable", single & carried_by(new.work.op, Command.MAC))

        tail = Signal(layout)
        holding = Signal()  # ``tail`` has a run
        absorbing = Signal()  # and others may join it
        with m.If(request.valid & holding & absorbing):
            same_work = (tail.work == new.work) & (tail.instruction == new.instruction)
            m.d.comb += self.merged.eq(mergeable & same_work & ~overlaps(tail.owner.banks, new.owner.banks))
        expecting = countdown(m, "expecting", [(request.valid, MERGE_WAIT)])

        m.submodules.fifo = fifo = Fifo(depth, layout.size)
        complete = ~absorbing | ~expecting | tail.owner.banks.all()
        m.d.comb += [
            fifo.i.valid.eq(holding & ~self.merged & (request.valid | complete)),
            fifo.i.payload.eq(tail),
            head.valid.eq(fifo.o.valid),
            head.payload.eq(fifo.o.payload),
            fifo.o.ready.eq(head.ready),
        ]
        with m.If(self.merged):
            m.d.sync += tail.owner.banks.eq(tail.owner.banks | new.owner.banks)
        with m.Elif(request.valid):
            m.d.sync += [holding.eq(1), absorbing.eq(mergeable), tail.eq(new)]
        with m.Elif(fifo.i.valid):
            m.d.sync += holding.eq(0)

        reserved = Signal(range(depth + 1))  # places promised or taken
        coming = named(m, "coming", reserved + self.promised - self.merged)[: len(reserved)]
        leaves = named(m, "leaves", head.valid & head.ready)
        m.d.sync += [
            reserved.eq(coming - leaves),
            self.room_for_two.eq(Mux(leaves, coming < depth, coming < depth - 1)),
        ]
        # The depth is a power of two, so the top bit says that it is reached.
        m.d.comb += [self.room.eq(~reserved[-1]), self.occupied.eq(reserved.any())]
        implies(m, "a_promise_has_room", self.promised, self.room)
        implies(m, "a_run_has_banks", head.valid, head.payload.owner.banks.any())
