"""Matrix-vector products and reductions in the PIM units, for any mapping, tail and batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfm_spec.bits import ceil_div, log2
from pfm_spec.device import LINE_BYTES, Device
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_spec.pim import IDENTITY, Combine, Op
from pfm_sw.bus import Stream
from pfm_sw.kernels.elements import is_integer, line_elements, pad_columns
from pfm_sw.kernels.lockstep import NONE
from pfm_sw.kernels.pim_requests import Cells, Integers, pim_stream
from pfm_sw.kernels.register_plan import RegisterPlan, most_tokens, passes_for
from pfm_sw.kernels.schedule import Schedule
from pfm_sw.placement import Placement

MAX_SPLITS = 8


@dataclass(frozen=True)
class Job:
    """A matrix W and its operand x. With each row of W cut into groups of columns:

    - DOT takes x[token, column] and gives y[token, row, group] = sum of W[row, column] x[token, column];
    - AXPY takes x[token, row, group] and gives y[token, column] = sum of W[row, column] x[token, row, group].

    HMAX and VMAX have the same shapes, and take maxima of W alone; HMAX skips columns where x is 0.
    """

    placement: Placement
    operand: NDArray[Any]


@dataclass(frozen=True)
class Order:
    """For each line of a matrix: all that the rounding of its sums depends on."""

    turn: Integers  # lines reach an accumulator in this order
    bank: Integers
    partial: Integers  # lines that one READ returns as one sum; the host adds these in ascending order


@dataclass(frozen=True)
class _Pass:
    job: int
    lines: slice
    vectors: slice
    scalars: slice


class Product:
    """A batch of jobs of one type, planned as one program so that each starts under the last one's tail.

    Submit ``streams``, then call ``outputs``. Streams may be sent again and again. ``group`` is in
    columns, by default a whole row. With ``join_rows``, DOT and HMAX reduce all rows into one.
    """

    def __init__(
        self, device: Device, op: Op, jobs: Sequence[Job], operand_type: DType, *, group: int | None = None,
        join_rows: bool = False, single_bank: bool = False,
    ) -> None:  # fmt: skip
        self._device, self._jobs, self._group, self._join_rows = device, jobs, group, join_rows
        dtype = jobs[0].placement.dtype
        self._width = line_elements(dtype)
        splits = self._width // math.gcd(self._width, group or 0)
        assert splits <= MAX_SPLITS and all(job.placement.dtype == dtype for job in jobs)
        if op == Op.AXPY and is_integer(operand_type):
            for job in jobs:
                if np.abs(job.operand.astype(np.int64)).sum(axis=1).max() << dtype.bits - 1 >= 1 << 31:
                    raise InputError(
                        "these sums could overflow the int32 accumulators: use fewer rows at a time"
                    )
        tokens = max(len(job.operand) for job in jobs)
        _, each = passes_for(tokens, most_tokens(op, dtype, operand_type, splits))
        self.plan = RegisterPlan(op, dtype, operand_type, each, splits)

        self._passes: list[_Pass] = []
        cells, vectors, scalars, operands = self._number_lines()
        self._schedules = {
            pc: Schedule(device, self.plan, cells, lines, visits, vectors, scalars)
            for pc, lines, visits in self._steps(cells)
        }
        fill = np.full(LINE_BYTES // 4, IDENTITY[self.plan.combine], np.int32).view(np.uint8)
        result_bytes = LINE_BYTES * (1 if self.plan.across else self.plan.vector_lines)
        self.streams: list[Stream] = []
        for pc, schedule in self._schedules.items():
            results = np.zeros(len(schedule.results.ids) * result_bytes, np.uint8)
            data = np.concatenate([fill, operands[schedule.operands.ids.ravel()].ravel(), results])
            requests = schedule.requests(single_bank)
            self.streams.append(pim_stream(device, pc, requests, data.reshape(-1, LINE_BYTES)))

    def _sections(self, placement: Placement) -> tuple[int, int]:
        """The lines of a row that share a scalar slot, and the slots that a row has."""
        lines = placement.lines_per_row
        shared = lines if self._group is None else self._group // self._width if self.plan.splits == 1 else 1
        return shared, ceil_div(lines, shared)

    def _number_lines(self) -> tuple[Cells, Integers, Integers, NDArray[np.uint8]]:
        """Every pass's lines, with the ids of their vectors and scalars, and the bytes of each operand."""
        cells, vectors, scalars, operands = [], [], [], []
        line = vector = scalar = 0
        for index, job in enumerate(self._jobs):
            located, width = Cells.of(job.placement), job.placement.lines_per_row
            shared, sections = self._sections(job.placement)
            rows = np.arange(job.placement.rows) * (not self._join_rows)
            slots = (rows[:, None] * sections + np.arange(width) // shared).ravel()
            for first in range(0, len(job.operand), self.plan.tokens):
                cells.append(located)
                vectors.append(np.tile(vector + np.arange(width), len(rows)))
                scalars.append(scalar + slots)
                operands.append(self._in_slots(job.placement, job.operand[first : first + self.plan.tokens]))
                ends = line + len(slots), vector + width, scalar + int(slots[-1]) + 1
                self._passes.append(_Pass(index, *map(slice, (line, vector, scalar), ends)))
                line, vector, scalar = ends
        vector_ids, scalar_ids = (np.concatenate([*ids, [NONE]]) for ids in (vectors, scalars))
        return Cells.join(cells), vector_ids, scalar_ids, np.concatenate(operands)

    def _in_slots(self, placement: Placement, operand: NDArray[Any]) -> NDArray[np.uint8]:
        plan = self.plan
        if plan.across:
            values = pad_columns(operand, self._width).reshape(len(operand), -1, self._width)
            tokens = plan.tokens
        else:
            pieces = self._pieces()
            values = pad_columns(operand.astype(plan.word_type).repeat(pieces, axis=2), plan.splits)
            values = values[:, :, : self._sections(placement)[1] * plan.splits]
            values, tokens = values.reshape(len(operand), -1, plan.splits), 1 << log2(plan.tokens)
        slots = np.zeros((values.shape[1], tokens, values.shape[2]), values.dtype)
        slots[:, : len(operand)] = values.swapaxes(0, 1)
        return slots.reshape(len(slots), -1).view(np.uint8)

    def _pieces(self) -> int:
        """Scalars that a group of columns has: one, unless groups end inside lines."""
        return self._group * self.plan.splits // self._width if self._group and self.plan.splits > 1 else 1

    def _steps(self, cells: Cells) -> list[tuple[int, Integers, Integers]]:
        """For each pseudo-channel: the lines of its steps, and their visits."""
        geometry = self._device.geometry
        place = cells.row * geometry.lines_per_row + cells.column
        turns = np.zeros_like(place)
        if len(self._passes) > 1:
            # Different matrices may share a step. A line that is used again has to wait its turn.
            line = (place * geometry.pcs + cells.pc) * geometry.banks + cells.bank
            order = np.argsort(line, kind="stable")
            turns[order] = np.arange(len(order)) - np.searchsorted(line[order], line[order])
        per_pc = len(self._passes) * geometry.rows * geometry.lines_per_row
        keys = cells.pc * per_pc + turns * geometry.rows * geometry.lines_per_row + place
        keys, step_of = np.unique(keys, return_inverse=True)
        lines = np.full((len(keys), geometry.banks), NONE)
        lines[step_of, cells.bank] = np.arange(len(step_of))
        visits = keys // geometry.lines_per_row
        edges = np.searchsorted(keys, np.arange(geometry.pcs + 1) * per_pc)
        return [(pc, lines[a:b], visits[a:b]) for pc, (a, b) in enumerate(pairwise(edges)) if b > a]

    def outputs(self) -> list[NDArray[Any]]:
        """Each job's result. The host joins the partial results in float32, or in int64."""
        plan, last = self.plan, self._passes[-1]
        words = plan.slot_words if plan.across else plan.tokens * self._width
        count = (last.scalars if plan.across else last.vectors).stop
        totals = np.full(count * words, IDENTITY[plan.combine], np.int32).view(plan.word_type)
        totals = totals.astype(np.int64 if totals.dtype == np.int32 else np.float32)
        join = np.add if plan.combine in (Combine.float_sum, Combine.int_sum) else np.maximum
        parts: list[list[NDArray[Any]]] = [[] for _ in self._jobs]
        with np.errstate(all="ignore"):
            for schedule, stream in zip(self._schedules.values(), self.streams, strict=True):
                ids = schedule.results.ids.ravel()
                partials = (
                    stream.data.view(plan.word_type).reshape(-1)[-len(ids) * words :].reshape(-1, words)
                )
                targets = ids[ids != NONE, None] * words + np.arange(words)
                join.at(totals, targets.ravel(), partials[ids != NONE].ravel().astype(totals.dtype))
            for part in self._passes:
                parts[part.job].append(self._from_slots(part, totals.reshape(count, words), join))
        return [np.concatenate(part)[: len(job.operand)] for part, job in zip(parts, self._jobs, strict=True)]

    def _from_slots(self, part: _Pass, totals: NDArray[Any], join: np.ufunc) -> NDArray[Any]:
        plan, placement = self.plan, self._jobs[part.job].placement
        if not plan.across:
            values = totals[part.vectors].reshape(-1, plan.tokens, self._width).swapaxes(0, 1)
            return values.reshape(plan.tokens, -1)[:, : placement.columns]
        slots = totals[part.scalars].reshape(
            -1, self._sections(placement)[1], 1 << log2(plan.tokens), plan.splits
        )
        values = np.moveaxis(slots, 2, 0)[: plan.tokens].reshape(plan.tokens, len(slots), -1)
        groups = ceil_div(placement.columns, self._group or placement.columns)
        pieces = self._pieces()
        result = values[:, :, : groups * pieces : pieces].copy()
        for piece in range(1, pieces):
            rest = values[:, :, piece : groups * pieces : pieces]
            join(result[:, :, : rest.shape[2]], rest, out=result[:, :, : rest.shape[2]])
        return result

    def order(self, job: int, token: int) -> Order:
        """What ``pfm_sim.reference`` needs to repeat one token's sums bit for bit."""
        turn, bank, partial = np.zeros((3, self._passes[-1].lines.stop + 1), np.int64)
        earlier = 0
        for schedule in self._schedules.values():
            turn[schedule.lines], bank[schedule.lines] = np.indices(schedule.lines.shape)
            partial[schedule.lines] = earlier + schedule.partials()
            earlier += schedule.results.ids.size
        lines = [part for part in self._passes if part.job == job][token // self.plan.tokens].lines
        return Order(turn[lines], bank[lines], partial[lines])
