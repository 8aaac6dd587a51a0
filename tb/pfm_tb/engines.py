"""The checks around ``pfm_sim``'s own engines, which need no cocotb."""

from collections.abc import Callable
from pathlib import Path

from pfm_sim.engine.base import Engine
from pfm_sim.engine.choose import open_engine
from pfm_sim.stack import Stack
from pfm_tb.checks import Checks


class CheckedEngine(Engine):
    """Clocks another engine's RTL, just reset, a cycle at a time, so that the checks see each."""

    def __init__(self, rtl: Engine, stack: Stack, checks: Checks) -> None:
        super().__init__(stack)
        self.name, self.pins, self.skips_idle_time = rtl.name, rtl.pins, False
        self._rtl, self._checks = rtl, checks
        checks.observe(self.pins)

    def tick(self) -> None:
        self._rtl.tick()
        self._checks.observe(self.pins)


def checked(name: str = "auto", waves: Path | None = None) -> Callable[[Stack, Checks], Engine]:
    """For ``Bench``: one of the engines that ``System`` knows by name."""

    class Owning(CheckedEngine):
        def close(self) -> None:
            super().close()
            self._rtl.close()

    return lambda stack, checks: Owning(open_engine(stack, name, waves), stack, checks)
