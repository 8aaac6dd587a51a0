"""The controller's pins, as one block of memory that the simulator and the compiled models share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pfm_sim.stack.machine import aligned_zeros
from pfm_spec import pins
from pfm_spec.bits import ceil_div
from pfm_spec.device import Geometry

ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(frozen=True)
class Wire:
    """One pin of the top module."""

    name: str  # in Verilog
    width: int
    is_input: bool
    offset: int  # in bytes, of its little-endian value

    @property
    def size(self) -> int:
        return 8 * ceil_div(self.width, 64)


def _groups(geometry: Geometry) -> list[tuple[list[str], tuple[pins.Pin, ...]]]:
    return [
        ([f"port{index}" for index in range(geometry.ports)], pins.PORT),
        ([f"dram{index}" for index in range(geometry.pcs)], pins.DRAM),
        (["register"], pins.REGISTER),
    ]


def wires(geometry: Geometry) -> Iterator[Wire]:
    start = 0
    for prefixes, group in _groups(geometry):
        record = pins.record_type(group)
        assert record.fields is not None
        for prefix in prefixes:
            for pin in group:
                yield Wire(
                    f"{prefix}_{pin.name}", pin.width, pin.is_input, start + record.fields[pin.name][1]
                )
            start += record.itemsize


class Pins:
    """``port``, ``dram`` and ``register`` are arrays of records over the same ``memory``.

    An engine can keep its own ``state`` there, after them.
    """

    def __init__(self, geometry: Geometry, state: bytes = b"") -> None:
        layout = [(pins.record_type(group), len(prefixes)) for prefixes, group in _groups(geometry)]
        ends = np.cumsum([record.itemsize * count for record, count in layout])
        self.memory = aligned_zeros(ends[-1] + len(state), ALIGNMENT)
        *parts, own = np.split(self.memory, ends)
        own[:] = np.frombuffer(state, np.uint8)
        self.port, self.dram, self.register = (
            part.view(record) for part, (record, _) in zip(parts, layout, strict=True)
        )

    def get(self, wire: Wire) -> int:
        return int.from_bytes(self.memory.data[wire.offset : wire.offset + wire.size], "little")

    def set(self, wire: Wire, value: int) -> None:
        self.memory.data[wire.offset : wire.offset + wire.size] = value.to_bytes(wire.size, "little")
