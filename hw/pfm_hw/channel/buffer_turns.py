"""Who may use a pseudo-channel's buffer."""

from amaranth import Module, Signal
from amaranth.lib.wiring import In, Out

from pfm_hw.interfaces import TURN
from pfm_hw.lib.bitwise import named
from pfm_hw.lib.block import Block
from pfm_hw.lib.timers import stopwatch

LONGEST_HOLD = 15  # cycles


class BufferTurns(Block):
    """Keeps each lane of the buffer to two accesses a cycle, of which at most one reads.

    There are four users. A burst from the DRAM cannot wait. A port's ``put`` or ``take`` of a line needs both
    lanes for two cycles, and the two exclude each other. A write command reads a burst, so it is held for a
    take; and for a put if bursts are still returning.

    The buffer is open unasked to puts while there are no reads, and else to takes while no write can go.
    When both are asked for, they alternate. After LONGEST_HOLD, both wait for a write command's turn.

    Latency: none. What is open in one cycle is ``granted``, and starts, in the next.
    Back-pressure: ``open`` and ``hold_writes``.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "put": In(TURN),
                "take": In(TURN),
                "put_goes_on": In(1),  # for a third cycle, the next, to store byte enables
                "has_reads": In(1),  # slots are in use that will be taken
                "may_write": In(1),  # a write command can be chosen in this cycle, unless it is held
                "bursts_due": In(1),
                "hold_writes": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        put, take = self.put, self.take
        took_last = Signal()
        write_is_owed = Signal()
        putting = named(m, "putting", put.granted | self.put_goes_on)
        free = named(m, "free", ~putting & ~take.granted & ~write_is_owed)
        puts_next = named(m, "puts_next", put.wanted & (took_last | ~take.wanted))
        takes_next = named(m, "takes_next", take.wanted & ~puts_next)
        # A turn passes even if no port uses it, so that neither crossbar waits for the other.
        with m.If(take.granted | put.granted | free & (puts_next | takes_next)):
            m.d.sync += took_last.eq(take.granted | free & takes_next)
        held_up = named(m, "held_up", self.may_write & self.hold_writes)
        m.d.sync += write_is_owed.eq(stopwatch(m, "held_too_long", held_up, LONGEST_HOLD, 4) & held_up)
        m.d.comb += [
            put.open.eq(free & (puts_next | ~self.has_reads)),
            take.open.eq(free & ~puts_next & self.has_reads & (take.wanted | ~self.may_write)),
            self.hold_writes.eq(
                take.granted | free & takes_next | self.bursts_due & (putting | free & puts_next)
            ),
        ]
