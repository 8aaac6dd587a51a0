"""The utilisation that the RTL will reach on one panel, predicted for any mapping."""

from typing import NamedTuple

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BYTES, MAX_TOKENS
from pfm_spec.mapping import Mapping
from pfm_sw.kernels.transfer import DEFAULT_TILE
from pfm_sw.solver.features import Spread, images_of, spread_of
from pfm_sw.solver.npu_model import npu_utilization
from pfm_sw.solver.pim_model import KernelModel, bound_clocks, kernel_for, pim_clocks, rank_turn_clocks
from pfm_sw.solver.problem import Problem, Usage
from pfm_sw.solver.readings import STREAM, ReadPattern


class Utilization(NamedTuple):
    stream: float
    tile: float  # in the usage's tile, or else the default one
    pim: float

    def cost(self, usage: Usage) -> float:
        """A weighted sum of the three times."""
        return sum(weight / share for weight, share in zip(weights(usage), self, strict=True))


def weights(usage: Usage) -> tuple[float, float, float]:
    """Of a stream's time, the tiles' and PIM's. ``alpha`` weighs one PIM pass, however many there are."""
    pim = usage.alpha * usage.one_pass.tokens / usage.tokens
    return (1.0, 0.0, pim) if usage.kv_cache else (2 / 3, 1 / 3, pim)


def address_bits(problem: Problem, mapping: Mapping) -> list[int]:
    """Those that a panel's lines count through. The allocator passes over pages in other ranks."""
    location = mapping.geometry.location
    return [
        bit
        for bit, image in enumerate(mapping.images)
        if not (problem.usage.one_rank and bit >= problem.page_bits and location.get(image, "rank"))
    ]


def read_share(problem: Problem, mapping: Mapping, rows: int, reading: ReadPattern, lines: float) -> float:
    """The pins' utilisation in a panel of that many ``rows``, within a read of ``lines`` in all."""
    bits = address_bits(problem, mapping)[: problem.width_bits + log2(rows)]
    order = [bits[at] for at in reading.order(problem.width_bits, len(bits))]
    return npu_utilization(problem.device, images_of(mapping), order, lines)


def spread_in(problem: Problem, mapping: Mapping, rows: int) -> Spread:
    bits = address_bits(problem, mapping)[: problem.width_bits + log2(rows)]
    return spread_of(mapping, bits, problem.width_bits, rows << problem.width_bits)


def kernels(problem: Problem) -> list[KernelModel]:
    """A KV cache is multiplied both ways, by as many query heads as a pass takes."""
    usage = problem.usage
    products = (
        [(MAX_TOKENS, False), (MAX_TOKENS, True)] if usage.kv_cache else [(usage.tokens, usage.transposed)]
    )
    return [kernel_for(problem.device, problem.dtype, *each) for each in products]


def pim_share(problem: Problem, spread: Spread, lines: int, ends: float = 1) -> float:
    times = [pim_clocks(spread, kernel, ends)[0] for kernel in kernels(problem)]
    return bound_clocks(problem.device, lines) * len(times) / sum(times)


def predict(problem: Problem, mapping: Mapping, rows: int, share: float = 1) -> Utilization:
    """A panel that is only a ``share`` of its tensor bears that share of starting and finishing."""
    device = problem.device
    room = (
        device.geometry.capacity
        // LINE_BYTES
        // (device.geometry.mapped.ranks if problem.usage.one_rank else 1)
    )
    rows = min(rows, room >> problem.width_bits)  # a plan's tensor may outgrow one stack
    lines = rows << problem.width_bits
    stream, tile = (
        read_share(problem, mapping, rows, reading, lines / share)
        for reading in (STREAM, ReadPattern(problem.usage.tile or DEFAULT_TILE))
    )
    spread = spread_in(problem, mapping, rows)
    in_turn = rank_turn_clocks(device, spread, kernels(problem)[0]) / bound_clocks(device, lines)
    return Utilization(stream, tile, 1 / (1 / pim_share(problem, spread, lines, share) + in_turn))
