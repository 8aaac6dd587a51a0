"""Proofs about a port's queues and the crossbars' arbiter.

The solver may mark any one request. Since no queue looks at the mark, what holds for it holds for all.
"""

from operator import attrgetter
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from pfm_hw.assertions import implies
from pfm_hw.channel.slot_tracker import SlotTracker
from pfm_hw.frontend.answer_order import AnswerOrder
from pfm_hw.frontend.request_queue import RequestQueue
from pfm_hw.frontend.response_queue import ResponseQueue
from pfm_hw.interfaces import ROOMS
from pfm_hw.lib.bitwise import lowest, named, overlaps, when
from pfm_hw.lib.lanes import Lanes
from pfm_spec.bits import log2
from pfm_tb.formal.harness import Harness, any_constant, free, waits_at_most, waits_for_rounds, wires_of


def follow_mark(
    m: Module, name: str, enters: Value, leaves: Value, leaves_marked: Value, most: int
) -> tuple[Value, Value]:
    """Assert that the marked entry leaves once, just after all that entered before it.

    Returns whether an entry that enters now is the marked one, and whether that is inside.
    """
    used, inside = Signal(name=f"{name}_used"), Signal(name=f"{name}_inside")
    ahead = Signal(range(most + 1), name=f"{name}_ahead")
    marks = named(m, f"{name}_marks", free(m, f"{name}_chosen") & ~used)
    m.d.sync += ahead.eq(ahead + (enters & ~marks & ~used) - (leaves & ahead.any()))
    with m.If(enters & marks):
        m.d.sync += [used.eq(1), inside.eq(1)]
    with m.Elif(leaves & ~ahead.any()):
        m.d.sync += inside.eq(0)
    implies(m, f"{name}_leave_once_and_in_order", leaves, leaves_marked == (inside & ~ahead.any()))
    return marks, inside


def _any_arbiter(m: Module, candidates: Any) -> Value:
    """It chooses any ready entry or none. Returns whether the oldest is not passed over."""
    ready = candidates.ready
    m.d.comb += candidates.chosen.eq(lowest(named(m, "allowed", ready & free(m, "any_choice", len(ready)))))
    return Value.cast(~ready[0] | candidates.chosen[0])


def _offer_requests(m: Module, queue: RequestQueue) -> Value:
    new = queue.translated
    m.d.comb += [
        new.valid.eq(free(m, "offers")),
        new.payload.pc.eq(free(m, "pc")),
        new.payload.header.ordered.eq(free(m, "ordered")),
    ]
    _any_arbiter(m, queue.candidates)
    return named(m, "enters", new.valid & new.ready)


class RequestsLeave(Harness):
    """A port's requests for one pseudo-channel leave once, in order and with their own data. None is left
    behind while the oldest keeps leaving.
    """

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = RequestQueue(self.device, 3)
        enters, new, watched = _offer_requests(m, dut), dut.translated.payload, any_constant(m, "watched_pc")
        m.d.comb += [getattr(dut.rooms, name).eq(free(m, name, 2)) for name in ROOMS]
        sends, second, second_marked = Signal(), Signal(), Signal()
        leaves = named(m, "leaves", sends & (dut.order.place.pc == watched))
        marked = dut.bus.header.tag[0]
        marks, inside = follow_mark(m, "requests", enters & (new.pc == watched), leaves, marked, 5)
        mark = marks & (new.pc == watched)
        m.d.comb += [
            new.header.ordered.eq(0),
            new.header.returns_data.eq(free(m, "returns_data")),
            new.header.has_data.eq(1),
            new.header.tag.eq(mark),
            dut.line.data.eq(Cat(mark, Const(0, len(dut.bus.low) - 1), mark)),
        ]
        m.d.sync += [sends.eq(dut.candidates.chosen.any()), second.eq(sends), second_marked.eq(marked)]
        implies(m, "the_low_half_is_its_own", sends, dut.bus.low[0] == marked)
        implies(m, "the_high_half_is_its_own", second, dut.bus.high[0] == second_marked)
        oldest_leaves = ~dut.candidates.insists | dut.candidates.chosen[0]
        waits_for_rounds(m, "a_request_leaves", inside, dut.depth + 1, oldest_leaves)


