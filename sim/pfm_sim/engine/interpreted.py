"""The engine for Amaranth's own simulator: very slow, but its waves have the source's own names."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from amaranth.sim import Simulator

from pfm_hw.controller import Controller
from pfm_sim.engine.base import Engine
from pfm_sim.engine.pins import wires
from pfm_sim.stack import Stack


class AmaranthEngine(Engine):
    name = "amaranth"

    def __init__(self, stack: Stack, waves: Path | None) -> None:
        super().__init__(stack)
        controller = Controller(self.device)
        signals = {name: signal for name, signal, _ in controller.pins()}
        inputs = [(wire, signals[wire.name]) for wire in wires(self.device.geometry) if wire.is_input]
        outputs = [(wire, signals[wire.name]) for wire in wires(self.device.geometry) if not wire.is_input]

        async def bench(context: Any) -> None:
            applied = dict.fromkeys(wire.name for wire, _ in inputs)
            while True:
                for wire, signal in inputs:
                    if applied[wire.name] != (value := self.pins.get(wire)):
                        context.set(signal, value)
                        applied[wire.name] = value
                for wire, signal in outputs:
                    self.pins.set(wire, context.get(signal))
                self._settled = True
                await context.tick()

        self._simulator = Simulator(controller)
        self._simulator.add_clock(self.device.timing.cycle_ns * 1e-9)
        self._simulator.add_testbench(bench)
        self._files = ExitStack()
        if waves:
            self._files.enter_context(self._simulator.write_vcd(str(waves)))
        self.tick()

    def tick(self) -> None:
        self._settled = False
        while not self._settled:
            self._simulator.advance()

    def close(self) -> None:
        super().close()
        self._files.close()
