"""The priority arbiter."""

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out, connect, flipped

from pfm_hw.interfaces import ROW_BUS, Interfaces, outputs
from pfm_hw.lib.bitwise import covers, named, ones, overlaps, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.timers import loadable_countdown
from pfm_hw.scheduler.npu_selector import npu_side
from pfm_hw.scheduler.pim_selector import pim_side
from pfm_hw.scheduler.refresh import refresh_side
from pfm_hw.scheduler.turns import Turns
from pfm_spec.commands import Command as C
from pfm_spec.device import Device
from pfm_spec.hardware.control import Closing

# Why the arbiter kept a side waiting, for the performance counters.
VERDICT = outputs(pim_may_run=1, npu_column_blocked=1, switching_mode=1, preempts=1)


class Arbiter(Block):
    """Picks a pseudo-channel's row command and column command: refresh first, then as ``Turns`` decides.

    Latency: none; an offer becomes a command in its own cycle.
    Back-pressure: the row bus is shared, so a row command goes only with ``row_bus.granted``.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = wires = Interfaces(device)
        super().__init__(
            {
                "settings": In(wires.settings),
                "phy_waiting": In(1),
                "arrival": In(outputs(valid=1, bank=wires.bank_bits)),
                "banks": In(wires.bank_state),
                "npu": In(npu_side(device)),
                "pim": In(pim_side(device)),
                "refresh": In(refresh_side(device)),
                "row_bus": Out(ROW_BUS),
                "row": Out(wires.row_command),
                "column": Out(wires.column_command),
                "verdict": Out(VERDICT),
            }
        )

    def build(self, m: Module) -> None:
        npu, pim, refresh, banks = self.npu, self.pim, self.refresh, self.banks
        m.submodules.turns = turns = Turns(self.device)
        connect(m, flipped(self.settings), turns.settings)
        connect(m, flipped(self.arrival), turns.arrival)
        turn = turns.decision
        needs_row = named(m, "needs_row", turn.pim_may_run & pim.misses_row)
        m.d.comb += [
            turns.npu.pending.eq(npu.pending),
            turns.npu.urgent.eq(npu.urgent),
            turns.npu.aged.eq(npu.aged),
            turns.npu.served.eq(npu.column_taken),
            turns.pim.pending.eq(pim.pending & ~self.phy_waiting),
            turns.pim.banks.eq(when(pim.has_run, pim.banks) | banks.pim_open),
            turns.pim.served.eq(pim.array_taken | pim.transfer_taken),
            refresh.npu_active.eq(turn.npu_active),
            refresh.quiet.eq(turn.quiet),
            refresh.pim_banks.eq(when(turn.pim_may_run & pim.has_run, pim.banks) | banks.pim_open),
            refresh.pim_between_rows.eq(needs_row & ~banks.pim_open.any()),
            self.verdict.pim_may_run.eq(turn.pim_may_run),
        ]

        # PIM takes banks from the NPU by closing all of its rows, once their lines in progress are done.
        evicting = Signal()
        m.d.sync += evicting.eq(needs_row & overlaps(pim.banks, banks.npu_open))
        stop_npu = evicting | refresh.all_banks | (turn.pim_may_run if self.device.mode_switch_clocks else 0)
        m.d.comb += [
            npu.held.eq(when(stop_npu, ones(self.wires.banks)) | refresh.bank | refresh.pim_banks),
            npu.close.eq(refresh.bank),
        ]
        # PIM's row stays open until it needs another, must yield, or has long been idle.
        closes_pim = named(
            m, "closes_pim", banks.pim_open.any() & (needs_row | turn.pim_must_yield | ~turn.pim_active)
        )
        self._pick_row_command(m, evicting, closes_pim)
        self._pick_column_command(m, turn, closes_pim | evicting | refresh.all_banks)
        m.d.comb += self.verdict.preempts.eq(
            (self.row.command == C.PREM) & turn.pim_must_yield & pim.has_run & ~evicting
        )

    def _pick_row_command(self, m: Module, evicting: Value, closes_pim: Value) -> None:
        npu, pim, refresh, banks = self.npu, self.pim, self.refresh, self.banks
        everything = ones(self.wires.banks)
        openable = named(m, "openable", banks.can_open & banks.open_spacing)
        npu_drained = named(m, "npu_drained", ~npu.busy_banks.any())
        # A multi-bank activate needs an empty tFAW window, so nothing else may enter it.
        opens_more = self.verdict.pim_may_run & banks.pim_open.any() & pim.activate.any()  # of the same row
        pim_opens = named(
            m,
            "pim_opens",
            (refresh.pim_between_rows & ~refresh.holds_pim | opens_more) & ~overlaps(pim.banks, refresh.bank),
        )
        npu_opens = named(m, "npu_opens", overlaps(npu.activate, openable & ~npu.held) & ~pim_opens)
        # Refresh goes first, but not twice running, or a string of them would leave the NPU no rows.
        refreshed_last = Signal()
        can_refresh = refresh.bank.any() & covers(openable, refresh.bank)
        refreshes_bank = named(m, "refreshes_bank", can_refresh & ~(pim_opens | refreshed_last & npu_opens))
        # Spacing counts from an activate's second clock and a refresh may use the first, so it waits.
        refresh_waited = Signal()
        m.d.sync += refresh_waited.eq(refreshes_bank & ~refresh.all_banks)
        to_close = named(m, "to_close", banks.pim_open | when(evicting, banks.npu_open))

        command = Signal.like(self.row.command)  # before the row bus is granted

        def offer(code: C, mask: Value) -> None:
            m.d.comb += [command.eq(code), self.row.banks.eq(mask)]

        m.d.comb += self.row.row.eq(npu.activate_row)
        with m.If(refresh.all_banks):
            with m.If(banks.can_open.all()):
                offer(C.REFab, everything)
            with m.Elif((banks.can_open | banks.can_close).all() & npu_drained):
                offer(C.PREab, everything)
        with m.Elif(refreshes_bank):
            with m.If(refresh_waited):
                offer(C.REFpb, refresh.bank)
        with m.Elif(
            (closes_pim & ~evicting | evicting & npu_drained)
            & to_close.any()
            & covers(banks.can_close, to_close)
        ):
            offer(C.PREM, to_close)
            m.d.comb += self.row.target.eq(Mux(evicting, Closing.all_open, Closing.opened_by_actm))
        with m.Elif(pim_opens & banks.window_empty & covers(banks.can_open, pim.activate)):
            offer(C.ACTM, pim.activate)
            m.d.comb += [self.row.row.eq(pim.row), self.row.target.eq(pim.activate_target)]
        with m.Elif(npu_opens):
            offer(C.ACT, npu.activate)
        with m.Elif(npu.precharge.any()):
            offer(C.PREpb, npu.precharge)

        m.d.comb += [
            self.row_bus.wanted.eq(command.any()),
            self.row_bus.has_set.eq(pim.has_word & ~self.phy_waiting),
            pim.word_taken.eq(self.row_bus.has_set & self.row_bus.set_granted),
            self.row_bus.both_clocks.eq(command.matches(C.ACT, C.ACTM)),
            self.row.command.eq(when(self.row_bus.granted & ~self.phy_waiting, command)),
            npu.activated.eq(self.row.command == C.ACT),
            pim.opened.eq(self.row.command == C.ACTM),
        ]
        with m.If(self.row.command.matches(C.ACT, C.REFpb)):
            m.d.sync += refreshed_last.eq(self.row.command == C.REFpb)

    def _pick_column_command(self, m: Module, turn: Value, pim_row_closing: Value) -> None:
        npu, pim = self.npu, self.pim
        switch_mode, npu_mode, pim_mode = self._follow_modes(m, turn)
        pim_runs = named(m, "pim_runs", turn.pim_may_run & pim_mode)
        array_ready = named(m, "array_ready", pim_runs & pim.array.command.any() & ~pim_row_closing)
        # A transfer that goes first also keeps the NPU off the data bus until the bus has turned around.
        # An all-bank refresh waits for the NPU's lines in progress, so then those go first.
        prefers_pim = named(m, "prefers_pim", turn.pim_goes_first & ~self.refresh.all_banks)
        pim_first = prefers_pim & (array_ready | pim_runs & pim.has_transfer)
        # Likewise, one transfer after another would never let the bus turn around for the NPU.
        transfer_yields = ~prefers_pim & npu.waits_for_bus & ~pim.transfer.burst.any()
        m.d.comb += self.verdict.npu_column_blocked.eq(pim_first | ~npu_mode)

        def send(offer: Value, taken: Signal) -> None:
            m.d.comb += taken.eq(1)
            for name in self.wires.column_command.members:
                m.d.comb += getattr(self.column, name).eq(getattr(offer, name))

        with m.If(switch_mode):
            m.d.comb += self.column.command.eq(C.MODE)
        with m.Elif(npu.column.command.any() & ~self.verdict.npu_column_blocked):
            send(npu.column, npu.column_taken)
        with m.Elif(array_ready):
            send(pim.array, pim.array_taken)
        with m.Elif(pim_runs & pim.transfer.command.any() & ~transfer_yields):
            send(pim.transfer, pim.transfer_taken)

    def _follow_modes(self, m: Module, turn: Value) -> tuple[Value, Value, Value]:
        """Whether to send MODE now, and whether the device takes the NPU's and PIM's column commands."""
        if not self.device.mode_switch_clocks:
            return Const(0), Const(1), Const(1)
        in_pim_mode = Signal()
        switch = Signal()
        switching = loadable_countdown(m, "switching", [(switch, self.settings.timing.mode)])
        npu_lines = self.npu.busy_banks.any()
        with m.If(in_pim_mode):
            m.d.comb += switch.eq(~switching & npu_lines)
        with m.Else():
            m.d.comb += switch.eq(~switching & turn.pim_may_run & ~npu_lines)
        with m.If(switch):
            m.d.sync += in_pim_mode.eq(~in_pim_mode)
        m.d.comb += self.verdict.switching_mode.eq(switch | switching)
        return switch, ~in_pim_mode & ~switching, in_pim_mode & ~switching
