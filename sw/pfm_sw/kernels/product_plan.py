"""Planning some passes over matrices as one PIM kernel, so that each starts under the last one's tail."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pfm_spec.bits import ceil_div, log2
from pfm_spec.device import BURSTS_PER_LINE, Device
from pfm_sw.kernels.elements import line_elements, to_lanes
from pfm_sw.kernels.launch_engine import Kernel, Layout
from pfm_sw.kernels.lockstep import NONE
from pfm_sw.kernels.pim_requests import Cells, Integers
from pfm_sw.kernels.register_plan import RegisterPlan
from pfm_sw.kernels.schedule import KernelSchedule
from pfm_sw.placement import Placement


@dataclass(frozen=True)
class Form:
    """All that a product's plan depends on, beside its matrices."""

    device: Device
    registers: RegisterPlan
    group: int | None  # columns that share a scalar; None: a whole row
    join_rows: bool
    single_bank: bool

    def sections(self, placement: Placement) -> tuple[int, int]:
        """The lines of a row that share a scalar slot, and the slots that a row has."""
        lines = shared = placement.lines_per_row
        if self.group is not None:
            shared = self.group // line_elements(placement.dtype) if self.registers.splits == 1 else 1
        return shared, ceil_div(lines, shared)


@dataclass(frozen=True, eq=False)
class ProductKernel:
    """Its buffer has a line that clears the accumulators, then the operands, then the partial results.

    Operands and results are in slots, numbered on from pass to pass.
    """

    kernel: Kernel
    operand_slots: Integers  # in the order in which they are sent; NONE where a transfer has a gap
    result_slots: Integers
    first_result_line: int
    lines: int
    results_of_pass: tuple[slice, ...]


@dataclass(frozen=True)
class Order:
    """For each line of a matrix: all that the rounding of its sums depends on."""

    turn: Integers  # lines reach an accumulator in this order
    bank: Integers
    partial: Integers  # lines that one READ returns as one sum; the NPU adds these in ascending order


def _bursts_to_read(placement: Placement) -> Integers:
    """For each line of a row. One that is half padding is worth a run of its own, which stops short."""
    lanes = to_lanes(np.ones(placement.columns, bool), placement.dtype)
    used = lanes.reshape(placement.lines_per_row, BURSTS_PER_LINE, -1).max(axis=2)
    bursts = BURSTS_PER_LINE - used[:, ::-1].argmax(axis=1)
    return np.where(2 * bursts <= BURSTS_PER_LINE, bursts, BURSTS_PER_LINE)


