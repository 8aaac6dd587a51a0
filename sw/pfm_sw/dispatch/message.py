"""The control message that starts a kernel in PIM: one line, sent through the controller to every unit."""

import struct
from dataclasses import astuple, dataclass

import numpy as np

from pfm_spec.bits import ceil_div
from pfm_spec.device import BURST_BYTES, LINE_BYTES, Device
from pfm_spec.errors import CheckError
from pfm_spec.mapping import default_mapping
from pfm_spec.pim import TRANSFER, Combine, Op
from pfm_sw.bus import Stream, empty_lines
from pfm_sw.kernels.pim_requests import Cells, pim_requests, pim_stream

_LAYOUT = struct.Struct("<4sBBxxQQQQ")
_MAGIC = b"PFL1"  # the digit is the format's version


@dataclass(frozen=True)
class Message:
    kernel: int
    dtype: int
    address: int  # physical, of the tensor's first line
    rows: int
    columns: int
    tokens: int

    def encode(self) -> bytes:
        return _LAYOUT.pack(_MAGIC, *astuple(self)).ljust(LINE_BYTES, b"\0")

    @classmethod
    def decode(cls, line: bytes) -> "Message":
        magic, *fields = _LAYOUT.unpack_from(line)
        if magic != _MAGIC:
            raise CheckError(f"a control message starts with {_MAGIC!r}, not {magic!r}")
        return cls(*fields)


def message_streams(device: Device, message: Message) -> list[Stream]:
    """In each pseudo-channel: broadcast it into register line 0, and read one unit's copy back."""
    geometry = device.geometry
    pcs = np.arange(geometry.pcs)
    addresses = default_mapping(geometry).address_of(pcs << geometry.location.offsets["pc"])
    cells = Cells(addresses, 0 * pcs, pcs, 0 * pcs, 0 * pcs, 0 * pcs)
    bursts = ceil_div(_LAYOUT.size, BURST_BYTES)
    streams = []
    for pc in range(geometry.pcs):
        data = empty_lines(2)
        data[0] = np.frombuffer(message.encode(), np.uint8)
        steps = (Op.LOAD, 0, (1 << geometry.banks) - 1), (Op.READ, TRANSFER.pack(combine=Combine.int_sum), 1)
        requests = [
            pim_requests(cells, pc, op, instruction, banks=banks, uses=1, commands=bursts, line=line)
            for line, (op, instruction, banks) in enumerate(steps)
        ]
        streams.append(pim_stream(device, pc, np.concatenate(requests), data))
    return streams


def delivered(streams: list[Stream]) -> Message:
    """The message as the units hold it, once ``message_streams`` have run."""
    copies = {Message.decode(stream.data[1].tobytes()) for stream in streams}
    if len(copies) != 1:
        raise CheckError("the pseudo-channels received different control messages")
    return copies.pop()
