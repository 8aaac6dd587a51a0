"""The LLVM compiler on random designs, against Amaranth's own simulator."""

import operator
import os
import random
from typing import get_args

import numpy as np
import pytest
from amaranth import Cat, ClockDomain, ClockSignal, Const, Mux, Signal
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from pfm_hw.export.verilog import to_verilog
from pfm_hw.lib.bitwise import fold, named, select
from pfm_hw.lib.block import Block
from pfm_sim.engine.compiled import Tick
from pfm_sim.engine.llvm.flatten import flattened
from pfm_sim.engine.llvm.layout import StateLayout
from pfm_sim.engine.llvm.machine import Effort, Loaded
from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.writer import plain_code
from pfm_sim.engine.pins import Wire

WIDTHS = (1, 1, 1, 2, 3, 5, 8, 13, 16, 27, 32, 33, 64, 65, 128)
PINS = {"a": 1, "b": 7, "c": 40, "line": 256}
PORTS = {name: In(width) for name, width in PINS.items()} | {f"{n}_out": Out(w) for n, w in PINS.items()}
BINARY = [getattr(operator, name) for name in "and_ or_ xor add sub mul eq ne lt le gt ge".split()]  # noqa: SIM905
SEEDS = int(os.environ.get("PFM_RANDOM_DESIGNS", 4))


