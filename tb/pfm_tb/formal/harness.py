"""What the harnesses share. An input that a harness leaves free can take any value in any cycle."""

from typing import Any, ClassVar

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.asserts import AnyConst, AnySeq

from pfm_hw.assertions import always
from pfm_hw.lib.bitwise import named, when
from pfm_hw.lib.block import Block
from pfm_spec.device import Device
from pfm_spec.hardware.timing_registers import timer_name, timer_values, timing_registers


class Harness(Block):
    """The lists hold Yosys patterns, MODULE/NAME. Freeing a wire only adds behaviours, so it is sound."""

    freed: ClassVar[tuple[str, ...]] = ()  # wires inside the design that are cut from their drivers
    assumed: ClassVar[tuple[str, ...]] = ()  # its assertions about freed wires, which another proof proves
    ignored: ClassVar[tuple[str, ...]] = ()  # its assertions that freeing makes meaningless
    jointly: ClassVar[bool] = False  # as one property, since its assertions support one another; no trace
    abstracts: ClassVar[bool] = False  # with ``jointly``: registers stay free until a trace needs them
    by_induction: ClassVar[bool] = False  # its assertions say so much that, together, they keep one another
    by_reachability: ClassVar[bool] = False  # with BDDs, which suit a few long counters far better than PDR

    def __init__(self, device: Device) -> None:
        self.device = device
        self.probes: dict[str, str] = {}
        self._probed: dict[str, Signal] = {}
        super().__init__({})

    def probe(self, m: Module, path: str, width: int) -> Signal:
        """A wire inside the design, as INSTANCE.NAME, for an invariant that the solver would not find."""
        name = "probe_" + path.replace(".", "_")
        if name not in self.probes:
            self.probes[name], self._probed[name] = path, free(m, name, width)
        return self._probed[name]


def outputs_of(*blocks: str) -> tuple[str, ...]:
    return tuple(f"pfm_{block}/o:*" for block in blocks)


def wires_of(block: str, *names: str) -> tuple[str, ...]:
    return tuple(f"pfm_{block}/w:{name}" for name in names)


def assertions_of(*blocks: str) -> tuple[str, ...]:
    return tuple(f"pfm_{block}/*" for block in blocks)


def free(m: Module, name: str, width: int = 1) -> Signal:
    return named(m, name, AnySeq(width))


def any_constant(m: Module, name: str, width: int = 1) -> Signal:
    """The solver picks it once, so a proof about this bank or slot is one about every bank or slot."""
    return named(m, name, AnyConst(width))


def free_inputs(m: Module, block: Block) -> None:
    """Call it first: a later assignment to an input replaces this one."""
    for name, pin, is_input in block.pins():
        if is_input:
            m.d.comb += pin.eq(free(m, f"any_{name}", len(pin)))


def set_timing(m: Module, timing: Any, device: Device) -> dict[str, int]:
    """Drive a block's timing as the registers do after reset. Returns each timer's cycles."""
    values = timer_values(device)
    m.d.comb += [getattr(timing, name.lower()).eq(value - 1) for name, value in values.items()]
    return values


def any_timing(m: Module, timing: Any, device: Device) -> dict[str, Value]:
    """The same, for any values in the registers' ranges. Returns each timer's cycles, less one."""
    values = {}
    for register in timing_registers(device):
        name, least = timer_name(register), register.allowed[0] - 1
        values[name] = wire = getattr(timing, name.lower())
        left = any_constant(m, f"any_{name}", len(wire))
        assert register.allowed[-1] == 1 << len(wire)
        m.d.comb += wire.eq(Mux(left < least, least, left))
    return values


def cycles_waited(m: Module, name: str, waiting: Value, most: int) -> Signal:
    """The cycles on end for which ``waiting`` has held before this one, up to ``most``."""
    count = Signal(range(most + 1), name=f"{name}_cycles")
    with m.If(~waiting):
        m.d.sync += count.eq(0)
    with m.Elif(count != most):
        m.d.sync += count.eq(count + 1)
    return count


def waits_at_most(m: Module, name: str, waiting: Value, cycles: int) -> None:
    count = cycles_waited(m, name, waiting, cycles + 1)
    always(m, name, count <= cycles, count == (cycles + 1) // 2)


def waits_for_rounds(m: Module, name: str, waiting: Value, rounds: int, *promises: Value) -> None:
    """``waiting`` lasts at most that many *rounds*. One ends once each of ``promises`` has held in it.

    A promise may take any time. So if another proof bounds that time, this wait is bounded too.
    """
    kept, count = Signal(len(promises), name=f"{name}_kept"), Signal(range(rounds + 2), name=f"{name}_rounds")
    now = named(m, f"{name}_kept_now", kept | Cat(promises))
    m.d.sync += [
        kept.eq(when(waiting & ~now.all(), now)),
        count.eq(when(waiting, count + (now.all() & (count <= rounds)))),
    ]
    always(m, name, count <= rounds, count == (rounds + 1) // 2)


def deadline(m: Module, name: str, waiting: Value, cycles: int) -> None:
    """The same, for a wait too long for PDR. It is proved by induction, given all the other assertions."""
    count = cycles_waited(m, name, waiting, cycles + 1)
    always(m, f"{name}_within_{cycles}", count <= cycles, count == min(cycles // 4, 6))


def fairly(m: Module, name: str, wanted: Value, within: int) -> Value:
    """A free bit, except that it is set once it has been ``wanted`` in vain for ``within`` cycles on end."""
    given = Signal(name=name)
    m.d.comb += given.eq(
        free(m, f"{name}_early") | (cycles_waited(m, name, wanted & ~given, within) == within)
    )
    return given
