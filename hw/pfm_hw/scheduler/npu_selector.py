"""The NPU command selector."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out, Signature, connect, flipped

from pfm_hw.assertions import implies
from pfm_hw.interfaces import Interfaces, outputs
from pfm_hw.lib.bitwise import covers, lowest, named, one_hot, overlaps, when
from pfm_hw.lib.block import Block
from pfm_hw.scheduler.burst_issuer import BurstIssuer
from pfm_hw.scheduler.direction import Direction
from pfm_hw.scheduler.npu_queue import queue_interface
from pfm_hw.scheduler.row_progress import row_progress
from pfm_hw.scheduler.slots import slot_fields
from pfm_spec.device import Device


def npu_side(device: Device) -> Signature:
    """The selector to the arbiter."""
    wires = Interfaces(device)
    offers = outputs(
        pending=1, urgent=1,
        aged=1,  # it has waited for NPU_AGE_LIMIT
        busy_banks=wires.banks,  # these have a line in progress
        has_writes=1, in_write_batch=1,  # those are writes; see ``Direction``
        activate=wires.banks, activate_row=wires.row_bits, precharge=wires.banks,  # one bank or none
        column=wires.column_command,
        waits_for_bus=1, waits_for_batch=1, oldest_bank=wires.banks,  # why it stalls, for the counters
    )  # fmt: skip
    grants = outputs(
        held=wires.banks,  # start nothing in these
        close=wires.banks,  # for a refresh
        activated=1, column_taken=1,
    )  # fmt: skip
    return Signature({**offers.members, **grants.flip().members})


class NpuSelector(Block):
    """Turns the NPU queue into commands: row hits first, with rows opened ahead behind other banks' bursts.

    It serves reads or writes in batches, and leaves a row open until it is finished or another is needed. An
    urgent request, or the oldest once it has been passed over for QUEUE_AGE_LIMIT, goes before all others.

        cycle      0            1              2
        a hit      line_found   first burst
        a miss     row_found    examining      side.activate, or side.precharge if no hit waits there

    Latency: one cycle from the queue to a row hit's first burst, and two to an activate or precharge.
    Back-pressure: activates and precharges stay on offer until the arbiter takes them.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = wires = Interfaces(device)
        super().__init__(
            {
                "search": In(queue_interface(device)),
                "arrival": In(outputs(valid=1, bank=wires.bank_bits, write=1)),
                "progress": In(row_progress(device)),
                "banks": In(wires.bank_state),
                "bus": In(wires.bus_state),
                "settings": In(wires.settings),
                "side": Out(npu_side(device)),
            }
        )

    def build(self, m: Module) -> None:
        search, side, banks = self.search, self.side, self.banks
        m.submodules.bursts = bursts = BurstIssuer(self.device)
        connect(m, flipped(self.bus), bursts.bus)
        connect(m, bursts.offer, flipped(side.column))
        connect(m, flipped(self.settings.timing), bursts.timing)
        connect(m, flipped(self.arrival), bursts.arrival)
        closing = Signal(self.wires.banks)  # open banks that take no new line, and are precharged when done
        finds_only_writes = search.writes & ~search.only_oldest & ~search.only_urgent
        row_ready = Mux(finds_only_writes, banks.write_next, banks.column_next)
        m.d.comb += [
            search.line_banks.eq(banks.npu_open & row_ready & bursts.free_banks & ~(closing | side.held)),
            search.line_may_read.eq(~side.has_writes),
            search.line_may_write.eq(~bursts.busy_banks.any() | bursts.writing),
            bursts.line.valid.eq(search.line_found),
            bursts.line.bank.eq(search.line_bank),
            bursts.line.line.eq(search.line),
            bursts.line.slot.eq(search.line_slot),
            bursts.oldest_bank.eq(search.oldest_bank),
            search.ended.eq(bursts.ended.valid),
            search.ended_bank.eq(bursts.ended.bank),
            bursts.taken.eq(side.column_taken),
            side.busy_banks.eq(bursts.busy_banks),
            side.has_writes.eq(bursts.busy_banks.any() & bursts.writing),
            side.waits_for_bus.eq(bursts.waits_for_bus),
            side.pending.eq(search.any),
            side.urgent.eq(search.only_urgent),
            side.oldest_bank.eq(when(search.any, one_hot(search.oldest_bank, self.wires.banks))),
            side.precharge.eq(lowest(named(m, "closable", closing & banks.can_close & ~bursts.busy_banks))),
        ]
        self._choose_direction(m, bursts)
        self._limit_age(m)
        self._prepare_rows(m, closing)
        implies(m, "busy_banks_stay_open", side.busy_banks.any(), covers(banks.npu_open, side.busy_banks))
        implies(m, "activates_one_bank", side.activate.any(), side.activate == lowest(side.activate))

    def _choose_direction(self, m: Module, bursts: BurstIssuer) -> None:
        search = self.search
        m.submodules.direction = direction = Direction(self.device.controller.write_lines)
        m.d.comb += [
            direction.write_wait.eq(self.settings.write_wait),
            direction.write_arrives.eq(self.arrival.valid & self.arrival.write),
            direction.any_read.eq(search.any_read),
            direction.any_write.eq(search.any_write),
            direction.any_urgent.eq(search.only_urgent),
            direction.line_starts.eq(search.line_found),
            direction.line_is_write.eq(slot_fields(search.line_slot).write),
            direction.has_writes.eq(self.side.has_writes),
            direction.runs_thin.eq(bursts.runs_thin),
            search.writes.eq(direction.writes),
            self.side.waits_for_batch.eq(direction.waits_for_batch),
            self.side.in_write_batch.eq(direction.in_write_batch),
        ]

    def _limit_age(self, m: Module) -> None:
        search, settings = self.search, self.settings
        age = Signal.like(settings.queue_age_limit)  # cycles since the oldest request was last served
        waiting = named(m, "waiting", self.side.pending & ~search.oldest_leaves)
        with m.If(~waiting):
            m.d.sync += age.eq(0)
        with m.Elif(~age.all()):
            m.d.sync += age.eq(age + 1)
        m.d.sync += [
            search.only_oldest.eq(waiting & (age >= settings.queue_age_limit)),
            search.only_urgent.eq(search.any_urgent),
            self.side.aged.eq(waiting & (age >= settings.npu_age_limit)),
        ]

    def _prepare_rows(self, m: Module, closing: Signal) -> None:
        """Look at one request that misses its row every other cycle, and open or close its bank."""
        search, side, banks, width = self.search, self.side, self.banks, self.wires.banks
        examining = Signal()  # last cycle's miss: the queue now says whether its bank still has hits
        examined_row = Signal(self.wires.row_bits)
        # Open banks found to have hits waiting. The mark goes when one is served, or the search changes.
        wanted = Signal(width)
        can_activate = named(m, "can_activate", banks.can_open & ~side.held)
        activating = named(m, "activating", side.activate.any())
        m.d.comb += search.row_banks.eq(
            when(
                ~examining,
                when(~activating, can_activate) | banks.npu_open & ~(wanted | closing | side.busy_banks),
            )
        )
        m.d.sync += examining.eq(search.row_found)
        with m.If(search.row_found):
            m.d.sync += [search.asked_bank.eq(search.row_bank), examined_row.eq(search.row)]

        examined = named(m, "examined", when(examining, one_hot(search.asked_bank, width)))
        with m.If(activating):
            with m.If(side.activated | ~overlaps(side.activate, can_activate)):
                m.d.sync += side.activate.eq(0)
        with m.Elif(examining):
            m.d.sync += [side.activate.eq(examined & can_activate), side.activate_row.eq(examined_row)]

        finished = Signal()  # the row of the line that has ended
        m.d.sync += finished.eq(self.progress.finishing.any())
        spent = when(finished & ~search.ended_bank_has_hit, one_hot(search.ended_bank, width))
        unwanted = when(~search.asked_bank_has_hit, examined) | spent

        criteria = Cat(search.only_oldest, search.only_urgent, search.writes)
        last_criteria = Signal.like(criteria)
        marked = wanted | when(search.asked_bank_has_hit, examined)
        m.d.sync += [
            last_criteria.eq(criteria),
            wanted.eq(when(criteria == last_criteria, marked & banks.npu_open & ~side.busy_banks)),
            closing.eq((closing | side.close | unwanted) & banks.npu_open),
        ]