class TicketsSettle(Harness):
    """An ordered request is placed once, under its own ticket, which is settled then and not before."""

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = RequestQueue(self.device, 2)
        enters, header, order = _offer_requests(m, dut), dut.translated.payload.header, dut.order
        watched, drawn, waiting = (
            any_constant(m, "watched", len(order.ticket)),
            Signal.like(order.ticket),
            Signal(),
        )
        draws, marked = named(m, "draws", enters & header.ordered), dut.bus.header.tag[0]
        m.d.comb += [
            header.tag.eq(header.ordered & (drawn == watched)),
            *(getattr(dut.rooms, name).eq(0b11) for name in ROOMS),
        ]
        m.d.sync += [
            drawn.eq(drawn + draws),
            waiting.eq(waiting & ~(order.placed & marked) | draws & header.tag[0]),
            order.oldest.eq(order.oldest + (free(m, "falls_due") & (order.oldest != order.settled))),
        ]
        implies(m, "a_ticket_is_its_requests", order.placed, marked == (order.ticket == watched))
        implies(m, "a_ticket_is_placed_once", order.placed & marked, waiting)
        implies(
            m, "only_placed_tickets_settle", waiting, _since(order, order.settled) <= _since(order, watched)
        )
        implies(m, "a_placed_ticket_settles", (order.settled == watched) & (drawn != watched), waiting)
        implies(m, "a_ticket_has_a_place", draws, _since(order, drawn) < dut.wires.order_depth)


class AnswersKeepOrder(Harness):
    """Given what ``TicketsSettle`` proves, ordered answers fall due once each, in their tickets' order."""

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = AnswerOrder(self.device)
        order, due, depth = dut.order, dut.due, dut.wires.order_depth
        watched, ticket = any_constant(m, "watched", len(order.ticket)), free(m, "ticket", len(order.ticket))
        placed, slot, count = Signal(), Signal(), Signal.like(order.ticket)
        leaves = named(m, "leaves", due.valid & due.ready & due.payload.ordered)
        is_open = (_since(order, order.settled) <= _since(order, ticket)) & (_since(order, ticket) < depth)
        may_settle = (_since(order, order.settled) < depth) & (placed | (order.settled != watched))
        was_done = Signal()
        is_done = named(m, "is_done", was_done | free(m, "finishes"))
        m.d.comb += [
            order.placed.eq(free(m, "places") & is_open & ~(placed & (ticket == watched))),
            order.ticket.eq(ticket),
            order.place.slot.eq(free(m, "slot")),
            *(done.eq(-is_done) for done in dut.done),
            dut.offers.eq(free(m, "unordered")),
            dut.favoured.eq(1 << free(m, "favoured")),
            dut.ordered_room.eq(1),
            due.ready.eq(free(m, "ready")),
        ]
        m.d.sync += [
            order.settled.eq(order.settled + (free(m, "settles") & may_settle)),
            count.eq(count + leaves),
            was_done.eq(is_done & ~leaves),
        ]
        with m.If(order.placed & (ticket == watched)):
            m.d.sync += [placed.eq(1), slot.eq(order.place.slot)]
        with m.Elif(leaves & (count == watched)):
            m.d.sync += placed.eq(0)
        its_own = placed & is_done & (due.payload.place.slot == slot)
        implies(m, "the_next_due_has_the_next_ticket", leaves & (count == watched), its_own)
        waits_for_rounds(m, "the_next_falls_due", (count != order.settled) & ~leaves, 4, is_done, due.ready)


def _since(order: Any, ticket: Value) -> Value:
    return Value.cast(ticket - order.oldest)[: len(order.oldest)]


class LanesKeepOrder(Harness):
    """Each lane gets its own notes once and in order, and soon, whether or not the other takes any."""

    by_reachability = True

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = Lanes(4, 2, 1)
        write, watched = dut.write, any_constant(m, "watched_lane")
        m.d.comb += [
            write.valid.eq(free(m, "writes") & ((write.ticket ^ dut.oldest) != dut.depth)),
            write.lane.eq(free(m, "lane")),
            dut.settled.eq(write.ticket),
            *(head.ready.eq(free(m, f"ready{lane}")) for lane, head in enumerate(dut.heads)),
        ]
        m.d.sync += write.ticket.eq(write.ticket + write.valid)
        valid, ready, note = (
            Cat(part(head) for head in dut.heads).bit_select(watched, 1)
            for part in map(attrgetter, ("valid", "ready", "payload.note"))
        )
        its_own = write.lane == watched
        marks, inside = follow_mark(m, "notes", write.valid & its_own, valid & ready, note, dut.depth)
        m.d.comb += write.note.eq(marks & its_own)
        waits_at_most(m, "a_note_comes_soon", inside & ~valid, dut.depth)


