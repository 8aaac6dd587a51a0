"""The bank state tracker."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from pfm_hw.assertions import implies
from pfm_hw.interfaces import Interfaces
from pfm_hw.lib.bitwise import covers, fold, named, overlaps, spread, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.timers import MaskTimers, loadable_countdown
from pfm_spec.commands import Command as C
from pfm_spec.device import Device
from pfm_spec.hardware.spacings import FAW_ACTIVATES


class BankTracker(Block):
    """Which of a pseudo-channel's banks are open, for which side, and which row commands they may take.

        cycle     0     1          RCDRD - 1     RCDRD   RAS         RAS + RP
        ``row``   ACT                                    PREpb       ACT
        state           npu_open   column_next           can_close   can_open
        ``column``                               RD

    Latency: ``state`` reflects a command in the cycle after it.
    Back-pressure: none; commands must be ones that ``state`` allows.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        wires = Interfaces(device)
        super().__init__(
            {
                "timing": In(wires.timing),
                "row": In(wires.row_command),
                "column": In(wires.column_command),
                "state": Out(wires.bank_state),
            }
        )

    def build(self, m: Module) -> None:
        timing, state, command = self.timing, self.state, self.row.command

        def banks_of(name: str, bus: Value, *commands: C) -> Signal:
            return named(m, name, when(bus.command.matches(*commands), bus.banks))

        activated = banks_of("activated", self.row, C.ACT, C.ACTM)
        closed = banks_of("closed", self.row, C.PREpb, C.PREab, C.PREM)
        refreshed = banks_of("refreshed", self.row, C.REFpb, C.REFab)
        read = banks_of("read", self.column, C.RD, C.MAC)
        written = banks_of("written", self.column, C.WR, C.WRBK)

        # One timer serves every rule between row commands, since a bank takes them in turn.
        after_row_command = fold(
            when(command.matches(*commands), length)
            for commands, length in (
                ((C.ACT, C.ACTM), timing.ras),
                ((C.PREpb, C.PREab, C.PREM), timing.rp),
                ((C.REFpb,), timing.rfcpb),
                ((C.REFab,), timing.rfc),
            )
        )
        started = named(m, "started", when(command.any(), self.row.banks))
        after_row_command = named(m, "after_row_command", after_row_command)
        row_busy = MaskTimers(m, "row_busy", started, after_row_command, command.any()).running
        opens, column = command.matches(C.ACT, C.ACTM), self.column.command
        before_read = MaskTimers(m, "before_read", activated, timing.rcdrd, opens)
        before_write = MaskTimers(m, "before_write", activated, timing.rcdwr, opens)
        reading = MaskTimers(m, "reading", read, timing.rtp, column.matches(C.RD, C.MAC)).running
        writing = MaskTimers(m, "writing", written, timing.wtp, column.matches(C.WR, C.WRBK)).running

        with m.If(command == C.ACT):
            m.d.sync += state.npu_open.eq(state.npu_open | activated)
        with m.Elif(command == C.ACTM):
            m.d.sync += state.pim_open.eq(state.pim_open | activated)
        with m.Else():
            m.d.sync += [
                state.npu_open.eq(state.npu_open & ~closed),
                state.pim_open.eq(state.pim_open & ~closed),
            ]
        m.d.sync += state.refreshing.eq(state.refreshing & row_busy | refreshed)

        is_open = named(m, "is_open", state.npu_open | state.pim_open)
        m.d.comb += [
            state.can_open.eq(~is_open & ~row_busy),
            state.can_close.eq(is_open & ~(row_busy | reading | writing)),
            state.write_next.eq(is_open & ~before_write.running_next),
            state.column_next.eq(state.write_next & ~before_read.running_next),
        ]
        self._space_activates(m)

        both_open = state.npu_open.any() & state.pim_open.any()
        implies(m, "a_bank_is_open_for_one_side", both_open, ~overlaps(state.npu_open, state.pim_open))
        starting = activated | refreshed
        implies(m, "only_idle_banks_start", starting.any(), covers(state.can_open, starting))
        implies(m, "only_settled_banks_close", closed.any(), covers(state.can_close | state.can_open, closed))
        accessed = read | written
        implies(m, "columns_go_to_open_banks", accessed.any(), covers(is_open & ~closed, accessed))

    def _space_activates(self, m: Module) -> None:
        geometry, timing, command = self.device.geometry, self.timing, self.row.command
        lengths = {C.ACT: timing.rrds, C.REFpb: timing.rrefd, C.ACTM: timing.actm}
        spacing = loadable_countdown(
            m, "spacing", [(command == code, left) for code, left in lengths.items()]
        )

        opened_one = named(m, "opened_one", command.matches(C.ACT, C.REFpb))
        size = geometry.banks_per_group
        groups = Cat(self.row.banks.word_select(group, size).any() for group in range(geometry.banks // size))
        opened_group = named(m, "opened_group", when(opened_one, groups))
        group_busy = MaskTimers(m, "group_busy", opened_group, timing.rrdl, opened_one).running

        # The cycles until each of the last four leaves the window, the newest first.
        window = [Signal.like(timing.faw, name=f"window{age}") for age in range(FAW_ACTIVATES)]
        aged = [named(m, f"aged{age}", (left - left.any())[: len(left)]) for age, left in enumerate(window)]
        for left, kept, shifted in zip(window, aged, [timing.faw, *aged], strict=False):
            m.d.sync += left.eq(Mux(opened_one, shifted, kept))
        m.d.comb += [
            self.state.open_spacing.eq(when(~spacing & ~window[-1].any(), ~spread(group_busy, size))),
            self.state.window_empty.eq(~spacing & ~group_busy.any() & ~window[0].any()),
        ]
