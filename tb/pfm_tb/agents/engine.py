"""The engine that runs ``System``, and so the whole software stack, over a cocotb simulation."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cocotb.task import bridge, resume

from pfm_sim.engine import loop
from pfm_sim.engine.base import Engine
from pfm_sim.stack import Stack
from pfm_spec.device import Device
from pfm_tb.agents.link import Link, reset
from pfm_tb.bench import Bench
from pfm_tb.checks import Checks
from pfm_tb.settings import Settings

Result = TypeVar("Result")


class CocotbEngine(Engine):
    """Resets ``dut`` and drives all its inputs. It blocks, so it lives in a thread that ``bridge`` starts."""

    name = "cocotb"

    def __init__(self, dut: Any, stack: Stack, checks: Checks | None = None) -> None:
        super().__init__(stack)
        self.skips_idle_time, self._checks = False, checks
        self._link = resume(self._connect)(dut)
        self.tick()

    async def _connect(self, dut: Any) -> Link:
        link = Link(dut, self.device, self.pins, lambda wire: not wire.is_input, lambda wire: wire.is_input)
        await reset(dut, self.device)
        return link

    def tick(self) -> None:
        resume(self._tick)()

    def advance(self, until: int) -> int:
        # One change of thread for many cycles: each costs more than a cycle does.
        return resume(self._advance)(until)

    async def _tick(self) -> None:
        self._link.drive()
        await self._link.edge
        self._link.sample()
        if self._checks:
            self._checks.observe(self.pins)

    async def _advance(self, until: int) -> int:
        reasons = 0
        while not reasons and self.cycle < until:
            reasons = loop.react(*self._loop_arguments())
            await self._tick()
        return reasons


async def run_software(
    dut: Any,
    program: Callable[[Bench], Result],
    device: Device | None = None,
    *,
    ecc: bool = False,
    commands: str | Path | None = None,
) -> Result:
    """Reset ``dut``, and call ``program`` with a ``System`` on it, under all the checks.

    Without ``device``, it is the one that the runner was given.
    """
    settings = Settings.current()

    def run() -> Result:
        def engine(stack: Stack, checks: Checks) -> Engine:
            return CocotbEngine(dut, stack, checks)

        with Bench(device or settings.device, engine, settings.seed, ecc=ecc, commands=commands) as bench:
            return program(bench)

    return await bridge(run)()