class OffersCome(Harness):
    """A slot that is done is offered, however many others finish, if offers are accepted and batches end."""

    by_reachability = True

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = SlotTracker(self.device)
        offer, claim, watched = dut.offers.port0, dut.claim, any_constant(m, "watched", len(dut.claimed))
        reads, waiting = free(m, "reads"), Signal()
        accepted = named(m, "accepted", offer.valid & offer.ready)
        has_room = Mux(reads, dut.rooms.read, dut.rooms.write & ~(claim.valid & ~claim.returns_data))
        m.d.comb += [
            claim.finished.eq(1),
            dut.arriving.eq(claim.valid),
            dut.defers_reads.eq(free(m, "in_write_batch")),
            offer.ready.eq(free(m, "accepts")),
        ]
        m.d.sync += [
            claim.valid.eq(free(m, "claims") & has_room),
            claim.returns_data.eq(reads),
            dut.take.valid.eq(accepted),
            dut.take.index.eq(offer.payload),
            waiting.eq(
                waiting & ~(accepted & (offer.payload[:-1] == watched))
                | claim.valid & (dut.claimed == watched)
            ),
        ]
        promises = ~offer.valid | offer.ready, ~dut.defers_reads
        waits_for_rounds(m, "a_done_slot_is_offered", waiting, 4 * len(dut.done), *promises)


class OffersAreTaken(Harness):
    """A port takes each pseudo-channel's offer, among any others and ordered answers, if its queue moves."""

    freed = wires_of("answer_order", "next_is_done")

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = AnswerOrder(self.device)
        pcs, favoured = len(dut.offers), Signal.like(dut.favoured, init=1)
        watched = 1 << any_constant(m, "watched_pc", log2(pcs))
        m.d.comb += [dut.due.ready.eq(free(m, "ready")), dut.favoured.eq(favoured)]
        m.d.sync += dut.offers.eq(dut.offers & ~dut.offer_taken | free(m, "new_offers", pcs))
        with m.If(dut.offers.any() | free(m, "others_have_offers")):
            m.d.sync += favoured.eq(favoured.rotate_left(1))
        waiting = overlaps(dut.offers & ~dut.offer_taken, watched)
        waits_for_rounds(m, "an_offer_is_taken", waiting, 2 * pcs * pcs, dut.due.ready)


class AnswersLeave(Harness):
    """Answers leave once, in the order that they fell due, with their own data, however they are fetched.

    As long as the oldest is fetched and the user takes answers, none stays.
    """

    by_reachability = True

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = ResponseQueue(self.device, window=2, lines=3)
        due, response = dut.due, dut.response
        leaves = named(m, "leaves", response.valid & response.ready)
        marks, inside = follow_mark(m, "answers", due.valid & due.ready, leaves, response.tag[0], 6)
        promises = _any_arbiter(m, dut.candidates), response.ready | ~response.valid
        low, high = Signal(), Signal()
        m.d.sync += [low.eq(dut.take[0]), high.eq(low)]
        m.d.comb += [
            due.valid.eq(free(m, "falls_due")),
            due.payload.place.slot.eq(marks),
            response.ready.eq(free(m, "ready")),
            dut.fetched[0].answer.tag.eq(low),
            dut.fetched[0].answer.bursts.eq(0b1111),
            dut.fetched[0].lanes[0].eq(Cat(low, high)),
        ]
        halves = Cat(response.data[0], response.data[len(response.data) // 2 + 1])
        implies(m, "the_data_is_its_own", response.valid, halves == when(response.tag[0], 0b11))
        waits_for_rounds(m, "the_next_answer_leaves", inside & ~leaves, 7, *promises)
