"""How long the PIM kernel takes over a product, from how a panel's lines fall into banks and rows.

The kernel keeps vectors (one for each line of a matrix row) in the registers and streams scalars (one for
each matrix row) behind the MACs. Banks that need the same vector, or share a scalar, share one transfer.
"""

from functools import cache
from typing import NamedTuple

from pfm_spec.device import BURSTS_PER_LINE, CLOCKS_PER_CYCLE, LINE_BYTES, Device
from pfm_spec.dtypes import DType
from pfm_spec.pim import Op
from pfm_sw.kernels.elements import operand_type
from pfm_sw.kernels.register_plan import RegisterPlan, most_tokens, passes_for
from pfm_sw.solver.features import Spread
from pfm_sw.solver.npu_model import PIPELINE


class KernelModel(NamedTuple):
    """What the time of one kind of product depends on, beside the mapping. Times are in DRAM clocks."""

    passes: int  # over the matrix, for all tokens
    vector_slots: int
    vector_lines: int
    slots_per_line: int
    buffer_lines: int
    ranks_in_turn: int  # the mapping's rows that one visit takes in
    step_clocks: int
    opening_clocks: int  # that opening a row adds
    line_clocks: float  # for a line of operands or results
    latency: int  # before the first transfer, and after the last


@cache
def kernel_for(device: Device, dtype: DType, tokens: int, transposed: bool) -> KernelModel:
    # int4 weights mostly meet float16 inputs, whose vectors leave the fewest slots.
    kind = Op.AXPY if transposed else Op.DOT, dtype, operand_type(dtype, integer_inputs=dtype != DType.int4)
    passes, each = passes_for(tokens, most_tokens(*kind))
    plan, interval, t = RegisterPlan(*kind, each, 1), device.mac_interval(each, dtype), device.timing
    on_the_bus, sizes = BURSTS_PER_LINE * t.nBL, device.controller
    round_trip = CLOCKS_PER_CYCLE * PIPELINE + t.nCL + device.unit.nRED + on_the_bus
    in_flight = min(sizes.pim_queue, sizes.read_lines, sizes.write_lines)
    return KernelModel(
        passes, plan.vector_slots, plan.vector_lines, plan.slots_per_line, plan.buffer_lines,
        device.geometry.ranks_in_turn, BURSTS_PER_LINE * interval,
        t.row_change_clocks + device.opening_clocks - interval, max(on_the_bus, round_trip / in_flight),
        round_trip + device.mac_latency(each, dtype),
    )  # fmt: skip


def pim_clocks(spread: Spread, kernel: KernelModel, ends: float) -> tuple[float, float]:
    """The product's time, and the bus's time for its operands and partial sums.

    ``ends`` is the panel's share of what it costs to start and finish its tensor. The search compiles this.
    """
    resident = min(1 << spread.row_vectors, kernel.vector_slots)
    openings = ((1 << spread.row_vectors) + resident - 1) // resident  # of each row
    visits = (spread.rows + kernel.ranks_in_turn - 1) // kernel.ranks_in_turn
    array = visits * (spread.steps / spread.rows * kernel.step_clocks + openings * kernel.opening_clocks)
    scalar_lines = (1 << spread.row_scalars) / kernel.slots_per_line
    one_scalar_line = kernel.ranks_in_turn * kernel.line_clocks * (1 << spread.step_scalars)
    scalars = visits * openings * scalar_lines * one_scalar_line
    one_vector = kernel.vector_lines * kernel.line_clocks * (1 << spread.step_vectors)
    vectors = one_vector * (kernel.passes << spread.bank_vectors)
    # The first step waits for its vectors, and each of the next for whatever that step did not hide.
    first = one_vector * resident
    start = first - (resident - 1) * min(one_vector, kernel.step_clocks) / 2
    # Later vectors load behind the MACs if there are slots for two sets, in half of the bus's free time.
    later, busy = vectors - ends * first, kernel.passes * max(array, scalars)
    hidden = min(later * (kernel.vector_slots >= 2 * resident), (busy - kernel.passes * scalars) / 2)
    # The last row hides the buffer before it, but nothing hides the last buffer.
    last = min(visits * scalar_lines, kernel.buffer_lines) * one_scalar_line
    end = last + max(last - array / visits, 0.0)
    return busy + later - hidden + ends * (start + end + kernel.latency), vectors + kernel.passes * scalars


def rank_turn_clocks(device: Device, spread: Spread, kernel: KernelModel) -> float:
    """What a prediction adds to ``pim_clocks`` where ranks take turns. It hardly differs between mappings.

    A panel starts within a visit, and about every other rank needs a load of its own.
    """
    turns = kernel.ranks_in_turn
    loads = kernel.passes * kernel.vector_lines << spread.step_vectors + spread.bank_vectors
    return (turns - 1) * (device.pim_row_clocks / turns + loads * kernel.line_clocks / 2)


def bound_clocks(device: Device, lines: int) -> float:
    return lines * LINE_BYTES / device.geometry.stripe_bytes * device.pim_row_clocks