class Logic:
    """Random operators, registers and memories. ``lines`` are wide values that are only moved."""

    def __init__(self, m, block, seed):
        self.m, self.rng = m, random.Random(seed)
        self.pool, self.lines = [block.a, block.b, block.c, block.line], [block.line]
        self.registers = [Signal(width, init=self.rng.getrandbits(width)) for width in WIDTHS]
        self.pool += self.registers
        self.fed_back = [Signal(256, init=self.rng.getrandbits(256)) for _ in range(2)]
        self.lines += self.fed_back

    def value(self, width):
        parts = []
        while (missing := width - sum(map(len, parts))) > 0:
            source = self.rng.choice(self.pool[-8:] if self.rng.random() < 0.4 else self.pool)
            part = source[self.rng.choice([0, self.rng.randrange(len(source))]) :][:missing]
            parts.append(
                self.rng.choice([part] * 6 + [part[0].replicate(2), Const(self.rng.getrandbits(3), 3)])
            )
        return Cat(parts)[:width]

    def grow(self, count):
        rng, value = self.rng, self.value
        makers = [
            *[lambda w: rng.choice(BINARY)(value(w), value(rng.choice([w, rng.choice(WIDTHS)])))] * 5,
            lambda w: rng.choice(BINARY)(value(w).as_signed(), value(rng.choice(WIDTHS)).as_signed()),
            lambda w: rng.choice(BINARY)(value(w), rng.getrandbits(min(w, 3))),
            lambda w: rng.choice([operator.neg, operator.invert])(value(w)),
            lambda w: getattr(value(w), rng.choice(["any", "all", "xor"]))(),
            lambda w: rng.choice([operator.lshift, operator.rshift])(value(w), value(rng.randint(1, 7))),
            lambda w: value(w).bit_select(value(rng.randint(1, 7)), rng.randint(1, 3)),
            *[lambda w: Mux(value(1), value(w), value(w))] * 2,
            lambda w: Mux(value(3).all(), self.chain(w), value(w)),
            lambda w: select(self.m, "case", value(3), [value(w) for _ in range(rng.randint(3, 8))]),
            self.memory,
            lambda w: self.move(),
        ]
        for _ in range(count):
            made = rng.choice(makers)(rng.choice(WIDTHS))
            self.pool.append(named(self.m, "net", made[: rng.choice([128, *WIDTHS])]))

    def chain(self, width):
        """Enough logic with one user to be skipped."""
        value = self.value(width)
        for _ in range(10):
            value = ((value + self.value(width)) ^ self.value(width))[:width]
        return value

    def memory(self, width, data=None):
        parts = self.rng.choice([1, 2])
        data = self.value(width * parts) if data is None else data
        self.m.submodules += (memory := Memory(shape=len(data), depth=4, init=[]))
        write = memory.write_port(granularity=len(data) // parts)
        read = memory.read_port(domain=self.rng.choice(["sync", "comb"]))
        self.m.d.comb += [port.addr.eq(self.value(2)) for port in (write, read)]
        if self.rng.random() < 0.3:
            data = Cat(read.data[len(data) // 2 :], self.rng.choice([data, data ^ read.data]))
        self.m.d.comb += [write.en.eq(self.value(parts)), write.data.eq(data)]
        if read.domain == "sync":
            self.m.d.comb += read.en.eq(self.value(1))
        return read.data

    def move(self):
        one, other = (self.rng.choice(self.lines) for _ in range(2))
        held = Signal(len(one), init=self.rng.getrandbits(len(one)))
        with self.m.If(self.rng.choice([1, self.value(1)])):
            self.m.d.sync += held.eq(Mux(self.value(1), one, self.rng.choice([other, 0])))
        self.lines += [
            held,
            self.memory(len(one), one),
            select(self.m, "line", self.value(2), [one, other, held]),
        ]
        return self.rng.choice(self.lines[-3:])

    def finish(self, block):
        for register in self.registers:
            with self.m.If(self.rng.choice([1, self.value(1), ~self.value(1)])):
                self.m.d.sync += register.eq(self.rng.choice([self.value, self.chain])(len(register)))
        for line in self.fed_back:
            with self.m.If(self.value(1)):
                self.m.d.sync += line.eq(self.rng.choice(self.lines))
        seen = self.pool + self.fed_back
        words = [signal[start:][:40] for signal in seen for start in range(0, len(signal), 40)]
        digest = fold(words, operator.xor)
        self.m.d.comb += [
            block.a_out.eq(self.value(1)),
            block.b_out.eq(self.value(7)),
            block.c_out.eq(digest),
        ]
        self.m.d.comb += block.line_out.eq(self.lines[-1])


class Lane(Block):
    def __init__(self, seed):
        self.seed = seed
        super().__init__(PORTS)

    def build(self, m):
        logic = Logic(m, self, self.seed)
        logic.grow(70)
        logic.finish(self)


class Top(Block):
    def __init__(self, seed, lanes):
        self.seed, self.lanes = seed, lanes
        super().__init__(PORTS)

    def build(self, m):
        logic = Logic(m, self, ~self.seed)
        logic.grow(30)
        lanes = [Lane(self.seed) for _ in range(self.lanes)]
        for lane in lanes:
            m.submodules += lane
            m.d.comb += [getattr(lane, pin).eq(logic.value(PINS[pin])) for pin in "abc"]
            m.d.comb += lane.line.eq(logic.rng.choice(logic.lines))
        for lane in lanes:
            logic.pool += [lane.a_out, lane.b_out, lane.c_out, lane.line_out]
            logic.lines.append(lane.line_out)
        logic.grow(30)
        logic.finish(self)


def compiled_outputs(top, stimulus, effort="plain"):
    wires, end = [], 0
    for name, signal, is_input in top.pins():
        wires.append(Wire(name, len(signal), is_input, end))
        end += wires[-1].size
    netlist = Netlist(*flattened(top, "pfm_lane"), wires)
    layout = StateLayout(netlist, wires)
    code, state = plain_code(netlist, layout, effort), layout.state
    loaded, memory = Loaded(code), np.frombuffer(bytearray(bytes(end) + state), np.uint8)
    places = {wire.name: memory.data[wire.offset :][: wire.size] for wire in wires}
    for inputs in stimulus:
        for name, value in inputs.items():
            places[name][:] = value.to_bytes(len(places[name]), "little")
        Tick(loaded.address)(memory.ctypes.data)
        yield [int.from_bytes(places[f"{name}_out"], "little") for name in PINS]


def interpreted_outputs(top, stimulus):
    outputs = []

    async def bench(context):
        for inputs in stimulus:
            context.set(
                Cat(getattr(top, name) for name in inputs), Cat(Const(inputs[n], PINS[n]) for n in inputs)
            )
            outputs.append([context.get(getattr(top, f"{name}_out")) for name in PINS])
            await context.tick()

    simulator = Simulator(top)
    simulator.add_clock(1e-9)
    simulator.add_testbench(bench)
    simulator.run()
    return outputs


def assert_agreement(make_top, seed=0):
    rng = random.Random(seed)
    stimulus = [{name: rng.getrandbits(width) for name, width in PINS.items()} for _ in range(40)]
    expected = interpreted_outputs(make_top(), stimulus)
    for effort in get_args(Effort):
        assert list(compiled_outputs(make_top(), stimulus, effort)) == expected, effort
    return expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 6}))  # 6 shows LLVM 22's fault with AVX-512's masks
