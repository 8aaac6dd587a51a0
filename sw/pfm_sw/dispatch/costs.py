"""Equations 11 and 12: an operator's time on each device, composed from measurements of one stack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pfm_spec.bits import ceil_div
from pfm_spec.device import MAX_TOKENS
from pfm_spec.dtypes import DType
from pfm_spec.mapping import Mapping
from pfm_sw.dispatch.measurements import Activity, Matrix, Measurements, Pass, Reading, lay_out
from pfm_sw.dispatch.npu import ACTIVATION_BYTES, Npu, matrix_demands
from pfm_sw.dispatch.work import IN_TURN, SEPARATE, Contention, Floats, Work
from pfm_sw.kernels.pim_requests import Integers
from pfm_sw.kernels.register_plan import passes_for
from pfm_sw.models import Attention
from pfm_sw.solver.solve import MappingLike, parse_choice

MAX_PARTS = 64  # of a launch with few pieces; they bound the policies' search
MEASURED_GROUP = 8  # query heads to a KV head; more are priced as several such groups
PLAIN_SHAPE = (4096, 4096)  # stands for activations, which the built-in mapping holds


@dataclass(frozen=True)
class Priced:
    """A ``Work``, with what each piece moves and spends in the memory on each device."""

    work: Work
    flops: Floats
    npu_bytes: Floats
    reading: Reading
    pim_bytes: Floats
    pim_joules: Floats
    pim_activity: Activity | None  # of the piece with the fewest tokens; None if PIM cannot run it


@dataclass(frozen=True)
class CostModel:
    """One NPU with its stacks, each of which holds an equal share of every matrix's outputs."""

    measurements: Measurements
    npu: Npu
    mappings: tuple[MappingLike, ...] = ("solved",)  # with several, each side gets whichever is best for it
    solved_for: int = 1  # tokens in a PIM pass, as the solver is told
    pre_tiled: bool = False  # weights are stored in the order of the NPU's tiles, so that it streams them
    has_pim: bool = True
    weights_in_pim: bool = True  # False: PIM reaches only the cache
    pim_channels: float = 0  # the share of channels that only PIM reaches; 0: both sides reach all
    overlap: bool = True  # both sides may run at once

    @cached_property
    def _choices(self) -> list[str | Mapping]:
        """Files are read here, so that what is cached goes by their contents and not by their names."""
        return [parse_choice(mapping, self.measurements.device.geometry) for mapping in self.mappings]

    @property
    def contention(self) -> Contention:
        if not (self.overlap and self.has_pim):
            return IN_TURN
        return SEPARATE if self.pim_channels else self.measurements.contention()

    @property
    def _pin_rate(self) -> float:
        """Bytes a second that the NPU's channels could carry."""
        return self.npu.stacks * self.measurements.device.pin_gbps * 1e9 * (1 - self.pim_channels)

    @cached_property
    def plain_reading(self) -> Reading:
        plain = lay_out(self.measurements.device, PLAIN_SHAPE, DType.float16, "npu", 1)
        return self.measurements.read(plain, "stream")

    def layouts(
        self, shape: tuple[int, int], dtype: DType = DType.float16, whole: bool = False
    ) -> list[Matrix]:
        """One stack's part of a matrix, or all of it, under each of the mappings."""
        part = shape if whole else (ceil_div(shape[0], self.npu.stacks), shape[1])
        return [
            lay_out(self.measurements.device, part, dtype, choice, self.solved_for)
            for choice in self._choices
        ]

    def reading(self, layouts: Sequence[Matrix], tokens: int) -> Reading:
        """A matrix product reads tiles. For one token, a kernel may stream instead."""
        patterns = ("tile", "stream") if tokens == 1 or self.pre_tiled else ("tile",)
        readings = (self.measurements.read(matrix, pattern) for matrix in layouts for pattern in patterns)
        return max(readings, key=lambda reading: reading.utilization)

    def matrix(
        self, name: str, layouts: Sequence[Matrix], tokens: ArrayLike, homes: ArrayLike | None = None
    ) -> Priced:
        """Some tokens through each of several matrices of one shape, in one launch.

        Every stack holds a part of each, unless ``homes`` gives the stack in which each lies whole.
        """
        counts, stacks, part = np.atleast_1d(np.asarray(tokens, np.int64)), self.npu.stacks, layouts[0]
        copies = stacks if homes is None else 1
        flops, activations = matrix_demands(part.shape[0] * copies, part.shape[1], counts)
        reading, weights = self.reading(layouts, int(counts.max())), part.bytes * copies
        memory = (weights / reading.utilization + activations) / (self._pin_rate * self.npu.memory_efficiency)
        passes, sizes = passes_for(counts, part.tokens_per_pass)
        table, activity = self._passes(layouts, sizes)
        setup, first, again, joules = table.T
        stripes = int(part.bytes // self.measurements.device.geometry.stripe_bytes)
        work = Work(
            name,
            counts,
            npu=self.npu.roofline(flops, memory),
            memory=memory,
            pim=(first + (passes - 1) * again) * copies / stacks,
            setup=float(setup.max()),
            launch=self.npu.launch_us * 1e-6,
            parts=max(min(stripes, MAX_PARTS, 2 * MAX_PARTS // len(counts)), 1),
            contention=self.contention,
            homes=None if homes is None else np.eye(stacks)[np.asarray(homes)],
        )
        moved = np.multiply(passes, weights, dtype=np.float64)
        return Priced(work, flops, weights + activations, reading, moved, passes * joules * copies, activity)

    def _passes(self, layouts: Sequence[Matrix], sizes: Integers) -> tuple[Floats, Activity | None]:
        """The figures of a ``Pass`` with each number of tokens, and the activity with the fewest."""
        table, activity = np.zeros((MAX_TOKENS + 1, len(Pass._fields) - 1)), None
        if self.has_pim and self.weights_in_pim:
            for tokens in sorted(set(sizes.tolist()), reverse=True):
                choices = [self.measurements.multiply(matrix, tokens) for matrix in layouts]
                table[tokens] = [min(each) for each in zip(*(choice[:-1] for choice in choices), strict=True)]
                activity = min(choices, key=lambda choice: choice.seconds).activity
        return table[sizes], activity

    def attention(self, attention: Attention, sequences: int, cached_tokens: float) -> Priced:
        """One new token in each sequence, over ``cached_tokens`` in all. All count as of mean length."""
        heads, kv_heads, head_dim = attention.heads, attention.kv_heads, attention.attended_dim
        readings = (self.measurements.read_cache(kv_heads, head_dim, choice) for choice in self._choices)
        reading = max(readings, key=lambda reading: reading.utilization)
        size = np.array([cached_tokens * attention.cached_elements * ACTIVATION_BYTES])
        flops = np.array([4.0 * cached_tokens * heads * head_dim])
        memory = size / (self._pin_rate * self.npu.attention_efficiency * reading.utilization)
        passes, setup, streaming, joules, activity = 0, 0.0, np.zeros(1), np.zeros(1), None
        if self.has_pim:
            passes, group = passes_for(ceil_div(heads, kv_heads), MEASURED_GROUP)
            rates, stacks = self.measurements.attend(group * kv_heads, kv_heads, head_dim), self.npu.stacks
            # Stacks hold whole sequences, or each a stretch of every sequence: whichever is faster.
            context = cached_tokens / sequences
            whole = ceil_div(sequences, stacks) * rates.sequence_seconds(context)
            stretches = sequences * rates.sequence_seconds(context / stacks)
            setup, activity = rates.setup, rates.activity(context if whole <= stretches else context / stacks)
            streaming += passes * min(whole, stretches) / (self.pim_channels or 1)
            joules += passes * cached_tokens * rates.joules_per_token
        work = Work(
            "attention",
            np.array([sequences]),
            npu=self.npu.roofline(flops, memory),
            memory=memory,
            pim=streaming,
            setup=setup,
            launch=self.npu.attention_launch_us * 1e-6,
            parts=min(sequences, MAX_PARTS),
            contention=self.contention,
        )
        return Priced(work, flops, size, reading, passes * size, joules, activity)

    def streaming_seconds(self, size: float, efficiency: float) -> float:
        """The NPU moving bytes at a share of its pins' rate."""
        return size / (self._pin_rate * efficiency)
