"""What the cost model needs to know about the memory. Whoever can run the hardware supplies it."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, Protocol

import numpy as np

from pfm_spec.device import Device
from pfm_spec.dtypes import DType
from pfm_spec.mapping import Mapping
from pfm_spec.pim import Op
from pfm_sw.dispatch.work import Contention, Floats
from pfm_sw.kernels.elements import operand_type
from pfm_sw.kernels.register_plan import most_tokens
from pfm_sw.memory.panels import choose_panels
from pfm_sw.placement import lines_in_row
from pfm_sw.solver.problem import Usage


@dataclass(frozen=True)
class Matrix:
    """One stack's part of a weight matrix, as PFMMalloc stores it."""

    rows: int
    columns: int  # the contiguous dimension
    dtype: DType
    panels: tuple[tuple[int, Mapping], ...]  # the log2 of each one's width in lines, and its mapping
    transposed: bool = False  # the product's outputs run along the columns
    integer_inputs: bool = False  # integer weights meet int8 rather than float16

    def __hash__(self) -> int:
        return hash((self.rows, self.columns))  # quick: hashing every mapping would dominate a study

    @property
    def shape(self) -> tuple[int, int]:
        """Outputs and inputs."""
        return (self.columns, self.rows) if self.transposed else (self.rows, self.columns)

    @property
    def kernel(self) -> tuple[Op, DType]:
        """The PIM operation that multiplies it, and the type of its operands."""
        return Op.AXPY if self.transposed else Op.DOT, operand_type(self.dtype, self.integer_inputs)

    @cached_property
    def tokens_per_pass(self) -> int:
        op, inputs = self.kernel
        return most_tokens(op, self.dtype, inputs)

    @property
    def bytes(self) -> float:
        return self.rows * self.columns * self.dtype.bits / 8


@cache
def lay_out(
    device: Device, shape: tuple[int, int], dtype: DType, mapping: str | Mapping, tokens: int
) -> Matrix:
    """What ``malloc(shape, dtype, mapping=mapping, tokens=tokens)`` would make."""
    panels = choose_panels(device, lines_in_row(shape[1], dtype), dtype, mapping, Usage(tokens=tokens))
    return Matrix(*shape, dtype, tuple((piece.width_bits, chosen) for piece, chosen in panels.items()))


@dataclass(frozen=True, eq=False)
class Activity:
    """Where a measured run's time and bursts went. Each array holds shares that sum to 1."""

    causes: Floats  # by ``Cause``
    banks: Floats  # by pseudo-channel and bank


@dataclass(frozen=True)
class Reading:
    """The NPU side reading a tensor."""

    utilization: float  # of the pins
    joules_per_byte: float
    activity: Activity = field(compare=False)


class Pass(NamedTuple):
    """PIM reading a tensor once, on one stack."""

    setup: float  # seconds, once in a launch
    streaming: float  # seconds of the first pass: bytes / (gamma x the PIM bound)
    again: float  # seconds of each later pass
    joules: float  # of a pass
    activity: Activity

    @property
    def seconds(self) -> float:
        return self.setup + self.streaming


@dataclass(frozen=True)
class Attending:
    """One decode step's attention in PIM, on one stack."""

    setup: float
    contexts: tuple[int, ...]  # up to two slabs; a slab of the cache fills a row of every bank
    seconds: tuple[float, ...]  # that a sequence of each length adds
    seconds_per_token: float  # in further whole slabs
    joules_per_token: float
    activities: tuple[Activity, ...]  # at each of the contexts, and then beyond them

    def activity(self, context: float) -> Activity:
        return self.activities[bisect_left(self.contexts, context)]

    def sequence_seconds(self, context: float) -> float:
        slab = self.contexts[-1] / 2
        further = slab * max(math.ceil(context / slab) - 2, 0)
        return further * self.seconds_per_token + float(
            np.interp(context - further, self.contexts, self.seconds)
        )


class Measurements(Protocol):
    device: Device

    def read(self, matrix: Matrix, pattern: str) -> Reading: ...

    def multiply(self, matrix: Matrix, tokens: int) -> Pass:
        """For at most ``matrix.tokens_per_pass`` tokens."""
        ...

    def read_cache(self, kv_heads: int, head_dim: int, mapping: str | Mapping) -> Reading: ...

    def attend(self, heads: int, kv_heads: int, head_dim: int) -> Attending: ...

    def contention(self) -> Contention: ...
