"""One pseudo-channel's program for a product, from nothing but where each line is and what it needs.

All banks obey the same command, so a register slot has one address in all, and only its contents differ.

- A *step* is one line position of one DRAM row, in all the banks that hold part of the matrix there.
- A *vector set* is what one vector slot holds: a vector for each bank.
- A *sweep* is one pass over the rows that need the vector sets that are in the registers together.
- A *run* is consecutive steps that one request covers.

Scalars stream through a ring of buffers, which cross the bus while the units work on another. docs/pim.md
works through an example.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pfm_spec.bank_masks import count_banks, split_masks
from pfm_spec.bits import ceil_div, log2
from pfm_spec.device import BURST_BYTES, BURSTS_PER_LINE, Device, Geometry
from pfm_spec.pim import INSTRUCTION, RUN_LINES, SLOT_BITS, TRANSFER, Op
from pfm_sw.bus import Requests, join
from pfm_sw.kernels import lockstep
from pfm_sw.kernels.elements import is_integer
from pfm_sw.kernels.hiding import BEFORE_ALL_RUNS, Windows, hide
from pfm_sw.kernels.lockstep import NONE
from pfm_sw.kernels.pim_requests import Cells, Integers, changes, line_mask, pim_requests
from pfm_sw.kernels.register_plan import RegisterPlan

_HURRIED_STEPS = 12  # a vector slot that is idle for fewer has no whole row to hide its transfers behind
_SHORT_RUN = 2  # steps; a run of one would be over before the next one's control words are sent


@dataclass(frozen=True)
class Transfers:
    """Register contents that cross the bus, each to or from one set of banks."""

    masks: Integers
    contents: Integers  # for each transfer: the number of its vector set, or of its line of scalar slots
    ids: Integers  # for each transfer and slot: its vector or scalar, or NONE
    transfer_of: Integers  # for each content and bank

    @classmethod
    def of(cls, needs: Integers, geometry: Geometry) -> "Transfers":
        """``needs`` has an id for each content, bank and slot."""
        count, banks, slots = needs.shape
        contents, masks = np.zeros((2, count * banks), np.int64)
        ids, transfer_of = np.full((count * banks, slots), NONE), np.zeros((count, banks), np.int64)
        used = lockstep.share_transfers(np.ascontiguousarray(needs), contents, masks, ids, transfer_of)
        source, masks = split_masks(geometry, masks[:used])
        if len(source) > used:
            piece, bank = np.nonzero(masks[:, None] >> np.arange(banks) & 1)
            transfer_of[contents[source[piece]], bank] = piece
        return cls(masks, contents[source], ids[source], transfer_of)


class Turns(NamedTuple):
    """For each of some contents that take turns in the registers. NONE stands for no other content."""

    first_step: Integers
    last_step: Integers
    place: Integers
    previous: Integers  # in that place
    next: Integers

    @classmethod
    def of(cls, content_of_step: Integers, places: int) -> "Turns":
        turns = cls(*np.full((len(cls._fields), content_of_step.max() + 1), NONE))
        lockstep.take_turns(content_of_step, places, *turns)
        return turns


def _row_by_row(visits: Integers, panels: Integers, geometry: Geometry, *keys: Integers) -> Integers:
    """An order for steps in which each panel's vectors are needed once, wherever its pages lie.

    A row that two panels share comes between them. A panel's rows are sorted by the least of each of
    their steps' ``keys``, the first of which counts most.
    """
    firsts = np.flatnonzero(changes(visits[None]))
    middle = np.minimum.reduceat(panels, firsts) + np.maximum.reduceat(panels, firsts)
    of_rows = *(np.minimum.reduceat(key, firsts) for key in reversed(keys)), middle
    of_steps = (key.repeat(np.diff(firsts, append=len(visits))) for key in of_rows)
    return np.lexsort((panels, visits, *of_steps, visits // geometry.rows))


class KernelSchedule:
    """Line 0 of the data clears the accumulators; the operands follow, then the results.

    ``lines[step, bank]`` indexes ``cells``, ``vectors`` and ``scalars``, of which the last two end with
    NONE. Steps come in order of ``visits`` (their turn and row), then column, and ``panels`` rises with each
    one's panel. Turns before ``wide_turn`` are the narrower panels'. ``bursts`` has for each vector those of
    its line to read, and ends with 0.
    """

    def __init__(
        self, device: Device, plan: RegisterPlan, cells: Cells, lines: Integers, visits: Integers,
        panels: Integers, vectors: Integers, scalars: Integers, bursts: Integers, wide_turn: int,
    ) -> None:  # fmt: skip
        self._device, self._plan, self._cells, self._wide_turn = device, plan, cells, wide_turn
        # Full rows show best which vectors belong together.
        _, visit_of_step, steps = np.unique(visits, return_inverse=True, return_counts=True)
        fullness, in_order = steps[visit_of_step], partial(_row_by_row, visits, panels, device.geometry)
        order = in_order(-fullness)
        set_of_step, sweep_of_set = np.zeros((2, len(lines)), np.int64)
        sets = np.full(lines.shape, NONE)
        count = lockstep.form_vector_sets(
            vectors[lines[order]], visits[order], panels[order], plan.vector_slots, set_of_step, sweep_of_set,
            sets,
        )  # fmt: skip
        self._vectors = Transfers.of(sets[:count, :, None], device.geometry)
        set_of_step = set_of_step[np.argsort(order)]

        sweeps, masks = sweep_of_set[set_of_step], (lines != NONE) @ (1 << np.arange(lines.shape[1]))
        # The last row has the most transfers to hide, so it should be a full one.
        # Rows that need the same sets follow each other, which leaves time to load the others'.
        first_use = np.unique(set_of_step[in_order(fullness)], return_index=True)[1]
        order = in_order(first_use[set_of_step], fullness)
        # Within a row the widest masks go first, because a narrower one needs no new activate.
        keys = (
            masks[order],
            -count_banks(masks[order]),
            np.cumsum(changes(visits[None, order])),
            sweeps[order],
        )
        order = order[np.lexsort(keys)]
        self.lines, self._set_of_step, self._masks = lines[order], set_of_step[order], masks[order]
        self._leaders = self.lines.max(axis=1)  # a line of each step, which gives its row and column

        self._sets = Turns.of(self._set_of_step, plan.vector_slots)
        self._form_runs(
            sweeps[order], visits[order], scalars[self.lines], bursts[vectors[self.lines]].max(axis=1)
        )
        sides = self._vectors, self._scalars
        self.operands, self.results = sides if plan.across else sides[::-1]

    def _form_runs(self, sweeps: Integers, visits: Integers, needs: Integers, bursts: Integers) -> None:
        """Join steps into runs, and give each step a slot for the scalars that it ``needs``."""
        plan, (steps, banks) = self._plan, needs.shape
        same_while_columns_advance = self._cells.column[self._leaders] - np.arange(steps)
        is_start = changes(np.stack([sweeps, visits, self._masks, same_while_columns_advance]))
        is_start[self._cuts_for_hand_overs()] = True
        is_start[1:] |= bursts[:-1] < BURSTS_PER_LINE  # a run can leave out bursts only at its end

        # Nothing hides the first operands or the last results, so that buffer is kept to one run.
        # Its one line takes a request for each mask however full it is, and then nothing is gained.
        fresh_buffer_at = RUN_LINES if not plan.across else steps - 1 if plan.buffer_lines > 1 else NONE
        fresh = np.arange(steps) == fresh_buffer_at
        # One READ adds up a wide panel's sums from several banks, unless narrow ones' share the line.
        fresh |= changes(visits[None] >= self._wide_turn * self._device.geometry.rows)
        self._slot_of_step = np.zeros(steps, np.int64)
        lockstep.assign_scalar_slots(
            needs, is_start, plan.buffer_lines * plan.slots_per_line, fresh, self._slot_of_step
        )
        self._first_steps, self._run_of_step = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        self._opens_row = changes(self._cells.row[None, self._leaders[self._first_steps]])
        self._commands = np.add.reduceat(bursts, self._first_steps)

        scalar_lines = self._slot_of_step.max() // plan.slots_per_line + 1
        slots = np.full((scalar_lines * plan.slots_per_line, banks), NONE)
        slots[self._slot_of_step] = needs
        by_line = slots.reshape(scalar_lines, plan.slots_per_line, banks).swapaxes(1, 2)
        self._scalars = Transfers.of(by_line, self._device.geometry)

    def _cuts_for_hand_overs(self) -> Integers:
        """Where a vector slot changes hands in a hurry, short runs need it later."""
        needed, previous = self._sets.first_step, self._sets.previous
        row_ends = np.append(np.flatnonzero(changes(self._cells.row[None, self._leaders])), len(self.lines))
        unused = np.append(self._sets.last_step + 1, 0)[previous]
        freed = row_ends[np.searchsorted(row_ends, unused)]  # see ``_idle_between``
        return np.asarray(np.maximum(needed - needed % _SHORT_RUN, unused)[needed - freed < _HURRIED_STEPS])

    def partials(self) -> Integers:
        """For each step and bank: the entry of ``results.ids``, flattened, that its work ends up in."""
        if not self._plan.across:
            return self._vectors.transfer_of[self._set_of_step]
        line, slot = np.divmod(self._slot_of_step, self._plan.slots_per_line)
        return np.asarray(self._scalars.transfer_of[line] * self._plan.slots_per_line + slot[:, None])

    def requests(self, single_bank: bool) -> Requests:
        plan, device = self._plan, self._device
        sides = self._vector_transfers(), self._scalar_transfers()
        (loads, load_windows), (reads, read_windows) = sides if plan.across else sides[::-1]
        loads["line"] = 1 + np.arange(len(loads))
        reads["line"] = 1 + len(loads) + np.arange(len(reads))

        interval = device.mac_interval(plan.tokens, plan.dtype)
        opening = device.timing.row_change_clocks + device.opening_clocks - interval
        run_clocks = self._commands * interval + opening * self._opens_row
        latency = device.mac_latency(plan.tokens, plan.dtype)
        turns = np.argsort(hide(device, run_clocks, self._commands, latency, load_windows, read_windows))
        runs, run_of_request = self._runs(single_bank)
        turns = np.append(turns[run_of_request], turns[len(run_clocks) :])
        return join(
            [self._clear_accumulators(), join([runs, loads, reads])[np.argsort(turns, kind="stable")]]
        )

    def _clear_accumulators(self) -> Requests:
        plan = self._plan
        registers = line_mask(0, plan.first_scalar_line)
        if plan.across:
            registers = line_mask(plan.first_scalar_line, plan.buffers * plan.buffer_lines)
        _, masks = split_masks(self._device.geometry, np.bitwise_or.reduce(self._masks, keepdims=True))
        return pim_requests(
            self._cells, self._leaders[0], Op.LOAD, TRANSFER.pack(fill=registers),
            banks=masks, uses=registers, commands=1, line=0, opens_row=1,
        )  # fmt: skip

    def _scalar_transfers(self) -> tuple[Requests, Windows]:
        plan, scalars = self._plan, self._scalars
        used_slots = plan.slots_per_line - (scalars.ids[:, ::-1] != NONE).argmax(axis=1)
        bursts = ceil_div(used_slots * plan.slot_words * plan.word_type.itemsize, BURST_BYTES)
        buffer_of_step = self._slot_of_step // (plan.buffer_lines * plan.slots_per_line)
        buffers = Turns.of(buffer_of_step, plan.buffers)
        between = self._idle_between(plan.across, buffers, scalars.contents // plan.buffer_lines)
        registers = self._scalar_register(scalars.contents)
        return self._transfers(plan.across, scalars.masks, registers, bursts, between)

    def _vector_transfers(self) -> tuple[Requests, Windows]:
        plan, are_results = self._plan, not self._plan.across
        sets, masks = (
            each.repeat(plan.vector_lines) for each in (self._vectors.contents, self._vectors.masks)
        )
        registers = self._sets.place[sets] * plan.vector_lines + np.arange(len(sets)) % plan.vector_lines
        between = self._idle_between(are_results, self._sets, sets)
        bursts = np.full(len(sets), BURSTS_PER_LINE)
        return self._transfers(are_results, masks, registers, bursts, between)

    def _scalar_register(self, scalar_line: Integers) -> Integers:
        return self._plan.first_scalar_line + scalar_line % (self._plan.buffers * self._plan.buffer_lines)

    def _idle_between(self, are_results: bool, turns: Turns, contents: Integers) -> tuple[Integers, Integers]:
        """For each transfer: the last run that uses its registers before it, and the first one after it."""
        leaving, coming = (
            (contents, turns.next[contents]) if are_results else (turns.previous[contents], contents)
        )
        last_run = np.append(self._run_of_step[turns.last_step], BEFORE_ALL_RUNS)
        # The controller holds the registers of all the runs that follow each other without a pause.
        row_ends = np.append(np.flatnonzero(self._opens_row)[1:], len(self._first_steps)) - 1
        last_run[:-1] = row_ends[np.searchsorted(row_ends, last_run[:-1])]
        first_run = np.append(self._run_of_step[turns.first_step], len(self._first_steps))
        return np.minimum(last_run[leaving], first_run[coming] - 1), first_run[coming]

    def _transfers(
        self, are_results: bool, masks: Integers, registers: Integers, bursts: Integers,
        between: tuple[Integers, Integers],
    ) -> tuple[Requests, Windows]:  # fmt: skip
        instruction = TRANSFER.pack(
            line=registers, combine=self._plan.combine * are_results, clear=are_results
        )
        requests = pim_requests(
            self._cells, self._leaders[0], Op.READ if are_results else Op.LOAD, instruction,
            banks=masks, uses=1 << registers, commands=bursts,
        )  # fmt: skip
        return requests, Windows(*between, bursts, masks)

    def _runs(self, single_bank: bool) -> tuple[Requests, Integers]:
        """Their requests, and the run that each belongs to."""
        plan, firsts = self._plan, self._first_steps
        first_of_step = firsts[self._run_of_step]
        field_shift = SLOT_BITS * (np.arange(len(first_of_step)) - first_of_step)
        vector_slots = self._sets.place[self._set_of_step]
        scalar_line, slot = np.divmod(self._slot_of_step, plan.slots_per_line)
        scalar_register = self._scalar_register(scalar_line)
        uses = line_mask(vector_slots * plan.vector_lines, plan.vector_lines) | 1 << scalar_register
        slot_offsets = self._slot_of_step - self._slot_of_step[first_of_step]
        instruction = INSTRUCTION.pack(
            tokens=plan.tokens - 1,
            dtype=plan.dtype.code,
            encoding=plan.dtype.encoding,
            mixed=plan.dtype.bits < 16 and not is_integer(plan.operand_type),
            splits=log2(plan.splits),
            scalar=((scalar_register * plan.slots_per_line + slot) * plan.slot_words)[firsts],
            vectors=np.add.reduceat(vector_slots << field_shift, firsts),
            scalars=np.add.reduceat(slot_offsets << field_shift, firsts) >> SLOT_BITS,
        )
        runs, banks = split_masks(self._device.geometry, self._masks[firsts])
        at = self._leaders[firsts[runs]]
        if single_bank:
            runs, bank = np.nonzero(self.lines[firsts] != NONE)
            at, banks = self.lines[firsts[runs], bank], np.zeros_like(runs)
        requests = pim_requests(
            self._cells, at, plan.op, instruction[runs], banks=banks,
            uses=np.bitwise_or.reduceat(uses, firsts)[runs], commands=self._commands[runs],
        )  # fmt: skip
        return requests, runs