class Planner:
    def __init__(self, form: Form, passes: Sequence[Placement]) -> None:
        self._form = form
        located = {placement: Cells.of(placement) for placement in set(passes)}
        vectors, scalars, bursts = [], [], []
        self._edges = [(0, 0, 0)]  # the lines, vectors and scalars before each pass
        for placement in passes:
            line, vector, scalar = self._edges[-1]
            width, (shared, sections) = placement.lines_per_row, form.sections(placement)
            rows = np.arange(placement.rows) * (not form.join_rows)
            slots = (rows[:, None] * sections + np.arange(width) // shared).ravel()
            vectors.append(np.tile(vector + np.arange(width), len(rows)))
            scalars.append(scalar + slots)
            bursts.append(_bursts_to_read(placement))
            self._edges.append((line + len(slots), vector + width, scalar + int(slots[-1]) + 1))
        cells = Cells.join([located[placement] for placement in passes])
        vector_ids, scalar_ids = (np.concatenate([*ids, [NONE]]) for ids in (vectors, scalars))
        lengths = np.concatenate([*bursts, [0]])
        panels = [panel for placement in passes for panel in placement.panels]
        panel_of_vector = np.arange(len(panels)).repeat([panel.width for panel in panels])
        # Narrow panels go first. They need the fewest operands and give the most results, so this way
        # each kind hides the other's transfers.
        first_turns = np.array([log2(panel.width) for panel in panels]) * len(passes) * form.registers.across
        self._schedules = {
            pc: KernelSchedule(
                form.device, form.registers, cells, lines, visits, middles, vector_ids, scalar_ids, lengths,
                first_turns.max(),
            )
            for pc, lines, visits, middles in self._steps(
                cells, panel_of_vector[vector_ids[:-1]], first_turns, len(passes)
            )
        }  # fmt: skip

    def _steps(
        self, cells: Cells, panels: Integers, first_turns: Integers, passes: int
    ) -> list[tuple[int, Integers, Integers, Integers]]:
        """For each pseudo-channel: its steps' lines, visits and panels. ``panels`` has each line's."""
        geometry = self._form.device.geometry
        place = cells.row * geometry.lines_per_row + cells.column
        turns = np.zeros_like(place)
        if passes > 1:
            # Different matrices may share a step. A line that is used again has to wait its turn.
            line = (place * geometry.pcs + cells.pc) * geometry.banks + cells.bank
            order = np.argsort(line, kind="stable")
            turns[order] = np.arange(len(order)) - np.searchsorted(line[order], line[order])
        turns += first_turns[panels]
        per_pc = (int(turns.max()) + 1) * geometry.rows * geometry.lines_per_row
        keys = cells.pc * per_pc + turns * geometry.rows * geometry.lines_per_row + place
        keys, step_of = np.unique(keys, return_inverse=True)
        lines = np.full((len(keys), geometry.banks), NONE)
        lines[step_of, cells.bank] = np.arange(len(step_of))
        visits = keys % per_pc // geometry.lines_per_row
        # A step that two panels share lies between them.
        held = panels[np.where(lines == NONE, lines.max(axis=1, keepdims=True), lines)]
        middles = held.min(axis=1) + held.max(axis=1)
        edges = np.searchsorted(keys, np.arange(geometry.pcs + 1) * per_pc)
        return [
            (pc, lines[a:b], visits[a:b], middles[a:b]) for pc, (a, b) in enumerate(pairwise(edges)) if b > a
        ]

    def kernel(self, layout: Layout) -> ProductKernel:
        registers, schedules = self._form.registers, self._schedules.values()
        operand_lines, result_lines = (registers.vector_lines, 1)[:: 1 if registers.across else -1]
        first_result_line = 1 + operand_lines * sum(len(schedule.operands.ids) for schedule in schedules)
        programs, next_operand, next_result = {}, 1, first_result_line
        for pc, schedule in self._schedules.items():
            programs[pc] = schedule.requests(self._form.single_bank)
            # A schedule numbers its lines as if it had the buffer to itself.
            line, loads = programs[pc]["line"], operand_lines * len(schedule.operands.ids)
            line += np.select([line > loads, line > 0], [next_result - loads - 1, next_operand - 1])
            next_operand += loads
            next_result += result_lines * len(schedule.results.ids)
        results = [edge[2 if registers.across else 1] for edge in self._edges]
        return ProductKernel(
            Kernel.of(programs, layout),
            np.concatenate([schedule.operands.ids.ravel() for schedule in schedules]),
            np.concatenate([schedule.results.ids.ravel() for schedule in schedules]),
            first_result_line,
            next_result,
            tuple(slice(*edge) for edge in pairwise(results)),
        )

    def order(self, number: int) -> Order:
        """Of one pass."""
        turn, bank, partial = np.zeros((3, self._edges[-1][0] + 1), np.int64)
        earlier = 0
        for schedule in self._schedules.values():
            turn[schedule.lines], bank[schedule.lines] = np.indices(schedule.lines.shape)
            partial[schedule.lines] = earlier + schedule.partials()
            earlier += schedule.results.ids.size
        lines = slice(self._edges[number][0], self._edges[number + 1][0])
        return Order(turn[lines], bank[lines], partial[lines])
