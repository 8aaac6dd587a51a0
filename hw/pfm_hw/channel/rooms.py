"""What a pseudo-channel has room for."""

from amaranth import Module, Mux
from amaranth.lib.wiring import In, Out

from pfm_hw.interfaces import ROOMS, outputs
from pfm_hw.lib.bitwise import named
from pfm_hw.lib.block import Block


class Rooms(Block):
    """A request is chosen a cycle before it claims a slot, so the room allows for one that is arriving now.

    Each kind has ``one`` or ``two`` usual slots free, and perhaps its ``last``. The request arbiter's whole
    cycle follows this, so the inputs come straight from registers.

    Latency: none.
    Back-pressure: none.
    """

    def __init__(self, ports: int) -> None:
        free = outputs(one=1, two=1, last=1)
        super().__init__(
            {
                "arriving": In(ports),
                "read": In(free),
                "write": In(free),
                "pim_room": In(2),  # for one request, and for two
                "rooms": Out(outputs(**dict.fromkeys(ROOMS, 1))),
            }
        )

    def build(self, m: Module) -> None:
        arriving = named(m, "arriving_any", self.arriving.any())
        rooms, read, write = self.rooms, self.read, self.write
        m.d.comb += [
            rooms.pim.eq(self.pim_room.bit_select(arriving, 1)),
            rooms.read_spare.eq(Mux(arriving, read.two, read.one)),
            rooms.write_spare.eq(Mux(arriving, write.two, write.one)),
            rooms.read.eq(Mux(read.last, read.one | ~arriving, rooms.read_spare)),
            # If a write is arriving, it has the buffer, and that keeps the next one out. A room that came
            # and went with other ports' reads might never meet an open buffer.
            rooms.write.eq(write.last | rooms.write_spare),
        ]
