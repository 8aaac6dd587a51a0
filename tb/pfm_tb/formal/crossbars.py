"""Requests and answers get through the crossbars, whatever the other ports do."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import connect

from pfm_hw.assertions import implies
from pfm_hw.channel.buffer_turns import BufferTurns
from pfm_hw.channel.slot_tracker import SlotTracker
from pfm_hw.frontend.crossbar_arbiter import CrossbarArbiter
from pfm_hw.frontend.request_queue import RequestQueue
from pfm_hw.interfaces import ROOMS
from pfm_hw.lib.bitwise import fold, named, one_hot, when
from pfm_tb.formal.harness import Harness, free, waits_at_most, waits_for_rounds


class RequestsGetIn(Harness):
    """Each port's oldest request leaves, as long as the last slot of each kind keeps coming free.

    Any other slot may be held for ever. The queues, the arbiter, and the slots and buffer of one
    pseudo-channel are real; a second always has room. Port 0 alone sends PIM requests.
    """

    def build(self, m: Module) -> None:
        device = self.device
        m.submodules.arbiter = arbiter = CrossbarArbiter(device.geometry, 2)
        m.submodules.slots = slots = SlotTracker(device)
        m.submodules.turns = turns = BufferTurns()
        queues = [self._port(m, number, arbiter, slots) for number in range(device.geometry.ports)]
        arriving = Cat(reached[0] for reached in arbiter.reached)
        header = queues[0].bus.header.shape()(
            fold(when(bit, queue.bus.header.as_value()) for bit, queue in zip(arriving, queues, strict=True))
        )
        queued = Signal(2)  # PIM requests, of at most two, as a row of ones
        m.d.comb += [
            arbiter.open.eq(Cat(turns.put.open, 1)),
            turns.put.wanted.eq(arbiter.wanted[0]),
            turns.put.granted.eq(arbiter.granted[0]),
            turns.has_reads.eq(slots.has_reads),
            turns.may_write.eq(free(m, "may_write")),
            slots.arriving.eq(arriving),
            slots.pim_room.eq(~queued[::-1]),
            slots.claim.valid.eq(arriving.any()),
            slots.claim.returns_data.eq(header.returns_data),
            slots.claim.ordered.eq(1),
            slots.claim.finished.eq(1),
        ]
        m.d.sync += [
            turns.put_goes_on.eq(turns.put.granted & free(m, "partial")),
            queued.eq(Mux(header.op.any(), Cat(1, queued[0]), queued) >> free(m, "a_run_starts")),
        ]
        in_use = self._take_any_slot(m, slots, turns)
        was_oldest = Signal(len(queues))
        m.d.sync += was_oldest.eq(Cat(queue.candidates.chosen[0] for queue in queues))
        gets_last = slots.claim.valid & (slots.claimed == Mux(header.returns_data, 0, len(in_use) - 1))
        implies(m, "only_an_oldest_request_takes_a_last_slot", gets_last, (arriving & was_oldest).any())
        # The PIM queue runs empty unless more arrives.
        promises = ~in_use[0], ~in_use[-1], ~queued[0] | header.op.any()
        for number, offer in enumerate(queue.candidates for queue in queues):
            waits_for_rounds(m, f"port{number}_gets_in", offer.insists & ~offer.chosen[0], 14, *promises)

    def _port(self, m: Module, number: int, arbiter: CrossbarArbiter, slots: SlotTracker) -> RequestQueue:
        m.submodules[f"queue{number}"] = queue = RequestQueue(self.device, 2)
        connect(m, queue.candidates, arbiter.port[number])
        new = queue.translated
        m.d.comb += [
            new.valid.eq(free(m, f"offers{number}")),
            new.payload.pc.eq(free(m, f"pc{number}")),
            new.payload.header.returns_data.eq(free(m, f"reads{number}")),
            new.payload.header.op.eq(free(m, f"for_pim{number}") & (number == 0)),
            *(getattr(queue.rooms, room).eq(Cat(getattr(slots.rooms, room), 1)) for room in ROOMS),
        ]
        return queue

    def _take_any_slot(self, m: Module, slots: SlotTracker, turns: BufferTurns) -> Value:
        """As the response arbiter may. Returns the slots in use."""
        count = len(slots.done)
        in_use, writes = (self.probe(m, f"slots.{name}", count) for name in ("in_use", "writes"))
        index = free(m, "wanted_slot", len(slots.claimed))
        leaving = when(slots.take.valid, one_hot(slots.take.index, count))
        is_due = named(m, "is_due", free(m, "tries") & (slots.done & ~leaving).bit_select(index, 1))
        is_read = named(m, "is_read", ~writes.bit_select(index, 1))
        m.d.sync += [
            slots.take.valid.eq(is_due & (~is_read | turns.take.open)),
            slots.take.index.eq(index),
            turns.take.granted.eq(is_due & is_read & turns.take.open),
            turns.take.wanted.eq(free(m, "wants_to_take")),
        ]
        return in_use


class AnswersGetOut(Harness):
    """Each port's oldest answer is fetched soon, from either of two real buffers, whatever is put there."""

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = CrossbarArbiter(self.device.geometry, 2)
        for pc in range(2):
            m.submodules[f"turns{pc}"] = turns = BufferTurns()
            holds_reads = fold(
                ready & needs_buffer & (its_pc == pc)
                for port in dut.port
                for ready, needs_buffer, its_pc in zip(port.ready, port.needs_buffer, port.pc, strict=True)
            )
            m.d.comb += [
                dut.open[pc].eq(turns.take.open),
                turns.take.wanted.eq(dut.wanted[pc]),
                turns.take.granted.eq(dut.granted[pc]),
                turns.has_reads.eq(holds_reads | free(m, f"has_reads{pc}")),
                turns.may_write.eq(free(m, f"may_write{pc}")),
            ]
            m.d.sync += [
                turns.put.wanted.eq(free(m, f"wants_to_put{pc}")),
                turns.put.granted.eq(turns.put.open & free(m, f"puts{pc}")),
                turns.put_goes_on.eq(turns.put.granted & free(m, f"partial{pc}")),
            ]
        for index, port in enumerate(dut.port):
            oldest, waiting = Signal(2, name=f"oldest{index}"), Signal(name=f"waiting{index}")
            with m.If(~waiting | port.chosen[0]):
                m.d.sync += [waiting.eq(free(m, f"offers{index}")), oldest.eq(free(m, f"next{index}", 2))]
            younger = free(m, f"younger{index}", 3)
            m.d.comb += [
                port.insists.eq(waiting),
                port.ready.eq(Cat(waiting, waiting & younger[2])),
                port.needs_buffer.eq(Cat(oldest[1], younger[1])),
                port.pc[0].eq(oldest[0]),
                port.pc[1].eq(younger[0]),
            ]
            waits_at_most(m, f"port{index}_is_served", waiting & ~port.chosen[0], 10 * len(dut.port))
