"""The dual-view scheduler of one pseudo-channel."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib.wiring import In, Out, connect, flipped

from pfm_hw.interfaces import ACTIVITY, CONTROL_WORD, PHY_STATE, ROW_BUS, Interfaces, outputs, struct
from pfm_hw.lib.bitwise import named
from pfm_hw.lib.block import Block
from pfm_hw.scheduler.activity import ActivityCounters
from pfm_hw.scheduler.arbiter import Arbiter
from pfm_hw.scheduler.bank_tracker import BankTracker
from pfm_hw.scheduler.bus_tracker import BusTracker
from pfm_hw.scheduler.npu_queue import NpuQueue
from pfm_hw.scheduler.npu_selector import NpuSelector
from pfm_hw.scheduler.pim_queue import PimQueue
from pfm_hw.scheduler.pim_selector import PimSelector
from pfm_hw.scheduler.refresh import Refresh
from pfm_hw.scheduler.row_progress import RowProgress
from pfm_hw.scheduler.shared_bus import SharedBus
from pfm_spec.commands import COMMAND_BITS
from pfm_spec.commands import Command as C
from pfm_spec.device import Device
from pfm_spec.pim import INSTRUCTION, RUN


def _observe(m: Module, observer: Any, source: Any) -> None:
    for (_, _, copy), (_, _, value) in zip(
        observer.signature.flatten(observer), source.signature.flatten(source), strict=True
    ):
        m.d.comb += copy.eq(value)


class Scheduler(Block):
    """Both sides' queues and selectors, the trackers, refresh and the arbiter, wired together.

        request -+-> NpuQueue <-> NpuSelector --+
                 +-> PimQueue --> PimSelector --+-> Arbiter -> row, column -> BankTracker, BusTracker
                                  Refresh ------+

    The trackers tell the selectors what is legal, so whatever is offered can go at once.

    Latency: from ``request`` to its first column command, two cycles for an NPU row hit and five for PIM.
    Back-pressure: none for the NPU. A PIM request needs ``pim_room`` when it is promised, a cycle ahead.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        wires = Interfaces(device)
        super().__init__(
            {
                "settings": In(wires.settings),
                "phy": In(PHY_STATE),
                "hold_writes": In(1),  # choose no WR or WRGB in this cycle
                "may_write": Out(1),  # without ``hold_writes``, one might be
                "in_write_batch": Out(1),
                "request": In(wires.accepted),
                "pim": In(outputs(promised=1, run=struct(RUN), instruction=INSTRUCTION.size)),
                "pim_room": Out(2),  # for one request, and for two
                "merged": Out(1),
                "row_bus": Out(ROW_BUS),
                "row": Out(wires.row_command),
                "control": Out(outputs(valid=1, word=CONTROL_WORD)),  # a SET
                "bus_command": Out(COMMAND_BITS),  # an ACT2 or CAS
                "column": Out(wires.column_command),
                "activity": Out(ACTIVITY),
            }
        )

    def build(self, m: Module) -> None:
        device, request = self.device, self.request
        m.submodules.npu_queue = npu_queue = NpuQueue(device)
        m.submodules.npu_selector = npu_selector = NpuSelector(device)
        m.submodules.refresh = refresh = Refresh(device)
        m.submodules.bank_tracker = bank_tracker = BankTracker(device)
        m.submodules.bus_tracker = bus_tracker = BusTracker(device)
        m.submodules.row_progress = rows = RowProgress(device)
        m.submodules.arbiter = arbiter = Arbiter(device)
        m.submodules.monitor = monitor = ActivityCounters(device)

        connect(m, flipped(self.settings), npu_selector.settings, arbiter.settings)
        timed: tuple[Block, ...] = (refresh, bank_tracker, bus_tracker, monitor)
        connect(m, flipped(self.settings.timing), *(block.timing for block in timed))
        connect(m, flipped(self.phy), refresh.phy)
        connect(m, npu_queue.search, npu_selector.search)
        connect(m, npu_selector.side, arbiter.npu)
        connect(m, refresh.side, arbiter.refresh)
        self._share_bus(m, arbiter, bus_tracker)
        row_watchers: tuple[Block, ...] = (npu_queue, refresh, bank_tracker, rows, monitor)
        connect(m, arbiter.row, flipped(self.row), *(block.row for block in row_watchers))
        connect(m, arbiter.column, flipped(self.column), rows.column, bank_tracker.column, bus_tracker.column)
        connect(m, rows.progress, npu_selector.progress, refresh.progress)
        connect(m, bank_tracker.state, npu_selector.banks, refresh.banks, arbiter.banks, monitor.banks)
        connect(m, bus_tracker.state, npu_selector.bus)
        connect(m, arbiter.verdict, monitor.verdict)
        connect(m, monitor.activity, flipped(self.activity))
        for side in ("npu", "pim", "refresh"):
            _observe(m, getattr(monitor, side), getattr(arbiter, side))

        for_npu = named(m, "for_npu", request.valid & ~request.header.op.any())
        m.d.comb += [
            npu_queue.request.valid.eq(for_npu),
            npu_queue.request.header.eq(request.header),
            npu_queue.request.slot.eq(request.slot),
            npu_queue.npu_open.eq(bank_tracker.state.npu_open),
            npu_queue.refresh_bank.eq(refresh.asked_bank),
            refresh.asked_bank_queued.eq(npu_queue.refresh_bank_queued),
            npu_selector.arrival.valid.eq(for_npu),
            npu_selector.arrival.bank.eq(request.header.bank),
            npu_selector.arrival.write.eq(request.header.write),
            arbiter.arrival.valid.eq(for_npu),
            arbiter.arrival.bank.eq(request.header.bank),
            arbiter.phy_waiting.eq(self.phy.waiting),
            bus_tracker.hold_writes.eq(self.hold_writes),
            self.may_write.eq(npu_selector.side.has_writes | arbiter.pim.has_transfer),
            self.in_write_batch.eq(npu_selector.side.in_write_batch),
            monitor.merged.eq(self.merged),
        ]
        if not device.controller.dual_view:
            return

        m.submodules.pim_queue = pim_queue = PimQueue(device)
        m.submodules.pim_selector = pim_selector = PimSelector(device)
        connect(m, flipped(self.settings), pim_selector.settings)
        connect(m, pim_queue.head, pim_selector.head)
        connect(m, bank_tracker.state, pim_selector.banks)
        connect(m, bus_tracker.state, pim_selector.bus)
        connect(m, pim_selector.side, arbiter.pim)
        m.d.comb += [
            pim_queue.promised.eq(self.pim.promised),
            pim_queue.request.valid.eq(request.valid & ~for_npu),
            pim_queue.request.header.eq(request.header),
            pim_queue.request.slot.eq(request.slot),
            pim_queue.run.eq(self.pim.run),
            pim_queue.instruction.eq(self.pim.instruction),
            pim_selector.queue_occupied.eq(pim_queue.occupied),
            self.control.valid.eq(arbiter.pim.word_taken),
            self.control.word.eq(pim_selector.word),
            self.pim_room.eq(Cat(pim_queue.room, pim_queue.room_for_two)),
            self.merged.eq(pim_queue.merged),
        ]

    def _share_bus(self, m: Module, arbiter: Arbiter, bus_tracker: BusTracker) -> None:
        if not self.device.protocol.shared_bus:
            connect(m, arbiter.row_bus, flipped(self.row_bus))
            return
        m.submodules.shared_bus = bus = SharedBus(self.device)
        connect(m, flipped(self.settings.timing), bus.timing)
        connect(m, arbiter.row_bus, bus.arbiter)
        connect(m, bus.channel, flipped(self.row_bus))
        m.d.comb += [
            bus.starts_long.eq(arbiter.row.command.matches(C.ACT, C.ACTM) | arbiter.pim.word_taken),
            bus.column.eq(arbiter.column.command),
            bus_tracker.hold_data.eq(bus.hold_data),
            self.bus_command.eq(bus.command),
        ]
