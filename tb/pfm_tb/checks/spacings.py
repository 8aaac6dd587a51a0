"""The timers' spacings, at the values in the timing registers. The device model knows only its own timing."""

from collections import defaultdict, deque
from collections.abc import Iterable

from pfm_spec.device import Device
from pfm_spec.errors import CheckError
from pfm_spec.hardware.spacings import Spacing, spacings_of
from pfm_spec.hardware.timing_registers import timer_name, timing_registers
from pfm_spec.timing_rules import Scope
from pfm_tb.checks.job import set_bits
from pfm_tb.checks.register_model import RegisterModel
from pfm_tb.checks.transactions import Access, DramCommand, Listener

_SETTLING_CYCLES = 6  # a command on the pins this soon after a write may have been timed by the old value


class SpacingCheck(Listener):
    """Raises ``CheckError`` if two commands are closer than ``pfm_spec.hardware.spacings`` promises."""

    def __init__(self, device: Device, registers: RegisterModel) -> None:
        self._geometry, self._registers = device.geometry, registers
        self._timers = {timer_name(register): register for register in timing_registers(device)}
        self._offsets = {register.offset for register in self._timers.values()}
        self._spacings = [spacing for spacing in spacings_of(device) if spacing.scope != Scope.OTHER_RANK]
        # The cycles of the latest earlier commands, by spacing, pseudo-channel, and bank or group.
        self._latest = defaultdict[tuple[int, int, int], deque[int]](deque)
        self._cycle = self._settled = 0

    def on_register_access(self, access: Access) -> None:
        if access.write and access.offset in self._offsets:
            self._latest.clear()
            self._settled = self._cycle + _SETTLING_CYCLES

    def on_command(self, command: DramCommand) -> None:
        if self._cycle < self._settled:
            return
        for index, spacing in enumerate(self._spacings):
            if command.command in spacing.later or command.command in spacing.earlier:
                for place in self._places(spacing.scope, command.banks):
                    self._follow(spacing, command, self._latest[index, command.pc, place])

    def on_cycle_end(self, request_stalled: bool, response_stalled: bool) -> None:
        self._cycle += 1

    def _places(self, scope: Scope, banks: int) -> Iterable[int]:
        if scope == Scope.PC:
            return [0]
        size = self._geometry.banks_per_group if scope == Scope.GROUP else 1
        return {bank // size for bank in set_bits(banks)}

    def _follow(self, spacing: Spacing, command: DramCommand, latest: deque[int]) -> None:
        if command.command in spacing.later and len(latest) == spacing.window:
            least = spacing.fixed + sum(self._registers[self._timers[name]] for name in spacing.timers)
            if (distance := self._cycle - latest[0]) < least:
                earlier = " or ".join(sorted(one.name for one in spacing.earlier))
                raise CheckError(
                    f"{command.command.name} in pseudo-channel {command.pc} came {distance} cycles after "
                    f"{earlier}, but the registers ({', '.join(spacing.timers)}) ask for {least}"
                )
        if command.command in spacing.earlier:
            latest.append(self._cycle)
            if len(latest) > spacing.window:
                latest.popleft()
