"""The ways in which an NPU reads a panel, each as an order of its address bits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BYTES
from pfm_sw.kernels.transfer import DEFAULT_TILE, Tile
from pfm_sw.solver.problem import Problem

_TALLEST = 256
# Without a tile to go by: the corners and the middle of what GEMM kernels use.
TILE_FAMILY = (
    *product((16, _TALLEST), (128, 256, 512, 1024)),
    *product((32, 64, 128), (128,)),
    DEFAULT_TILE,
)

IN_STEP = 16  # tiles that as many cores read at once
READERS = 4
# Lines by which readers get out of each other's way: mostly, and when they have few lines outstanding.
_READERS_DRIFT, SHORT_DRIFT = 64, 16
_BURST_BITS = log2(4096 // LINE_BYTES)
COLOURED_PAGE_BITS = 4  # the page-number bits that are chosen freely; higher ones repeat them


def _bits(count: float) -> int:
    return round(math.log2(count))


@dataclass(frozen=True)
class ReadPattern:
    """A stream by default. Sizes that are no power of two count as the nearest one."""

    tile: Tile | None = None
    in_step: int = 1  # tiles, one below the other, that give a line each in turn
    readers_apart: int | None = None  # READERS streams at once, which start 2 ** this lines apart
    drift: int = _READERS_DRIFT
    in_bursts: bool = False  # one stream, dealt to READERS ports in AXI's longest bursts
    # The tile is out of line: going from one half of it to the other carries into this many more bits.
    straddles: int = 0
    sideways: bool = False  # those halves lie side by side, not one below the other

    def carry(self, width_bits: int) -> tuple[int, int]:
        """The address bits, from and until, that all change between the tile's halves."""
        if not self.tile or not self.straddles:
            return 0, 0
        rows, row_bytes = self.tile
        half = (_bits(row_bytes / LINE_BYTES) if self.sideways else width_bits + _bits(rows)) - 1
        end = half + 1 + self.straddles
        return half, min(end, width_bits) if self.sideways else end

    def order(self, width_bits: int, bits: int) -> list[int]:
        """The low ``bits`` line address bits, from the fastest to change to the slowest."""
        first: list[int] = []
        if self.tile:
            rows, row_bytes = self.tile
            narrow, tall = min(width_bits, _bits(row_bytes / LINE_BYTES)), width_bits + _bits(rows)
            first = [*range(tall, tall + _bits(self.in_step)), *range(narrow), *range(width_bits, tall)]
        elif self.readers_apart is not None:
            alone = min(_bits(self.drift), self.readers_apart)
            first = [*range(alone), *range(self.readers_apart, self.readers_apart + _bits(READERS))]
        elif self.in_bursts:
            first = [*range(_BURST_BITS, _BURST_BITS + _bits(READERS))]
        return [bit for bit in dict.fromkeys([*first, *range(bits)]) if bit < bits]


Readings = dict[ReadPattern, float]  # each with its weight
STREAM = ReadPattern()
# Tall tiles whose sizes are no power of two read like these. Their halves should not need the same banks.
_STRADDLING = [
    ReadPattern((_TALLEST, row_bytes), straddles=bits, sideways=sideways)
    for row_bytes, sideways in ((256, False), (1024, False), (512, True))
    for bits in (1, 2)
]


def _shared(weight: float, readings: Iterable[ReadPattern]) -> Readings:
    distinct = dict.fromkeys(readings)
    return dict.fromkeys(distinct, weight / len(distinct))


def _nearest(size: int) -> list[int]:
    """The powers of two on either side."""
    return sorted({1 << size.bit_length() - 1, 1 << log2(size)})


def weighted_readings(problem: Problem) -> Readings:
    """A stream, tiles, and several masters at once. The stream weighs most, since it can lose least."""
    usage = problem.usage
    if usage.kv_cache:
        return {STREAM: 1}
    stripe_bits = log2(problem.device.geometry.mapped.stripe_bytes // LINE_BYTES)
    distances = range(min(stripe_bits, problem.page_bits), problem.page_bits + COLOURED_PAGE_BITS - 1)
    several = _shared(1 / 2, (ReadPattern(readers_apart=n) for n in distances))
    if usage.tile:
        rows, row_bytes = usage.tile
        # A width that is no power of two is read in pieces, down to the largest power that divides it.
        widths = sorted({row_bytes & -row_bytes, *_nearest(row_bytes)})
        tiles = _shared(4, map(ReadPattern, product(_nearest(rows), widths)))
        if len(tiles) == 1:  # others are out of line with each other, so no colours could keep them apart
            several = {ReadPattern(usage.tile, IN_STEP): 1.0}
    else:
        tiles = _shared(1, map(ReadPattern, TILE_FAMILY)) | {ReadPattern(DEFAULT_TILE): 1 / 2}
        if problem.width_bits >= _BURST_BITS:  # a narrower panel's rows hold no whole burst
            several[ReadPattern(in_bursts=True)] = 1 / 2
        if problem.width_bits + _bits(_TALLEST) > stripe_bits:  # only colours can part a tile's stripes
            several |= _shared(1 / 2, _STRADDLING)
    return {STREAM: 4.0} | tiles | ({} if usage.one_reader else several)


def baseline_readings(problem: Problem) -> Readings:
    """The baselines are published for streams, so those come first unless they are told a tile."""
    tile = problem.usage.tile
    share = 0 if problem.usage.kv_cache else 1 / 3 if tile else 1 / 20
    return {STREAM: 4 * (1 - share), ReadPattern(tile or DEFAULT_TILE): 4 * share}
