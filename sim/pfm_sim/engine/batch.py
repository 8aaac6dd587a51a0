"""Streams of requests, checked and laid out for the compiled traffic source."""

from collections.abc import Sequence

import numpy as np

from pfm_sim.engine.host import LINK, STREAM, sends_data
from pfm_sim.engine.loop import link
from pfm_spec.device import LINE_BYTES
from pfm_spec.errors import InputError
from pfm_spec.pim import OP_BITS
from pfm_spec.request import ADDRESS_BITS, MDT_ENTRIES, NO_DATA, REQUEST
from pfm_sw.bus import Lines, Requests, Stream, blocks

_OPAQUE = np.dtype((np.void, REQUEST.itemsize))  # NumPy copies records field by field, but these whole


def join(parts: Sequence[Requests]) -> Requests:
    return np.concatenate([np.zeros(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)]).view(REQUEST)


class Batch:
    """The streams' requests, end to end. Those already offered are not offered again."""

    def __init__(self, sources: Sequence[Stream], ports: int) -> None:
        for source in sources:
            _check(source, ports)
        self.sources = sources
        parts = [source.requests for source in sources]
        self.requests = parts[0] if len(parts) == 1 and parts[0].flags.carray else join(parts)
        self.links = np.empty(len(self.requests), LINK)
        self.streams = np.zeros(len(sources), STREAM)
        first = 0
        for number, source in enumerate(sources):
            end = first + len(source.requests)
            stream = self.streams[number]
            stream["end"], stream["slowest"], stream["window"] = end, first, source.window
            stream["busy"], stream["period"] = source.busy_cycles, source.period_cycles
            stream["background"] = source.background
            link(self.requests, first, end, self.links, stream["cursor"], number, source.data.ctypes.data)
            first = end

    def hand_back(self) -> None:
        for source, end in zip(self.sources, self.streams["end"], strict=True):
            source.requests.view(_OPAQUE)[:] = self.requests.view(_OPAQUE)[end - len(source.requests) : end]

    def next_due(self) -> int:
        """The earliest ``not_before`` of the requests that are next for a port."""
        cursors = self.streams["cursor"][self.streams["cursor"] < self.streams["end"][:, None]]
        return int(self.requests["not_before"][cursors].min()) if len(cursors) else 0


def _check(stream: Stream, ports: int) -> None:
    """Compiled code trusts these, and a pin would cut a larger value short without a word."""
    requests, data = stream.requests, stream.data
    if requests.dtype != REQUEST or requests.ndim != 1:
        raise InputError("a stream's requests must be a one-dimensional array of REQUEST")
    if data.dtype != np.uint8 or data.shape[1:] != (LINE_BYTES,) or not data.flags.c_contiguous:
        raise InputError(f"a stream's data must be contiguous lines of {LINE_BYTES} bytes")
    if stream.period_cycles and stream.busy_cycles < 1:
        raise InputError("a stream with a period needs at least one busy cycle")
    for block in blocks(len(requests)):
        _check_fields(requests[block], data, ports)


def _check_fields(requests: Requests, data: Lines, ports: int) -> None:
    limits = {"address": 1 << ADDRESS_BITS, "op": 1 << OP_BITS, "map_id": MDT_ENTRIES, "port": ports}
    for field, limit in (limits | {"line": len(data), "write": 2, "ordered": 2, "urgent": 2}).items():
        if requests[field].max() >= limit:
            raise InputError(f"a request's {field} must be below {limit}, not {requests[field].max()}")
    sends, has_line = sends_data(requests), requests["line"] > NO_DATA
    if (sends & ~has_line).any():
        raise InputError("a write or LOAD request needs a line of data")
    if not data.flags.writeable and (has_line & ~sends).any():
        raise InputError("a stream that reads needs a writable buffer")
