"""Cutting a matrix into panels whose widths are powers of two, and packing panels into pages."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BITS, LINE_BYTES, Device, Geometry
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_spec.mapping import Mapping
from pfm_sw.memory.frames import footprint_of
from pfm_sw.placement import lines_in_row
from pfm_sw.solver.problem import DEFAULT_USAGE, Problem, Usage
from pfm_sw.solver.readings import IN_STEP
from pfm_sw.solver.solve import solve

WIDEST_SOLVED_BITS, _NARROWEST_FOR_A_TILE_BITS = 6, 4
_ROWS_FOR_ANY_TILE = 128  # taller tiles then lose a little, where a stripe of their height would slow PIM
MAX_ROUNDING = 1 / 64  # of a panel's size, spent on aligning it
MAX_SLICE_ROUNDING = 1 / 16  # on ending it with a slice: two panels in one would load their operands twice


@dataclass(frozen=True)
class Cut:
    """A panel's place in each row of its matrix."""

    first_line: int
    width_bits: int


def is_transposed(order: str) -> bool:
    if order not in ("row", "column"):
        raise InputError(f"unknown order {order!r}: use row or column")
    return order == "column"


def matrix_shape(shape: Sequence[int], transposed: bool) -> tuple[int, int]:
    """A tensor as rows along its contiguous dimension."""
    columns = shape[0] if transposed else shape[-1]
    return math.prod(shape) // columns, columns


def token_columns(heads: int, head_dim: int, dtype: DType) -> int:
    """The width of a KV cache's row: every head padded to whole lines, so that no line holds two."""
    return heads * lines_in_row(head_dim, dtype) * LINE_BYTES * 8 // dtype.bits


def widest_bits(geometry: Geometry, solved: bool, usage: Usage = DEFAULT_USAGE) -> int:
    """Solved panels are narrow enough that each bank needs few operands; others may fill a page.

    A wider panel gives fewer partial sums, but a stripe must have as many rows as a tile, and a page as
    many as the tiles that are read in step. A height that is no power of two gets four times as many, so
    that few tiles straddle two stripes.
    """
    page_bits = log2(geometry.page_bytes) - LINE_BITS
    spread = max(log2(geometry.pcs * geometry.mapped.banks) - 1, 2)
    tile_rows = 1 if usage.kv_cache else usage.tile[0] if usage.tile else _ROWS_FOR_ANY_TILE
    is_odd = tile_rows.bit_count() > 1
    for_tile = log2(geometry.mapped.stripe_bytes // LINE_BYTES) - log2(tile_rows) - 2 * is_odd
    if usage.tile and not (usage.one_reader or usage.kv_cache):
        for_tile = min(for_tile, page_bits - log2(IN_STEP * tile_rows))
    for_tile = max(for_tile, _NARROWEST_FOR_A_TILE_BITS - is_odd)
    return min(page_bits, WIDEST_SOLVED_BITS, spread, for_tile) if solved else page_bits


@cache
def cut(lines: int, widest: int) -> tuple[Cut, ...]:
    """224 lines are 64 + 64 + 64 + 32."""
    cuts, first = [], 0
    while first < lines:
        cuts.append(Cut(first, min(widest, (lines - first).bit_length() - 1)))
        first += 1 << cuts[-1].width_bits
    return tuple(cuts)


def choose_panels(
    device: Device, lines: int, dtype: DType, choice: str | Mapping, usage: Usage
) -> dict[Cut, Mapping]:
    """The panels of a matrix whose rows take ``lines`` lines, each with its mapping."""
    cuts, usage = cut(lines, widest_bits(device.geometry, choice == "solved", usage)), usage.one_pass
    if dtype.scaling and len(cuts) > 1 and cuts[-1].width_bits == 1:
        # Headers push a few elements into a last line. In a panel of its own, PIM can skip its padding.
        cuts = (*cuts[:-1], Cut(lines - 2, 0), Cut(lines - 1, 0))
    mappings = {
        bits: choice if isinstance(choice, Mapping) else solve(Problem(device, bits, dtype, usage), choice)
        for bits in {piece.width_bits for piece in cuts}
    }
    check_ranks(usage, mappings.values())
    return {piece: mappings[piece.width_bits] for piece in cuts}


def check_ranks(usage: Usage, mappings: Iterable[Mapping]) -> None:
    if usage.one_rank and not all(footprint_of(mapping).in_one_rank for mapping in mappings):
        raise InputError("this mapping spreads each page over ranks, so the tensor cannot stay in one")


@cache
def period(mapping: Mapping, width_bits: int) -> int:
    """Bytes after which a panel's lines come back to the same banks and columns; at most a page."""
    return _reach(mapping, width_bits, lambda row, rest: rest != 0)


@cache
def _stripe_span(mapping: Mapping, width_bits: int) -> int:
    """Bytes over which a panel fills its DRAM rows; at most a page."""
    return _reach(mapping, width_bits, lambda row, rest: row == 0)


def _reach(mapping: Mapping, width_bits: int, counts: Callable[[int, int], bool]) -> int:
    """Up to the page's highest address bit that ``counts``, given the row and the rest of its image."""
    geometry = mapping.geometry
    in_page = mapping.images[: log2(geometry.page_bytes) - LINE_BITS]
    parts = (divmod(image, 1 << geometry.location.offsets["row"]) for image in in_page)
    highest = max((bit for bit, part in enumerate(parts) if counts(*part)), default=0)
    return LINE_BYTES << max(highest + 1, width_bits)


def colour(mapping: Mapping, page_address: int) -> int:
    """Where a physical page starts, but for the row. Pages of one colour use the banks alike."""
    geometry = mapping.geometry
    return int(mapping.locate(page_address)) % (geometry.ranks_in_turn << geometry.location.offsets["row"])


def packed_size(mapping: Mapping, rows: int, width_bits: int, slice_rows: int) -> tuple[int, int]:
    """A panel's size and alignment in bytes.

    PIM is fastest on a panel that starts where the mapping starts to fill a stripe. A small panel of an
    awkward height gives that up, so that its neighbour in the page can follow closely.
    """
    size, alignment = rows * LINE_BYTES << width_bits, _stripe_span(mapping, width_bits)
    one_slice = slice_rows * LINE_BYTES << width_bits
    while -size % alignment > size * (MAX_SLICE_ROUNDING if alignment == one_slice else MAX_ROUNDING):
        alignment //= 2
    return size + -size % alignment, alignment
