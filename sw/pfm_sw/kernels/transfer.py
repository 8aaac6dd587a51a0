"""The NPU's side: requests that write and read a tensor line by line."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BITS, LINE_BYTES, Geometry
from pfm_spec.errors import InputError
from pfm_spec.request import ALL_BYTES, REQUEST
from pfm_sw.bus import Lines, Requests, Stream, blocks, empty_lines
from pfm_sw.placement import Placement

PATTERNS = ("stream", "tile")
TILE_ROWS = 64
TILE_LINES = 512 // LINE_BYTES


def hashed_ports(geometry: Geometry, addresses: NDArray[Any]) -> NDArray[Any]:
    """Requests for one line keep their order, and under MapID 0 each port has pseudo-channels of its own."""
    folded, shift = addresses >> LINE_BITS, log2(geometry.ports)
    while 0 < shift < 64:
        folded ^= folded >> shift
        shift *= 2
    return np.asarray(folded & geometry.ports - 1)


def line_requests(
    geometry: Geometry, addresses: ArrayLike, write: ArrayLike = False, map_id: ArrayLike = 0
) -> Requests:
    """Whole-line requests on hashed ports, answered as they finish. Request ``i`` uses line ``i``."""
    requests = np.zeros(np.size(addresses), REQUEST)
    requests["address"], requests["write"], requests["map_id"] = addresses, write, map_id
    requests["enables"], requests["line"] = ALL_BYTES, np.arange(len(requests))
    requests["port"] = hashed_ports(geometry, requests["address"])
    return requests


def check_pattern(pattern: str) -> None:
    if pattern not in PATTERNS:
        raise InputError(f"unknown pattern {pattern!r}: use {' or '.join(PATTERNS)}")


def write_stream(placement: Placement, lines: Lines) -> Stream:
    """``lines`` is the padded matrix, row after row."""
    return Stream(_requests(placement, "stream", write=True), lines)


def read_stream(placement: Placement, pattern: str = "stream") -> Stream:
    """Panel by panel: ``stream`` in address order, ``tile`` in blocks along the rows, as a GEMM reads."""
    check_pattern(pattern)
    return Stream(
        _requests(placement, pattern, write=False), empty_lines(placement.rows * placement.lines_per_row)
    )


def _requests(placement: Placement, pattern: str, write: bool) -> Requests:
    lines = np.arange(placement.rows * placement.lines_per_row).reshape(placement.rows, -1)
    in_order = _in_tiles if pattern == "tile" else np.ravel
    sequence = np.concatenate([in_order(lines[:, panel.lines]) for panel in placement.panels])
    addresses = placement.by_line(lambda panel: panel.addresses)
    map_ids = placement.by_line(lambda panel: panel.map_id)
    geometry = placement.panels[0].mapping.geometry

    requests = np.zeros(len(sequence), REQUEST)
    for block in blocks(len(requests)):
        part, line = requests[block], sequence[block]
        part["address"], part["map_id"], part["line"] = addresses[line], map_ids[line], line
        part["write"], part["ordered"], part["enables"] = write, not write, ALL_BYTES
        part["port"] = np.arange(block.start, block.stop) & geometry.ports - 1
        # The built-in mapping hashes lines over pseudo-channels, so ports that took turns would collide.
        built_in = part["map_id"] == 0
        part["port"][built_in] = hashed_ports(geometry, part["address"][built_in])
    return requests


def _in_tiles(lines: NDArray[np.int64]) -> NDArray[np.int64]:
    rows, width = lines.shape
    padded = np.pad(lines, ((0, -rows % TILE_ROWS), (0, -width % TILE_LINES)), constant_values=-1)
    tiles = padded.reshape(-1, TILE_ROWS, padded.shape[1] // TILE_LINES, TILE_LINES).swapaxes(1, 2).ravel()
    return tiles[tiles >= 0]
