"""One pseudo-channel's program for a product, from nothing but where each line is and what it needs.

Vectors stay in the registers while every row that needs them is visited. Scalars stream through two
buffers, one crossing the bus while the units work on the other.
"""

from dataclasses import dataclass

import numpy as np

from pfm_spec.bits import ceil_div, log2
from pfm_spec.device import BURST_BYTES, BURSTS_PER_LINE, Device
from pfm_spec.pim import INSTRUCTION, RUN_LINES, SLOT_BITS, TRANSFER, Op
from pfm_sw.bus import Requests
from pfm_sw.kernels import lockstep
from pfm_sw.kernels.elements import is_integer
from pfm_sw.kernels.lockstep import NONE
from pfm_sw.kernels.pim_requests import Cells, Integers, changes, line_mask, pim_requests
from pfm_sw.kernels.register_plan import RegisterPlan


@dataclass(frozen=True)
class Transfers:
    """Register contents that cross the bus, each to or from one set of banks."""

    masks: Integers
    blocks: Integers  # the class of vectors, or the line of scalar slots
    ids: Integers  # for each transfer and slot: its vector or scalar, or NONE
    group_of: Integers  # for each block and bank: its transfer

    @classmethod
    def of(cls, contents: Integers) -> "Transfers":
        """``contents`` has an id for each block, bank and slot."""
        most = contents.shape[0] * contents.shape[1]
        blocks, masks, group_of = np.zeros((3, most), np.int64)
        ids, group_of = np.full((most, contents.shape[2]), NONE), group_of.reshape(contents.shape[:2])
        count = lockstep.group_banks(np.ascontiguousarray(contents), blocks, masks, ids, group_of)
        return cls(masks[:count], blocks[:count], ids[:count].copy(), group_of)


