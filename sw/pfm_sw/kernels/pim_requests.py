"""What all PIM kernels start from and end with: the cells that hold a matrix, and requests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pfm_spec.bank_masks import to_field
from pfm_spec.device import Geometry
from pfm_spec.pim import RUN
from pfm_spec.request import NO_DATA, REQUEST
from pfm_sw.bus import Requests
from pfm_sw.placement import Placement

Integers = NDArray[np.int64]


class Cells(NamedTuple):
    """For each line of a matrix, row after row: its address, and where the mapping puts it."""

    address: Integers
    map_id: Integers
    pc: Integers
    bank: Integers  # within the pseudo-channel
    row: Integers
    column: Integers  # in lines
    geometry: Geometry

    @classmethod
    def of(cls, placement: Placement) -> "Cells":
        address = placement.by_line(lambda panel: panel.addresses)
        map_id = placement.by_line(lambda panel: panel.map_id)
        location = placement.by_line(lambda panel: panel.mapping.locate(panel.addresses))
        geometry = placement.panels[0].mapping.geometry
        pc, column = (geometry.location.get(location, name) for name in ("pc", "column"))
        return cls(
            address, map_id, pc, geometry.bank_of(location), geometry.row_of(location), column, geometry
        )

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part[:-1] for part in parts), strict=True)
        address, map_id, pc, bank, row, column = map(np.concatenate, columns)
        return cls(address, map_id, pc, bank, row, column, parts[0].geometry)


def pim_requests(
    cells: Cells,
    at: Any,
    op: int,
    instruction: Any,
    *,
    banks: Any,
    uses: Any,
    commands: Any,
    line: Any = NO_DATA,
    opens_row: Any = 0,
) -> Requests:
    """Requests that start at the lines ``at`` of ``cells``. The other arguments are scalars or match it.

    ``banks`` are masks that ``split_masks`` would leave whole.
    """
    requests = np.zeros(np.broadcast(at, banks).size, REQUEST)
    requests["address"], requests["map_id"] = cells.address[at], cells.map_id[at]
    requests["op"], requests["line"] = op, line
    banks = to_field(cells.geometry, banks)
    requests["enables"][:, 0] = RUN.pack(banks=banks, uses=uses, last_step=commands - 1, opens_row=opens_row)
    requests["enables"][:, 1] = instruction
    return requests


def changes(keys: Integers | NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a column of ``keys`` differs from the one before it. The first does."""
    return np.append(True, np.diff(keys).any(axis=0))


def line_mask(first: Any, count: Any) -> Any:
    return (1 << count) - 1 << first
