"""What a scheduler and the rest of its pseudo-channel promise each other.

The pseudo-channel is proved around ``AnyScheduler``, which does all that ``Ledger.allows``, and the real
scheduler is proved to do no more. Each proof assumes only what the other asserts of earlier cycles.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from pfm_hw.assertions import implies
from pfm_hw.interfaces import carried_by, is_write
from pfm_hw.lib.bitwise import named, one_hot, when
from pfm_hw.scheduler.scheduler import Scheduler
from pfm_spec.commands import Command as C
from pfm_tb.formal.harness import free


class Ledger:
    """The slots whose requests a scheduler holds: from their arrival to their last command, or a merge."""

    def __init__(self, m: Module, scheduler: Scheduler, sends: Value) -> None:
        self._scheduler, request, column = scheduler, scheduler.request, scheduler.column
        count = 1 << len(request.slot) - 1
        self._arrived, self._waiting, self.writes = (
            Signal(count, name=name) for name in ("arrived", "waiting", "writes")
        )
        self.held = named(m, "held", self._arrived | self._waiting)
        self._had_pim_room = Signal()
        self.sends = named(m, "sends", sends)
        arriving = named(m, "arriving", when(request.valid, one_hot(request.slot[:-1], count)))
        ending = when(self.sends & column.last, one_hot(column.slot[:-1], count))
        m.d.sync += [
            self._arrived.eq(when(~scheduler.merged, arriving)),
            self._waiting.eq(self._waiting & ~ending | self._arrived),
            self.writes.eq(self.writes & ~arriving | when(is_write(request.slot), arriving)),
            self._had_pim_room.eq(scheduler.pim_room.bit_select(request.valid, 1)),
        ]

    def may_arrive(self, slot: Value, op: Value, write: Value) -> Value:
        """The pseudo-channel's promise: a free slot of the request's kind, and room if it is for PIM."""
        index, first_write = slot[:-1], self._scheduler.device.controller.read_lines
        its_kind = is_write(slot) == Mux(op.any(), ~carried_by(op, C.RDACC), write)
        has_room = ~self.held.bit_select(index, 1) & (~op.any() | self._had_pim_room)
        return Value.cast(its_kind & has_room & (~is_write(slot) | (index >= first_write)))

    def allows(self, command: Value, slot: Value) -> Value:
        """The scheduler's: a command is for a request that waits, suits its kind, and can get its data."""
        index, returns_data = slot[:-1], command.matches(C.RD, C.RDACC)
        its_kind = (is_write(slot) == self.writes.bit_select(index, 1)) & (is_write(slot) != returns_data)
        is_held_up = command.matches(C.WR, C.WRGB) & (
            self._scheduler.hold_writes | ~self._scheduler.may_write
        )
        return Value.cast(self._waiting.bit_select(index, 1) & its_kind & ~is_held_up)

    def may_merge(self) -> Value:
        request: Any = self._scheduler.request
        return Value.cast(request.valid & carried_by(request.header.op, C.MAC))


class AnyScheduler(Scheduler):
    """Sends any number of commands for any waiting request at any time, in any order."""

    def build(self, m: Module) -> None:
        ledger, column, request = Ledger(m, self, self.column.command.any()), self.column, self.request
        slot = free(m, "slot", len(column.slot))
        may_write = free(m, "may_write")
        # The pseudo-channel treats RDACC as RD, WRGB as WR, and WRBK as MAC.
        sends_data = free(m, "sends_data") & may_write
        command = named(m, "command", Mux(is_write(slot), Mux(sends_data, C.WR, C.MAC), C.RD))
        m.d.comb += [
            column.command.eq(when(free(m, "tries") & ledger.allows(command, slot), command)),
            column.slot.eq(slot),
            Cat(column.burst, column.last).eq(free(m, "step", len(column.burst) + 1)),
            self.may_write.eq(may_write),
            self.in_write_batch.eq(free(m, "in_write_batch")),
            self.pim_room.eq(Mux(free(m, "has_room_for_two"), 0b11, free(m, "has_room"))),
            self.merged.eq(free(m, "merges") & ledger.may_merge()),
        ]
        may_arrive = ledger.may_arrive(request.slot, request.header.op, request.header.write)
        implies(m, "a_request_may_arrive", request.valid, may_arrive)
