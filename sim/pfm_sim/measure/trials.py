"""Mappings measured on the RTL, in the terms in which the utilisation model predicts them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pfm_sim.engine.simulated import Simulated
from pfm_sim.operations import run
from pfm_spec.bits import log2
from pfm_spec.device import CLOCKS_PER_CYCLE, LINE_BYTES
from pfm_spec.errors import CheckError, InputError
from pfm_spec.mapping import Mapping
from pfm_sw.bus import Stream, empty_lines
from pfm_sw.kernels.elements import Array
from pfm_sw.kernels.transfer import line_requests, outstanding_lines
from pfm_sw.memory.plan import Plan, TensorClass
from pfm_sw.placement import line_columns
from pfm_sw.solver.mapping_file import to_fields
from pfm_sw.solver.problem import Problem
from pfm_sw.solver.readings import READERS, ReadPattern, weighted_readings
from pfm_sw.solver.search import reading_cost
from pfm_sw.solver.solve import MappingLike, candidates
from pfm_sw.solver.utilization import Utilization, weights

MAX_TRIAL_TOKENS = 64
_TRIAL_STRIPES = 16  # enough to span several refresh intervals on the NPU side


def measure(
    system: Simulated, tensor: TensorClass, mapping: MappingLike = "solved", seed: int = 0
) -> Utilization:
    """Write small integers, read them in both patterns, multiply them in PIM, and check all three.

    A system without values gives the same cycles, and has nothing to check.
    """
    rng, usage = np.random.default_rng(seed), tensor.usage
    matrix = rng.integers(-3, 4, tensor.matrix[:: -1 if usage.transposed else 1], np.int8)
    x = rng.integers(-3, 4, (usage.tokens, matrix.shape[1]), np.int8)
    stored = system.malloc(
        matrix.shape, tensor.dtype, mapping=mapping, tokens=usage.tokens, tile=usage.tile,
        rank=0 if usage.one_rank else None, order="column" if usage.transposed else "row",
    )  # fmt: skip
    try:
        if system.values:
            stored.write(matrix)
        if system.values and tensor.dtype.scaling:
            matrix = stored.array_of([stored.lines_of(matrix)])
        shares = []
        for pattern in ("stream", "tile"):
            _settle(system)
            if not np.array_equal(stored.read(pattern), matrix) and system.values:
                raise CheckError(f"the NPU's {pattern} read differs from what was written")
            assert stored.last_phase
            shares.append(stored.last_phase.utilization)
        _settle(system)
        result = run(system, "gemv", stored, x, device="pim")
        if system.values and not _is_product(result.output, x, matrix):
            raise CheckError("PIM's product differs from NumPy's")
        return Utilization(shares[0], shares[1], result.phase.utilization)
    finally:
        stored.discard()


def _is_product(y: Array, x: Array, weights: Array) -> bool:
    """Exactly for integers; scaled weights leave float32's rounding."""
    tolerance = 0 if weights.dtype == np.int8 else 1e-5 * x.shape[1]
    return bool(np.abs(y - x.astype(np.float32) @ weights.astype(np.float32).T).max() <= tolerance)


