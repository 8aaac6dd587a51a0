"""The priority arbiter's policy: which side may use the banks, and which gets the column slot first."""

from amaranth import Module, Signal
from amaranth.lib.wiring import In, Out

from pfm_hw.assertions import implies
from pfm_hw.interfaces import Interfaces, outputs
from pfm_hw.lib.bitwise import named, one_hot, overlaps, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.timers import countdown, stopwatch
from pfm_spec.device import Device
from pfm_spec.registers import Policy

# Cycles for which a side counts as active after its last request, so that a short gap changes nothing.
NPU_LINGER = 24
PIM_LINGER = 128
# A shorter pause is likely to lie between two kernels, and the next would wait for a bank in refresh.
QUIET_AFTER = 384


class Turns(Block):
    """Both sides run while they need different banks. Otherwise the one whose turn it is keeps them.

    The turn rests with the side that the policy prefers. It passes to PIM after PIM_AGE_LIMIT, and to the
    NPU after NPU_AGE_LIMIT or for an urgent request, but never before its holder has issued a command.

    Latency: a decision follows its cause by one or two cycles.
    Back-pressure: none.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.wires = wires = Interfaces(device)
        super().__init__(
            {
                "settings": In(wires.settings),
                "arrival": In(outputs(valid=1, bank=wires.bank_bits)),
                "npu": In(outputs(pending=1, urgent=1, aged=1, served=1)),
                "pim": In(outputs(pending=1, banks=wires.banks, served=1)),
                "decision": Out(
                    outputs(
                        pim_may_run=1,
                        pim_must_yield=1,
                        pim_goes_first=1,
                        npu_active=1,
                        pim_active=1,
                        quiet=1,
                    )
                ),
            }
        )

    def build(self, m: Module) -> None:
        npu, pim, decision, settings = self.npu, self.pim, self.decision, self.settings
        npu_present = named(m, "npu_present", npu.pending | self.arrival.valid)
        m.d.comb += [
            decision.npu_active.eq(countdown(m, "npu_lingers", [(npu_present, NPU_LINGER)])),
            decision.pim_active.eq(countdown(m, "pim_lingers", [(decision.pim_may_run, PIM_LINGER)])),
            decision.quiet.eq(~countdown(m, "either_lingers", [(npu_present | pim.pending, QUIET_AFTER)])),
        ]
        if not self.device.controller.dual_view:
            return

        # Every bank that the NPU has asked for since it was last idle.
        npu_banks = Signal(self.wires.banks)
        arriving = when(self.arrival.valid, one_hot(self.arrival.bank, self.wires.banks))
        m.d.sync += npu_banks.eq(when(decision.npu_active, npu_banks) | arriving)
        has_modes = self.device.mode_switch_clocks > 0
        conflict = named(m, "conflict", decision.npu_active if has_modes else overlaps(npu_banks, pim.banks))

        pims_turn = Signal()
        holder_served = Signal()  # the side whose turn it is has issued a command in it
        pim_waiting = pim.pending & ~pim.served & ~pims_turn
        pim_aged = stopwatch(m, "pim_aged", pim_waiting, settings.pim_age_limit, len(settings.pim_age_limit))
        npu_insists = named(m, "npu_insists", npu.pending & (npu.urgent | npu.aged))
        prefers_pim = settings.policy == Policy.PIM_FIRST
        passes = Signal()  # the turn, to the other side
        with m.If(pims_turn):
            m.d.comb += passes.eq(~pim.pending | holder_served & (npu_insists | ~prefers_pim & ~npu.pending))
        with m.Else():
            npu_done = prefers_pim & ~npu_present
            m.d.comb += passes.eq(pim.pending & (npu_done | pim_aged & (holder_served | ~npu.pending)))
        with m.If(passes):
            m.d.sync += [pims_turn.eq(~pims_turn), holder_served.eq(0)]
        with m.Elif(pims_turn & pim.served | ~pims_turn & npu.served):
            m.d.sync += holder_served.eq(1)

        m.d.sync += [
            decision.pim_may_run.eq(pim.pending & (pims_turn | ~conflict)),
            decision.pim_must_yield.eq(conflict & ~pims_turn),
            decision.pim_goes_first.eq(pims_turn | (settings.policy == Policy.MAC_FIRST) & ~npu_insists),
        ]
        implies(m, "pim_runs_or_yields", decision.pim_must_yield, ~decision.pim_may_run)
