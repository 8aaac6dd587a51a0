"""The requests that a pseudo-channel has accepted and not yet answered."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out, connect, flipped

from pfm_hw.assertions import implies
from pfm_hw.channel.rooms import Rooms
from pfm_hw.interfaces import ROOMS, Interfaces, by_port, outputs
from pfm_hw.lib.bitwise import (
    covers,
    fold,
    index_of,
    lowest,
    named,
    one_hot,
    ones,
    overlaps,
    round_robin,
    when,
)
from pfm_hw.lib.block import Block
from pfm_hw.lib.register_file import RegisterFile
from pfm_hw.lib.sliced import SlicedField
from pfm_spec.bits import log2
from pfm_spec.device import Device
from pfm_spec.request import Status


class SlotTracker(Block):
    """Hands out slots, notes when each is done, and offers each port those that need not wait for their turn.

    Writes have the upper ``write_lines`` slots. Reads have the rest, and borrow all but two of the writes'.
    Each kind has one slot that goes last: ``spare`` says that another is free.

    Latency: a read shows in ``done`` with its last burst, and any other slot a cycle after it finishes.
    An offer follows ``done`` by one cycle, unless it is deferred, and ``answer`` follows ``take`` by one.
    Back-pressure: ``claim`` needs room of its kind in the cycle before, and a write may not follow a write.
    An offer stands until it is accepted.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = wires = Interfaces(device)
        index, ports = wires.index_bits, device.geometry.ports
        super().__init__(
            {
                "arriving": In(ports),  # a bit for each port: ``claim.valid``, but earlier in the cycle
                "pim_room": In(2),
                "rooms": Out(outputs(**dict.fromkeys(ROOMS, 1))),
                # With ``finished``, it needs no command.
                "claim": In(
                    outputs(
                        valid=1, returns_data=1, port=range(ports), ordered=1, answer=wires.answer, finished=1
                    )
                ),
                "claimed": Out(index),
                "issued": In(outputs(valid=1, index=index)),
                "returned": In(outputs(valid=1, index=index, last=1, error=1)),
                "done": Out(wires.slots),
                "offers": Out(wires.offers),
                "take": In(outputs(valid=1, index=index)),
                "answer": Out(wires.answer),
                "defers_reads": In(1),  # those that finish meanwhile
                "has_reads": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        claim, returned, count = self.claim, self.returned, self.wires.slots

        def bit(name: str, event: Signal) -> Signal:
            return named(m, name, when(event.valid, one_hot(event.index, count)))

        taken, issued, filled = bit("taken", self.take), bit("issued", self.issued), bit("filled", returned)
        in_use, writes, finished, damaged = (
            Signal(count, name=name) for name in ("in_use", "writes", "finished", "damaged")
        )
        claimed = Signal(count)
        in_use_next = named(m, "in_use_next", in_use & ~taken | claimed)
        writes_next = named(m, "writes_next", writes & ~taken | when(~claim.returns_data, claimed))
        self._claim(m, claimed, ~in_use, ~in_use_next)
        m.d.comb += self.done.eq(finished | when(returned.valid & returned.last, filled))
        with m.If(claim.valid | self.take.valid):
            m.d.sync += [
                in_use.eq(in_use_next),
                writes.eq(writes_next),
                self.has_reads.eq(overlaps(in_use_next, ~writes_next)),
            ]
        with m.If(claim.valid | self.take.valid | self.issued.valid | returned.valid):
            m.d.sync += finished.eq(self.done & ~taken | issued | when(claim.finished, claimed))
        with m.If(returned.valid & returned.error | damaged.any()):
            m.d.sync += damaged.eq(damaged & ~taken | when(returned.error, filled))
        implies(m, "a_claim_finds_a_slot", claim.valid, overlaps(claimed, ~in_use))
        implies(m, "only_done_slots_are_taken", self.take.valid, covers(finished, taken))
        implies(m, "only_slots_in_use_are_done", self.done.any(), covers(in_use, self.done))
        self._offer(m, claimed, writes)

        m.submodules.answers = answers = RegisterFile(count, self.wires.answer.size)
        was_damaged = Signal()
        m.d.sync += was_damaged.eq(overlaps(damaged, taken))
        m.d.comb += [
            answers.write_enable.eq(claim.valid),
            answers.write_address.eq(self.claimed),
            answers.write_data.eq(claim.answer),
            answers.read_enable.eq(self.take.valid),
            answers.read_address.eq(self.take.index),
            self.answer.eq(answers.read_data),
        ]
        with m.If(was_damaged):
            m.d.comb += self.answer.status.eq(Status.UNCORRECTABLE)

    def _claim(self, m: Module, claimed: Signal, free: Value, free_next: Value) -> None:
        claim, count = self.claim, self.wires.slots
        choices = {}
        m.submodules.rooms = rooms = Rooms(len(self.arriving))
        connect(m, rooms.rooms, flipped(self.rooms))
        m.d.comb += [rooms.arriving.eq(self.arriving), rooms.pim_room.eq(self.pim_room)]
        for kind, first, end, last in (
            ("read", 1, count - 2, 0),
            ("write", self.device.controller.read_lines, count - 1, count - 1),
        ):
            usual = (1 << end) - (1 << first)
            choices[kind] = Mux(overlaps(free, usual), lowest(free & usual), 1 << last)
            left = named(m, f"{kind}s_left", free_next & usual)
            flags = {"one": left.any(), "two": left != lowest(left), "last": free_next[last]}
            for name, flag in flags.items():
                kept = Signal(init=name != "two" or end - first > 1, name=f"{kind}_has_{name}")
                m.d.comb += getattr(getattr(rooms, kind), name).eq(kept)
                with m.If(claim.valid | self.take.valid):
                    m.d.sync += kept.eq(flag)
        with m.If(claim.valid):
            choice = named(m, "choice", Mux(claim.returns_data, choices["read"], choices["write"]))
            m.d.comb += [claimed.eq(choice), self.claimed.eq(index_of(choice))]

    def _offer(self, m: Module, claimed: Value, writes: Value) -> None:
        """Fill one port's empty offer a cycle. A port's slots go in rounds, so that none is passed over."""
        claim, count = self.claim, self.wires.slots
        offers = by_port(self.offers)
        port = SlicedField("port", log2(len(offers)), count)
        with m.If(claim.valid):
            for k, plane in enumerate(port.planes):
                m.d.sync += plane.eq(plane & ~claimed | when(claim.port[k], claimed))
        unoffered = Signal(count)
        this_round = Signal(count)
        released = Signal(count)  # no later batch of writes defers these again
        may_go = named(m, "may_go", self.done & Mux(self.defers_reads, writes | released, ones(count)))
        m.d.sync += released.eq(may_go)
        waiting = named(m, "waiting", may_go & unoffered)
        of_port = [waiting & slots for slots in port.decode(m, "of_port", slice(None))]
        asking = Signal(len(offers))
        with m.If(waiting.any()):
            m.d.comb += asking.eq(Cat(slots.any() for slots in of_port) & ~Cat(o.valid for o in offers))
        turn = round_robin(m, "turn", asking, asking.any())
        own = named(m, "own", fold(map(when, turn, of_port)))
        pool = named(m, "pool", Mux(overlaps(own, this_round), own & this_round, own))
        offered = named(m, "offered", when(turn.any(), lowest(pool)))
        slot = named(m, "offered_slot", when(turn.any(), Cat(index_of(offered), overlaps(offered, writes))))
        with m.If(turn.any()):
            m.d.sync += this_round.eq((this_round | pool) & ~offered)
        with m.If(claim.valid | turn.any()):
            m.d.sync += unoffered.eq(unoffered & ~offered | when(~claim.ordered, claimed))
        for is_next, offer in zip(turn, offers, strict=True):
            m.d.sync += offer.valid.eq(is_next | offer.valid & ~offer.ready)
            with m.If(is_next):
                m.d.sync += offer.payload.eq(slot)
