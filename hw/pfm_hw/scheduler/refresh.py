"""Refresh: when, and whether one bank or all."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out, Signature

from pfm_hw.assertions import always, implies
from pfm_hw.interfaces import PHY_STATE, Interfaces, outputs
from pfm_hw.lib.bitwise import fold, index_of, lowest, named, ones, overlaps, prefer, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.timers import loadable_countdown
from pfm_hw.scheduler.row_progress import row_progress
from pfm_spec.commands import Command as C
from pfm_spec.device import CLOCKS_PER_CYCLE, Device
from pfm_spec.timing_rules import REFRESH_SLACK

# Thresholds on the debt, in rounds. A round is one refresh of every bank, and falls due every tREFI.
EARLIEST = -5 / 8  # refreshes that cost nothing may run this far ahead
DUE = EARLIEST + 1  # refresh any bank that has no request queued; when idle, the rest of the set
INSISTENT = 2  # refresh a bank even if requests wait for it
PIM_DUE = 3  # refresh all banks at PIM's next row change, whatever its own time says
FORCED = REFRESH_SLACK // 2  # stop both sides and refresh all banks


def refresh_side(device: Device) -> Signature:
    """The refresher to the arbiter."""
    banks = device.geometry.banks
    wishes = outputs(
        bank=banks,  # close this bank (or pair), keep it closed and refresh it
        all_banks=1,
        holds_pim=1,  # do not open PIM's next row yet
    )
    activity = outputs(npu_active=1, quiet=1, pim_banks=banks, pim_between_rows=1)
    return Signature({**wishes.members, **activity.flip().members})


class Refresh(Block):
    """Keeps the refresh debt low at the least cost to whichever side is active.

    Under NPU traffic it refreshes banks one by one, best of all those whose row has just been finished,
    and last those in the middle of one. Among equals it takes the lowest. So all pseudo-channels tend to
    refresh the same bank at once, and a master that is caught waits once for all of them.

    PIM's banks work in lockstep, so they are refreshed together at a row change. An idle controller refreshes
    a whole set at once, ahead of time, so that the next kernel seldom finds a bank busy and runs for two
    tREFI before it must stop.

    A set is every bank once, which also suits a device whose sets are ranks. The next starts once its last
    refresh has ended. REFab starts a new set, and the unfinished one goes back into the debt. So no bank is
    more than a round behind the debt. Where a REFpb reaches a pair of banks, a pair counts as one bank here.

        cycle   0        1          2            3 or later
                choice   examined   side.bank    REFpb on ``row``

    Latency: two cycles from choosing a bank to claiming it.
    Back-pressure: a wish stands until its command appears on ``row``.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = wires = Interfaces(device)
        self.count = wires.banks // device.refresh.banks
        super().__init__(
            {
                "timing": In(wires.timing),
                "phy": In(PHY_STATE),
                "row": In(wires.row_command),
                "progress": In(row_progress(device)),
                "banks": In(wires.bank_state),
                "asked_bank": Out(range(self.count)),
                "asked_bank_queued": In(1),
                "side": Out(refresh_side(device)),
            }
        )

    def build(self, m: Module) -> None:
        side, count = self.side, self.count
        pim_banks, refreshing = self._by_pair(side.pim_banks), self._by_pair(self.banks.refreshing)
        claimed = Signal(count)
        m.d.comb += side.bank.eq(claimed.replicate(self.device.refresh.banks))
        refreshed_one = named(m, "refreshed_one", self.row.command == C.REFpb)
        refreshed_all = named(m, "refreshed_all", self.row.command == C.REFab)
        unrefreshed = Signal(count, init=(1 << count) - 1)  # in this set
        done = Signal(range(count))  # how many have been
        set_ends = named(m, "set_ends", refreshed_one & (done == count - 1))
        with m.If(set_ends | refreshed_all):
            m.d.sync += [unrefreshed.eq(ones(count)), done.eq(0)]
        with m.Elif(refreshed_one):
            m.d.sync += [unrefreshed.eq(unrefreshed & ~claimed), done.eq(done + 1)]
        between_sets = Signal()
        m.d.sync += between_sets.eq(set_ends | between_sets & self.banks.refreshing.any())

        falls_due = self._pace(m)
        # In banks. It starts ahead, so that the first requests meet no rush; one falls due at once.
        debt = Signal(range(-2 * count, (REFRESH_SLACK + 1) * count), init=round(EARLIEST * count) - 1)
        with m.If(falls_due | refreshed_one | refreshed_all):
            m.d.sync += debt.eq(debt + falls_due - refreshed_one - when(refreshed_all, count - done))

        def owes(rounds: float) -> Value:
            return debt >= round(rounds * count)

        due = named(m, "due", owes(DUE))
        pim_alone = named(m, "pim_alone", ~side.npu_active & ~side.quiet)  # or a pause between kernels
        its_time = self._pim_timetable(m, pim_alone, falls_due, refreshed_all)
        pim_due = named(m, "pim_due", its_time & due | owes(PIM_DUE))
        completing_set = Signal()
        m.d.sync += completing_set.eq(side.quiet & (due | completing_set) & ~set_ends)

        # With the NPU at work in other banks, PIM's are refreshed one by one instead of stopping both.
        together = named(m, "together", ~side.npu_active | pim_banks.all())
        pim_owed = named(m, "pim_owed", unrefreshed & pim_banks)
        pim_round = Signal()  # PIM waits between two rows while its banks are refreshed one by one
        m.d.sync += pim_round.eq(side.pim_between_rows & pim_owed.any() & (pim_round | due & ~together))
        m.d.comb += side.holds_pim.eq(pim_round | Mux(together, pim_due, due & pim_owed.any()))
        with m.If(refreshed_all):
            m.d.sync += side.all_banks.eq(0)
        with m.Elif(owes(FORCED) | pim_due & together & side.pim_between_rows):
            m.d.sync += side.all_banks.eq(1)

        finished = Signal(count)  # since a refresh last fell due; older ones will be wanted again too soon
        m.d.sync += finished.eq(when(~falls_due, finished) | self._by_pair(self.progress.finishing))
        options = Signal(count)
        examined = Signal(count)  # last cycle's choice, which the NPU queue now looks for
        passed_over = Signal(count)  # requests waited for these
        resting: Value = between_sets
        if self.device.timing.nPBR2PBR:
            resting |= loadable_countdown(m, "after_refresh", [(refreshed_one, self.timing.pbr2pbr)])
        with m.If(~(examined.any() | claimed.any() | side.all_banks | resting)):
            with m.If(pim_round):
                m.d.comb += options.eq(pim_owed & ~refreshing)
            with m.Elif(~pim_alone & owes(EARLIEST + 1 / count)):
                free = named(m, "free", unrefreshed & ~(pim_banks | refreshing | passed_over))
                at_rest = prefer(m, "at_rest", free, ~self._by_pair(self.progress.unfinished))
                m.d.comb += options.eq(
                    Mux(overlaps(free, finished), free & finished, when(due | completing_set, at_rest))
                )
            m.d.sync += passed_over.eq(when(options.any(), passed_over))
        with m.Else():
            m.d.sync += passed_over.eq(when(~claimed.any(), passed_over | examined))
        choice = named(m, "choice", lowest(options))
        m.d.sync += examined.eq(choice)
        with m.If(options.any()):
            m.d.sync += self.asked_bank.eq(index_of(choice))
        with m.If(refreshed_one | side.all_banks | overlaps(side.bank, self.banks.pim_open)):
            m.d.sync += claimed.eq(0)
        with m.Elif(examined.any() & (~self.asked_bank_queued | owes(INSISTENT) | pim_round)):
            m.d.sync += claimed.eq(examined)
        always(m, "debt_stays_within_the_slack", ~owes(REFRESH_SLACK - 1), owes(FORCED))
        implies(m, "a_bank_has_one_turn_a_set", refreshed_one, overlaps(claimed, unrefreshed))

    def _pim_timetable(self, m: Module, pim_alone: Value, falls_due: Value, refreshed_all: Value) -> Value:
        """True when PIM has been alone for two rounds, and after each further one, until the refresh.

        The NPU leaves each pseudo-channel another debt, and a kernel waits for the slowest. By its own
        time they all stop at once.
        """
        alone_for = Signal(range(4 * self.count))
        with m.If(~pim_alone):
            m.d.sync += alone_for.eq(0)
        with m.Elif(falls_due):
            m.d.sync += alone_for.eq(alone_for + 1)
        with m.If(refreshed_all):
            m.d.sync += alone_for[-2:].eq(1)
        return alone_for[-1]

    def _by_pair(self, banks: Value) -> Value:
        return fold(banks.word_select(half, self.count) for half in range(self.device.refresh.banks))

    def _pace(self, m: Module) -> Value:
        """True once for each bank in each tREFI, or twice when hot, from when the PHY is ready."""
        usual = CLOCKS_PER_CYCLE * self.count
        step = named(m, "step", when(~self.phy.waiting, Mux(self.phy.hot, 2 * usual, usual)))
        left = Signal.like(self.timing.refi)  # clocks until the next, times the banks
        falls_due = named(m, "falls_due", left < step)
        m.d.sync += left.eq(left - step + when(falls_due, self.timing.refi + 1))
        return falls_due