class Schedule:
    """Line 0 of the data clears the accumulators; the operands follow, then the results.

    ``lines[step, bank]`` indexes ``cells``, ``vectors`` and ``scalars``, of which the last two end with
    NONE. Steps come in order of ``visits`` (their row, and turn if it is used repeatedly), then column.
    """

    def __init__(
        self, device: Device, plan: RegisterPlan, cells: Cells, lines: Integers, visits: Integers,
        vectors: Integers, scalars: Integers,
    ) -> None:  # fmt: skip
        self._device, self._plan, self._cells = device, plan, cells
        classes, phases, table = *np.zeros((2, len(lines)), np.int64), np.full(lines.shape, NONE)
        count = lockstep.classify(vectors[lines], visits, plan.vector_slots, classes, phases, table)
        self._vectors = Transfers.of(table[:count, :, None])

        # Within a row the widest masks go first, because a narrower one needs no new activate.
        masks = (lines != NONE) @ (1 << np.arange(lines.shape[1]))
        order = np.lexsort((masks, -np.bitwise_count(masks).astype(int), visits, phases[classes]))
        self.lines, self._classes, self._masks = lines[order], classes[order], masks[order]
        self._leaders = self.lines.max(axis=1)
        columns = cells.column[self._leaders] - np.arange(len(lines))
        keys = np.stack([phases[self._classes], visits[order], self._masks, columns])
        starts = changes(keys)
        starts[1:3] = True  # the first lines start as soon as their own operands are in

        signatures, self._slots = scalars[self.lines], np.zeros(len(lines), np.int64)
        # Nothing hides the last results, or the first operands, so keep that buffer to one run.
        flip = len(lines) - 1 if plan.across else RUN_LINES
        lockstep.cut_runs(signatures, starts, plan.buffer_lines * plan.slots_per_line, flip, self._slots)
        self._starts, self._run_of = np.flatnonzero(starts), np.cumsum(starts) - 1
        self._commands = BURSTS_PER_LINE * np.diff(self._starts, append=len(lines))
        blocks = self._slots.max() // plan.slots_per_line + 1
        table = np.full((blocks * plan.slots_per_line, lines.shape[1]), NONE)
        table[self._slots] = signatures
        self._scalars = Transfers.of(table.reshape(blocks, plan.slots_per_line, -1).swapaxes(1, 2))

        sides = self._vectors, self._scalars
        self.operands, self.results = sides if plan.across else sides[::-1]

    def partials(self) -> Integers:
        """For each step and bank: the entry of ``results.ids``, flattened, that its work ends up in."""
        if not self._plan.across:
            return self._vectors.group_of[self._classes]
        block, slot = np.divmod(self._slots, self._plan.slots_per_line)
        return np.asarray(self._scalars.group_of[block] * self._plan.slots_per_line + slot[:, None])

    def requests(self, single_bank: bool) -> Requests:
        plan, vectors, scalars = self._plan, self._vectors, self._scalars
        taken = np.zeros(len(self._starts), np.int64)

        words = (plan.slots_per_line - (scalars.ids[:, ::-1] != NONE).argmax(axis=1)) * plan.slot_words
        buffers = self._slots // (plan.buffer_lines * plan.slots_per_line)
        scalar_part = self._transfers(
            plan.across, scalars.masks, self._scalar_line(scalars.blocks),
            ceil_div(4 * words, BURST_BYTES),
            self._window(plan.across, buffers, 2, scalars.blocks // plan.buffer_lines), taken,
        )  # fmt: skip
        classes = vectors.blocks.repeat(plan.vector_lines)
        lines = classes % plan.vector_slots * plan.vector_lines + np.arange(len(classes)) % plan.vector_lines
        vector_part = self._transfers(
            not plan.across, vectors.masks.repeat(plan.vector_lines), lines,
            np.full(len(lines), BURSTS_PER_LINE),
            self._window(not plan.across, self._classes, plan.vector_slots, classes), taken,
        )  # fmt: skip
        loads, reads = (vector_part, scalar_part) if plan.across else (scalar_part, vector_part)
        loads[0]["line"] = 1 + np.arange(len(loads[0]))
        reads[0]["line"] = 1 + len(loads[0]) + np.arange(len(reads[0]))

        accumulators = line_mask(0, plan.first_scalar_line)
        if plan.across:
            accumulators = line_mask(plan.first_scalar_line, 2 * plan.buffer_lines)
        fill = pim_requests(
            self._cells, self._leaders[0], Op.LOAD, TRANSFER.pack(fill=accumulators),
            banks=np.bitwise_or.reduce(self._masks), uses=accumulators, commands=1, line=0,
        )  # fmt: skip
        parts = [(fill, np.array([-2.0])), self._runs(single_bank), reads, loads]
        requests, positions = zip(*parts, strict=True)
        return np.concatenate(requests)[np.argsort(np.concatenate(positions), kind="stable")]

    def _scalar_line(self, block: Integers) -> Integers:
        return self._plan.first_scalar_line + block % (2 * self._plan.buffer_lines)

    def _window(self, reads: bool, tenant_of_step: Integers, slots: int, tenants: Integers) -> Integers:
        """The runs between which each tenant of a ring of ``slots`` can be read out or loaded."""
        runs = len(self._starts)
        first, last = np.full((2, tenant_of_step.max() + 1 + slots), [[runs], [NONE]])
        np.minimum.at(first, tenant_of_step, self._run_of)
        np.maximum.at(last, tenant_of_step, self._run_of)
        leaving = tenants if reads else tenants - slots
        return np.stack([last[leaving], first[leaving + slots]])

    def _transfers(
        self,
        reads: bool,
        masks: Integers,
        lines: Integers,
        bursts: Integers,
        window: Integers,
        taken: Integers,
    ) -> tuple[Requests, np.ndarray]:
        """Requests, and their positions among the runs, which are at whole numbers."""
        plan, device, gaps = self._plan, self._device, np.zeros(len(masks), np.int64)
        lengths = self._commands * device.mac_interval(plan.tokens, plan.dtype)
        lockstep.place(window[0], window[1], bursts * device.timing.nBL, reads, lengths, taken, gaps)
        instruction = TRANSFER.pack(line=lines, combine=plan.combine * reads, clear=reads)
        op = Op.READ if reads else Op.LOAD
        requests = pim_requests(
            self._cells, self._leaders[0], op, instruction, banks=masks, uses=1 << lines, commands=bursts
        )
        # One that has to wait for the run before it must not hold up those that need not.
        return requests, gaps + np.where(gaps == window[0], 0.6, 0.3)

    def _runs(self, single_bank: bool) -> tuple[Requests, np.ndarray]:
        plan, starts = self._plan, self._starts
        shift = SLOT_BITS * (np.arange(len(self._run_of)) - starts[self._run_of])
        vector_slots = self._classes % plan.vector_slots
        block, slot = np.divmod(self._slots, plan.slots_per_line)
        uses = line_mask(vector_slots * plan.vector_lines, plan.vector_lines) | 1 << self._scalar_line(block)
        offsets = self._slots - self._slots[starts][self._run_of]
        instruction = INSTRUCTION.pack(
            tokens=plan.tokens - 1,
            dtype=plan.dtype,
            mixed=is_integer(plan.dtype) and not is_integer(plan.operand_type),
            splits=log2(plan.splits),
            scalar=((self._scalar_line(block) * plan.slots_per_line + slot) * plan.slot_words)[starts],
            vectors=np.add.reduceat(vector_slots << shift, starts),
            scalars=np.add.reduceat(offsets << shift, starts) >> SLOT_BITS,
        )
        runs, at, banks = np.arange(len(starts)), self._leaders[starts], self._masks[starts]
        if single_bank:
            runs, bank = np.nonzero(self.lines[starts] != NONE)
            at, banks = self.lines[starts[runs], bank], np.zeros_like(runs)
        requests = pim_requests(
            self._cells, at, plan.op, instruction[runs], banks=banks,
            uses=np.bitwise_or.reduceat(uses, starts)[runs], commands=self._commands[runs],
        )  # fmt: skip
        return requests, runs
