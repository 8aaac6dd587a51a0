"""The function that picks a variant in each cycle."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from pfm_sim.engine.llvm.code import Code, Value
from pfm_sim.engine.llvm.layout import CHOICE_BYTES, StateLayout
from pfm_sim.engine.llvm.machine import FUNCTION, object_code
from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.nodes import LogicNode
from pfm_sim.engine.llvm.variants.folding import Variant
from pfm_sim.engine.llvm.writer import cycle_function

PATIENCE = 8  # cycles that a choice stands, if its guards pass, before shorter variants are tried again
# The words at ``Layout.choice``. Variants are numbered from 1, and 0 is the whole netlist.
LAST, CYCLES_LEFT, CYCLES_RUN = range(3)  # the last is followed by a count for each variant


def cycles_run(memory: NDArray[np.uint8], layout: StateLayout, variants: int) -> list[int]:
    """By the whole netlist, and then by each variant."""
    return list(memory[layout.choice :][:CHOICE_BYTES].view(np.int64)[CYCLES_RUN:][: 1 + variants].tolist())


def code_with_variants(netlist: Netlist, layout: StateLayout, variants: Sequence[Variant]) -> bytes:
    """It can take over from the plain code in any cycle. The shortest variants should come first."""
    module = ir.Module()
    code = Code(module, FUNCTION, netlist.lanes)
    build = code.build

    def function(name: str, of: Netlist, sinks: list[LogicNode]) -> ir.Function:
        made = cycle_function(module, name, of, layout, sinks)
        made.linkage = "internal"
        return made

    def load(word: int) -> Value:
        return code.load(code.offset(layout.choice), 8 * word, ir.IntType(64))

    def store(word: int, value: Value) -> None:
        code.store(code.offset(layout.choice), 8 * word, value)

    def finish(number: int) -> None:
        store(LAST, code.like(last, number))
        store(CYCLES_RUN + number, build.add(load(CYCLES_RUN + number), code.like(last, 1)))
        build.ret(code.constant(1, 1))

    def was(number: int) -> Value:
        return code.compare("==", last, code.like(last, number))

    cycles = [function("whole", netlist, netlist.sinks)]
    cycles += [function(f"cycle{n}", v.netlist, v.each_cycle) for n, v in enumerate(variants, 1)]
    last, left = load(LAST), load(CYCLES_LEFT)
    with code.if_any(left):
        store(CYCLES_LEFT, build.sub(left, code.like(left, 1)))
        for number, cycle in enumerate(cycles):
            with code.if_any(was(number)), code.if_any(code.call(cycle)):
                finish(number)
    store(CYCLES_LEFT, code.like(left, PATIENCE - 1))
    for number, variant in enumerate(variants, 1):
        is_untried = build.and_(was(number), code.compare("==", left, code.like(left, 0)))
        with code.if_any(is_untried), code.if_any(code.call(cycles[number])):
            finish(number)
        may_enter = function(f"may_enter{number}", variant.netlist, variant.entry_guards)
        with (
            code.if_any(code.negated(was(number))),
            code.if_any(code.call(may_enter)),
            code.if_any(code.call(cycles[number])),
        ):
            code.call(function(f"enter{number}", variant.netlist, variant.entry_outputs))
            finish(number)
    code.call(cycles[0])
    finish(0)
    build.position_at_end(build.append_basic_block())
    code.finish()
    return object_code(str(module), "vectorised")
