"""The two interfaces through which software reaches a controller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pfm_spec.device import LINE_BYTES

Requests = NDArray[Any]  # of pfm_spec.request.REQUEST
Lines = NDArray[np.uint8]  # shape (n, LINE_BYTES), C-contiguous
_BLOCK = 1 << 13  # requests; half a MiB


def blocks(count: int, size: int = _BLOCK) -> Iterator[slice]:
    """Runs of an array, by default of requests, that stay in the processor's cache between NumPy's passes."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def empty_lines(count: int) -> Lines:
    return np.zeros((count, LINE_BYTES), np.uint8)


@dataclass
class Stream:
    """Requests in program order, with the buffer that they send from and read into.

    Where two streams want one port in the same cycle, they take turns.
    """

    requests: Requests
    data: Lines
    # Most requests unanswered at once; 0 for no limit. A PIM stream belongs to one pseudo-channel
    # and stays within its queue, so that it never blocks the port for others.
    window: int = 0
    # With a period, it offers requests only in the first ``busy_cycles`` of each.
    busy_cycles: int = 0
    period_cycles: int = 0
    # It stops early once every other stream is done; requests never sent keep ``completed`` at 0.
    background: bool = False


@dataclass(frozen=True)
class Span:
    """From a batch's first request to its last response."""

    start_clock: int
    end_clock: int
    refreshes: float  # the mean over all banks, within the span
    cpu_seconds: float


class RegisterBus(Protocol):
    def read_registers(self, offsets: Sequence[int]) -> list[int]: ...

    def write_registers(self, offsets: Sequence[int], values: Sequence[int]) -> None: ...


class RequestPort(Protocol):
    def submit(self, streams: Sequence[Stream]) -> Span:
        """Run the streams side by side until all are answered, filling in their requests and buffers."""
        ...
