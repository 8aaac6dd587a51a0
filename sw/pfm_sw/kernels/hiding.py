"""Which run each transfer hides behind. ``schedule.py`` defines the terms.

The controller's queue is in order, so the transfers that follow a run must all start before the next run can.
Each run therefore has only so much room beside it. It goes to the transfers that are due first.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pfm_spec.device import CLOCKS_PER_CYCLE, Device
from pfm_spec.support.jit import compiled
from pfm_sw.kernels.lockstep import NONE
from pfm_sw.kernels.pim_requests import Integers

BEFORE_ALL_RUNS = -1
_LOADS, _READS = 0, 1
# Chosen on the RTL: the share of a run's free cycles that transfers may take, and the clocks that are left
# for the next run's control words and for turning the bus.
_SHARE, _CONTROL_CLOCKS = 0.9, 24


class Windows(NamedTuple):
    """For each transfer: the runs between which its registers are free."""

    after: Integers
    before: Integers
    bursts: Integers
    masks: Integers


def hide(
    device: Device, run_clocks: Integers, commands: Integers, latency: int, loads: Windows, reads: Windows
) -> Integers:
    """The order of the queue. It numbers the runs first, then the loads, then the reads.

    ``latency`` is from a run's last command until its registers are free.
    """
    t, geometry = device.timing, device.geometry
    after, before, bursts, masks = map(np.concatenate, zip(loads, reads, strict=True))
    is_read = np.arange(len(after)) >= len(loads.after)
    # A port takes one request a cycle, for its pseudo-channels in turn. MACs take cycles from the transfers.
    clocks = np.maximum(bursts * t.nBL, CLOCKS_PER_CYCLE * geometry.pcs // geometry.ports)
    room = _SHARE * (run_clocks - CLOCKS_PER_CYCLE * commands) - _CONTROL_CLOCKS
    # Transfers with one mask follow each other, since a new one takes the row bus for its control words.
    due = np.lexsort((masks, after, before, is_read))
    queue = np.zeros(len(room) + len(due), np.int64)
    _fill(after[due], before[due], clocks[due], len(loads.after), room, latency, queue)
    return np.append(np.arange(len(room)), len(room) + due)[queue]


@compiled()
def _fill(
    after: Integers, before: Integers, clocks: Integers, loads: int, room: NDArray[np.float64],
    latency: int, queue: Integers,
) -> None:  # fmt: skip
    """The transfers are the loads and then the reads, each in the order in which they are due."""
    runs, queued, direction = len(room), 0, _LOADS
    heads, ends = [0, loads], (loads, len(after))
    for run in range(BEFORE_ALL_RUNS, runs):
        if run > BEFORE_ALL_RUNS:
            queue[queued], queued = run, queued + 1
        used = 0
        # Those that must wait for this run's end go last, or they would hold up the others.
        for waits in (False, True):
            while True:
                kind = NONE
                for each in (direction, 1 - direction):
                    head = heads[each]
                    is_ready = head < ends[each] and (before[head] == run + 1 if waits else after[head] < run)
                    if is_ready and (kind == NONE or before[head] < before[heads[kind]]):
                        kind = each
                if kind == NONE:
                    break
                head = heads[kind]
                start = max(used, latency * (after[head] == run - 1))
                if before[head] > run + 1 and start > room[run]:
                    break
                queue[queued], queued = runs + head, queued + 1
                heads[kind], direction, used = head + 1, kind, start + clocks[head]