def test_a_random_design_does_what_amaranth_says(seed):
    expected = assert_agreement(lambda: Top(seed, (1, 6, 3, 16)[seed % 4]), seed)
    assert len({outputs[2] for outputs in expected}) == len(expected)


class Chain(Block):
    """Three lanes with the given logic, each of which takes its line from the one before."""

    def __init__(self, logic):
        self.logic = logic
        super().__init__(PORTS)

    def build(self, m):
        line, logic = self.line, self.logic

        class Lane(Block):
            def build(self, m):
                logic(m, self)

        for lane in [Lane(PORTS) for _ in range(3)]:
            m.submodules += lane
            m.d.comb += [lane.a.eq(self.a), lane.b.eq(self.b), lane.c.eq(self.c), lane.line.eq(line)]
            line = lane.line_out
        m.d.comb += self.line_out.eq(line)


def ports_of(m, lane, domain, parts=1, init=()):
    m.submodules += (memory := Memory(shape=256, depth=2, init=init))
    write, read = memory.write_port(granularity=256 // parts), memory.read_port(domain=domain)
    m.d.comb += [write.en.eq(lane.c), write.addr.eq(lane.b[0]), read.addr.eq(lane.b[1])]
    m.d.comb += [write.data.eq(lane.line), lane.line_out.eq(read.data)]
    return write, read


def a_register(m, lane):
    m.d.sync += lane.line_out.eq(lane.line)


def two_registers_that_swap(m, lane):
    other = Signal(256)
    m.d.sync += [lane.line_out.eq(Mux(lane.a, lane.line, other)), other.eq(lane.line_out)]


def a_memory(m, lane):
    ports_of(m, lane, "comb")


def a_memory_that_shifts_its_word(m, lane, domain="comb", parts=1):
    write, read = ports_of(m, lane, domain, parts)
    m.d.comb += write.data.eq(Cat(lane.line[:64], read.data))


def a_memory_that_shifts_each_part(m, lane):
    a_memory_that_shifts_its_word(m, lane, parts=8)


def a_memory_that_shifts_a_cycle_later(m, lane):
    a_memory_that_shifts_its_word(m, lane, domain="sync")


@pytest.mark.parametrize(
    "logic",
    [
        a_register,
        two_registers_that_swap,
        a_memory,
        a_memory_that_shifts_its_word,
        a_memory_that_shifts_each_part,
        a_memory_that_shifts_a_cycle_later,
    ],
)
def test_wide_state_that_feeds_itself_is_read_before_it_is_written(logic):
    assert len({outputs[3] for outputs in assert_agreement(lambda: Chain(logic))}) > 3


def initial_contents(m, lane):
    ports_of(m, lane, "sync", init=[1])


def another_clock(m, lane, edge="pos"):
    m.domains.other = other = ClockDomain(clk_edge=edge, reset_less=True, local=True)
    m.d.comb += other.clk.eq(lane.a if edge == "pos" else ClockSignal())
    m.d.other += lane.line_out.eq(lane.line)


def the_falling_edge(m, lane):
    another_clock(m, lane, "neg")


@pytest.mark.parametrize("translate", [to_verilog, lambda top: list(compiled_outputs(top, []))])
@pytest.mark.parametrize(
    ("logic", "cause"),
    [
        (initial_contents, "initial contents"),
        (another_clock, "edge of clk"),
        (the_falling_edge, "edge of clk"),
    ],
)
def test_what_would_be_lost_in_translation_is_refused(translate, logic, cause):
    with pytest.raises(NotImplementedError, match=cause):
        translate(Chain(logic))


def test_a_path_through_one_lane_after_another_is_refused():
    def ripple(m, lane):
        m.d.comb += lane.line_out.eq(lane.line + lane.b)

    with pytest.raises(NotImplementedError, match="depends on itself"):
        list(compiled_outputs(Chain(ripple), []))