def measure_reading(
    system: Simulated, problem: Problem, mapping: Mapping, reading: ReadPattern, bits: int
) -> float:
    """The pins' utilisation over the first 2 ** ``bits`` lines that a reading takes from a large panel."""
    geometry, allocator, usage = system.device.geometry, system.allocators[0], problem.usage
    order = reading.order(problem.width_bits, sum(problem.level_bits.values()) - 1)[:bits]
    lines = np.bitwise_or.reduce(
        [(np.arange(1 << len(order)) >> at & 1) << bit for at, bit in enumerate(order)]
    )
    shape = int(lines.max() >> problem.width_bits) + 1, line_columns(problem.dtype) << problem.width_bits
    allocation = allocator.allocate(*shape, problem.dtype, mapping, usage, 0 if usage.one_rank else None)
    try:
        [panel] = allocator.placement(allocation).panels
        addresses = panel.starts[lines // panel.width] + lines % panel.width * LINE_BYTES
        requests = line_requests(geometry, addresses, map_id=panel.map_id)
        requests["ordered"], parts = True, [requests]
        if reading.readers_apart is not None:  # each is a master of its own, on one port
            reader = (lines >> reading.readers_apart) % READERS
            requests["port"] = reader % geometry.ports
            parts = [requests[reader == number] for number in np.unique(reader)]
        data = empty_lines(len(requests))
        _settle(system)
        streams = [Stream(part, data, outstanding_lines(geometry) // len(parts)) for part in parts]
        return system.measure(streams, "npu", data.nbytes).utilization
    finally:
        allocator.free(allocation)


def measure_product(system: Simulated, problem: Problem, mapping: Mapping, rows: int) -> float:
    """PIM's utilisation on one panel, counting whole lines."""
    usage, columns = problem.usage, line_columns(problem.dtype) << problem.width_bits
    stored = system.malloc(
        (rows, columns), problem.dtype, mapping=mapping, rank=0 if usage.one_rank else None
    )
    try:
        stored.clear_if_unwritten()
        system.wait()
        _settle(system)
        x = np.ones((usage.tokens, rows if usage.transposed else columns), np.int8)
        phase = run(system, "gemv_transposed" if usage.transposed else "gemv", stored, x, device="pim").phase
        return float(phase.utilization * (rows * LINE_BYTES << problem.width_bits) / phase.bytes)
    finally:
        stored.discard()


def _settle(system: Simulated) -> None:
    """Let refresh catch up, and start at one point of its cycle, so that short phases compare fairly."""
    interval = system.device.timing.nREFI // CLOCKS_PER_CYCLE
    system.engine.idle(2 * interval + (interval // 2 - system.engine.cycle) % interval)


@dataclass(frozen=True)
class Trial:
    problem: Problem
    mapping: Mapping
    measured: Utilization
    cost: float  # the objective, from measured times

    def to_dict(self) -> dict[str, Any]:
        lines, fields = 1 << self.problem.width_bits, to_fields(self.mapping)
        return {"lines": lines, "measured": self.measured._asdict(), "cost": self.cost, "fields": fields}


def _trial(system: Simulated, problem: Problem, panel: TensorClass, mapping: Mapping, seed: int) -> Trial:
    measured, bits = measure(system, panel, mapping, seed), log2(panel.matrix[0] * panel.lines // 2)
    times = {
        each: 1 / measure_reading(system, problem, mapping, each, bits) for each in weighted_readings(problem)
    }
    npu = sum(weight * reading_cost(times[each]) for each, weight in weighted_readings(problem).items())
    return Trial(problem, mapping, measured, npu + weights(problem.usage)[-1] / measured.pim)


def rank_on_rtl(plan: Plan, count: int, seed: int = 0) -> tuple[Plan, list[Trial]]:
    """The plan with each panel's mapping replaced by the fastest of the solver's best ``count``."""
    if any(tensor.usage.tokens > MAX_TRIAL_TOKENS for tensor in plan.panels):
        raise InputError(f"mappings are measured with at most {MAX_TRIAL_TOKENS} tokens")
    geometry = plan.device.geometry
    size = min(_TRIAL_STRIPES * geometry.stripe_bytes, geometry.capacity // geometry.ranks)
    ranked: dict[Problem, list[Trial]] = {}
    panels = {tensor: dict(chosen) for tensor, chosen in plan.panels.items()}
    with Simulated(plan.device) as system:
        for tensor, chosen in panels.items():
            for piece in chosen:
                problem = Problem(plan.device, piece.width_bits, tensor.dtype, tensor.usage)
                if problem not in ranked:
                    rows = size // LINE_BYTES >> piece.width_bits
                    shape = rows, line_columns(tensor.dtype) << piece.width_bits
                    panel = replace(tensor, shape=shape[:: -1 if tensor.usage.transposed else 1])
                    mappings = candidates(replace(problem, usage=tensor.usage.one_pass), count)
                    trials = [_trial(system, problem, panel, each, seed) for each in mappings]
                    ranked[problem] = sorted(trials, key=lambda trial: trial.cost)
                chosen[piece] = ranked[problem][0].mapping
    return Plan(plan.device, panels), [trial for trials in ranked.values() for trial in trials]
