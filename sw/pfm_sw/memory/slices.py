"""Where a panel's rows go in a stripe that it fills only in part.

A PIM command takes one column of all banks, however few of them hold the panel. In address order, half a
stripe is often all the columns of half the banks, which takes as long as a whole one. So a stripe is handed
out in *slices*: sets of matrix rows that fill some columns in every bank.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BYTES
from pfm_spec.mapping import Mapping, default_mapping
from pfm_sw.kernels.pim_requests import Integers
from pfm_sw.solver.subspace import Subspace


class Slices(NamedTuple):
    places: Integers  # of matrix rows in a stripe, slice after slice
    rows: int  # in each slice
    width_bits: int | None  # slices of different widths overlap, so they cannot share a page


IN_ADDRESS_ORDER = Slices(np.zeros(1, np.int64), 1, None)


@cache
def slices_of(mapping: Mapping, width_bits: int, kv_cache: bool) -> Slices:
    """A KV cache has none, nor has the built-in mapping, or one that leaves a stripe before it is full."""
    geometry, location = mapping.geometry, mapping.geometry.location
    in_page = mapping.images[: log2(geometry.page_bytes // LINE_BYTES)]
    images = [image for image in in_page if not location.get(image, "row")]
    is_one_run = images == list(in_page[: len(images)]) and len(images) > width_bits
    if kv_cache or not is_one_run or mapping == default_mapping(geometry):
        return IN_ADDRESS_ORDER
    pc, column = (location.mask(name) << location.offsets[name] for name in ("pc", "column"))
    along, down = images[:width_bits], images[width_bits:]
    # A slice has the steps of one matrix row, and the fewest more that reach every pseudo-channel.
    pcs, steps = Subspace(image & pc for image in along), Subspace(image & (pc | column) for image in along)
    for image in down:
        if pcs.add(image & pc):
            steps.add(image & (pc | column))
    slice_of = np.zeros(1, np.int64)
    for image in down:
        slice_of = np.append(slice_of, slice_of ^ steps.reduce(image & (pc | column)))
    places, count = np.argsort(slice_of, kind="stable"), len(np.unique(slice_of))  # in the order of columns
    return Slices(places, len(places) // count, width_bits) if count > 1 else IN_ADDRESS_ORDER


def row_places(slices: Slices, first: int, rows: int) -> Integers:
    """For each row of a panel that has the places from ``first`` on, counted slice by slice.

    Whole stripes come first, in address order, so that tiles line up with them.
    """
    in_stripe = len(slices.places)
    stripe, turn = np.divmod(np.arange(first, first + rows), in_stripe)
    places = np.sort(stripe * in_stripe + slices.places[turn])
    return np.roll(places, -min(-first % in_stripe, rows))
