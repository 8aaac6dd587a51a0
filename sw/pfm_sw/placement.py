"""Where a tensor's bytes are: what the allocator decides and the kernels consume."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfm_spec.bits import ceil_div
from pfm_spec.device import LINE_BYTES
from pfm_spec.dtypes import DType
from pfm_spec.mapping import Mapping


def lines_in_row(columns: int, dtype: DType) -> int:
    return ceil_div(columns * dtype.bits, 8 * LINE_BYTES)


def matrix_bytes(rows: int, columns: int, dtype: DType) -> int:
    """Without the padding."""
    return ceil_div(rows * columns * dtype.bits, 8)


@dataclass(frozen=True)
class Panel:
    """The same run of whole lines from every row of a matrix, stored row after row under one mapping."""

    first_line: int  # within a row of the matrix
    map_id: int
    mapping: Mapping
    addresses: NDArray[np.int64]  # physical, of each line: shape (rows, lines in a row of the panel)

    @property
    def lines(self) -> slice:
        """Its part of a row."""
        return slice(self.first_line, self.first_line + self.addresses.shape[1])


@dataclass(frozen=True)
class Placement:
    """A tensor as a matrix whose contiguous dimension is ``columns``, cut into panels side by side.

    Each row is padded with zeros to whole lines. Panels cover those lines exactly.
    """

    rows: int
    columns: int
    dtype: DType
    panels: tuple[Panel, ...]

    @property
    def lines_per_row(self) -> int:
        return lines_in_row(self.columns, self.dtype)

    @property
    def useful_bytes(self) -> int:
        return matrix_bytes(self.rows, self.columns, self.dtype)

    def by_line(self, of_panel: Callable[[Panel], ArrayLike]) -> NDArray[np.int64]:
        """A number for each line, row after row, from the panel that the line is in."""
        values = np.empty((self.rows, self.lines_per_row), np.int64)
        for panel in self.panels:
            values[:, panel.lines] = of_panel(panel)
        return values.ravel()
