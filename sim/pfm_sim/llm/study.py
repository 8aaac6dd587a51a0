"""Whole-model inference on several systems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from pfm_sim.calibration import calibration_for
from pfm_sim.llm import upmem
from pfm_sim.llm.graph import ELEMENT_BYTES, Graph
from pfm_sim.llm.requests import MAX_LENGTH, Requests, read_requests
from pfm_sim.llm.results import Latency, LlmResult, SystemResult, tally
from pfm_sim.llm.routing import DEFAULT_SKEW, Routing, load_routing
from pfm_sim.llm.scheduler import STEP_TOKENS, Schedule, schedule
from pfm_sim.llm.step import Pricer
from pfm_sim.llm.systems import DEFAULT_SYSTEMS, Design, parse_systems
from pfm_spec.bits import ceil_div
from pfm_spec.device import MAX_TOKENS
from pfm_spec.device_file import DeviceLike, load_device
from pfm_spec.errors import InputError
from pfm_sw.dispatch.costs import CostModel
from pfm_sw.dispatch.measurements import Measurements
from pfm_sw.dispatch.npu import Npu, NpuLike, load_npu
from pfm_sw.models import Model, ModelLike, load_model

MAX_BATCH = 1 << 16
SERVING_BATCH = 256  # the most requests in progress, unless the caller says otherwise
TRIAL_REQUESTS = 64  # of a request file, on which a system's layout of the memory is chosen
TRIAL_SPLITS = 6  # evenly spaced; a fixed batch tries them all
STRIDE = 16  # decode steps that share one price
TRIAL_STRIDE = 64
FEW_STRIPES = 16
GIB = 1 << 30


def simulate(
    model: ModelLike,
    *,
    batch: int | None = None,
    input_len: int | None = None,
    output_len: int | None = None,
    requests: Requests | Path | str | None = None,
    systems: str | Sequence[str | Design] = DEFAULT_SYSTEMS,
    npus: int | None = None,
    parallel: str = "tensor",
    routing: Sequence[Path | str] | Path | str = (),
    skew: float | None = None,
    npu: NpuLike = "a100",
    device: DeviceLike = "hbm2e",
    seed: int = 0,
) -> LlmResult:
    """One fixed batch (by default 1 x (128, 1024)), or continuous batching of at most ``batch`` requests.

    ``npus`` defaults to the smallest power of two that holds the weights and the longest request.
    """
    model, designs = load_model(model), parse_systems(systems)
    npu, device = load_npu(npu), load_device(device)
    continuous = requests is not None
    batch = _checked("batch", batch, SERVING_BATCH if continuous else 1, MAX_BATCH)
    if requests is None:
        input_len = _checked("input_len", input_len, 128, MAX_LENGTH)
        output_len = _checked("output_len", output_len, 1024, MAX_LENGTH)
        requests = Requests.alike(batch, input_len, output_len)
    elif input_len is not None or output_len is not None:
        raise InputError("a request file gives its own lengths: leave out input_len and output_len")
    elif not isinstance(requests, Requests):
        requests = read_requests(requests)
    files = [Path(file) for file in ([routing] if isinstance(routing, str | Path) else routing)]
    routed = _routing(model, files, skew, seed)

    graph = Graph(model, 1 if npus is None else npus, parallel.strip().lower())
    study = Study(graph, requests, continuous, batch, routed, npu, calibration_for(device))
    while (
        npus is None and study.least_bytes > study.capacity and 2 * study.graph.npus <= model.attention.heads
    ):
        study = replace(study, graph=replace(graph, npus=2 * study.graph.npus))
    results = {design.name: study.run(design) for design in designs}
    if all(result.schedule is None for result in results.values()):
        raise InputError(
            f"{model.name} does not fit on {study.graph.npus} NPU(s): {results[designs[0].name].note}"
        )
    configuration = {
        "batching": "continuous" if continuous else "fixed",
        "batch": batch,
        "input_len": input_len,
        "output_len": output_len,
        "requests": len(requests),
        "skipped_requests": requests.skipped,
        "parallel": graph.parallel,
        "routing": routed and routed.description,
        "seed": seed,
        "npu": npu.model_dump(),
        "device": device.model_dump(),
    }
    return LlmResult(study.graph, configuration, study.capacity, results)


def _checked(name: str, value: int | None, default: int, limit: int) -> int:
    if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= limit):
        raise InputError(f"{name} must be a whole number from 1 to {limit}, not {value!r}")
    return default if value is None else int(value)


def _routing(model: Model, files: list[Path], skew: float | None, seed: int) -> Routing | None:
    if files and skew is not None:
        raise InputError("give routing files or a skew, not both")
    if model.experts:
        return load_routing(model.experts, files, DEFAULT_SKEW if skew is None else skew, seed)
    if files:
        raise InputError(f"{model.name} has no experts, so it takes no routing files")
    return None


@dataclass(frozen=True)
class Study:
    graph: Graph
    requests: Requests
    continuous: bool
    batch: int
    routing: Routing | None
    npu: Npu
    measurements: Measurements

    @property
    def capacity(self) -> int:
        return self.npu.stacks * self.measurements.device.geometry.capacity

    @property
    def channels(self) -> int:
        return self.npu.stacks * self.measurements.device.geometry.channels

    @property
    def fixed_bytes(self) -> int:
        """Weights and activations."""
        sequences = min(self.batch, len(self.requests))
        tokens = min(STEP_TOKENS, int(self.requests.inputs.sum())) + sequences
        return self.graph.weight_bytes + self.graph.workspace_bytes(tokens, sequences)

    @property
    def longest_cache(self) -> int:
        return int(self.graph.cache_bytes((self.requests.inputs + self.requests.outputs - 1).max()))

    @property
    def least_bytes(self) -> int:
        return self.fixed_bytes + self.longest_cache

    def splits(self, design: Design) -> range:
        """How many channels may be PIM's alone. With 0, both sides reach them all."""
        if "channels" not in design.separated_by:
            return range(1)
        return range("rows" not in design.separated_by, self.channels)

    def expert_layouts(self) -> tuple[bool, ...]:
        """Whether experts lie whole in stacks. It can pay only if a stack's part would fill few DRAM rows."""
        experts, stacks = self.graph.model.experts, self.npu.stacks
        if not experts or stacks == 1 or self.batch * experts.active < 2 * stacks:
            return (False,)
        smallest = min(op.shape[0] * op.shape[1] for op, _ in self.graph.counts if op.kind == "experts")
        stripes = ELEMENT_BYTES * smallest / stacks / self.measurements.device.geometry.stripe_bytes
        return (False, True) if stripes < FEW_STRIPES else (False,)

    def pricer(self, design: Design, pim_channels: int = 0, whole_experts: bool = False) -> Pricer:
        model = CostModel(
            self.measurements,
            self.npu,
            design.mappings,
            solved_for=1 if self.batch == 1 else MAX_TOKENS,
            pre_tiled=design.pre_tiled,
            has_pim=design.has_pim,
            weights_in_pim=not design.separated_by,
            pim_channels=pim_channels / self.channels,
        )
        kind = upmem.UpmemPricer if design.analytical else Pricer
        return kind(self.graph, model, design.policy, self.routing, whole_experts, rounds=self.continuous)

    def run(self, design: Design) -> SystemResult:
        capacity = upmem.CAPACITY if design.analytical else self.capacity
        channels = self.channels
        # The room for the cache, by the number of channels that are PIM's alone.
        spare = capacity - self.fixed_bytes
        rooms = {n: capacity * n // channels or spare for n in self.splits(design)}
        rooms = {n: room for n, room in rooms.items() if self.longest_cache <= room <= spare}
        if not rooms:
            note = (
                f"weights and activations take {self.fixed_bytes / GIB:.1f} GiB of an NPU's "
                f"{capacity / GIB:.1f}, and the longest request's cache {self.longest_cache / GIB:.1f}"
            )
            return SystemResult(design.summary, "does not fit", note)

        def trial(option: tuple[int, bool]) -> float:
            """A fixed batch's time, or the mean latency of a file's first requests."""
            requests = self.requests.first(TRIAL_REQUESTS) if self.continuous else self.requests
            ran = self._schedule(requests, pricers[option], rooms[option[0]], stride=TRIAL_STRIDE)
            return float((ran.last_token - requests.arrivals).mean()) if self.continuous else ran.seconds

        splits = list(rooms)[:: ceil_div(len(rooms), TRIAL_SPLITS) if self.continuous else 1]
        # Only PIM gains from whole experts: the NPU would just load the stacks unevenly.
        layouts = self.expert_layouts() if design.has_pim and not design.separated_by else (False,)
        pricers = {option: self.pricer(design, *option) for option in product(splits, layouts)}
        split, whole = min(pricers, key=trial) if len(pricers) > 1 else next(iter(pricers))
        ran = self._schedule(self.requests, pricers[split, whole], rooms[split], STRIDE)
        return replace(
            self._summarise(design, ran, rooms[split]), pim_channels=split or None, whole_experts=whole
        )

    def _waves(self, room: int) -> int:
        return 1 if self.continuous else ceil_div(self.batch, room // self.longest_cache)

    def _schedule(self, requests: Requests, pricer: Pricer, room: int, stride: int) -> Schedule:
        batch = ceil_div(self.batch, self._waves(room))
        stride *= ceil_div(int(requests.outputs.max()), 4096)  # a very long answer needs no more runs
        return schedule(
            requests,
            self.graph,
            pricer,
            cache_bytes=room,
            max_batch=batch,
            continuous=self.continuous,
            stride=stride,
        )

    def _summarise(self, design: Design, ran: Schedule, room: int) -> SystemResult:
        waves, queued = self._waves(room), int(ran.waited.sum()) * self.continuous
        status, note = "fits", ""
        if waves > 1:
            status, note = "waves", f"the batch's cache does not fit at once, so it runs in {waves} waves"
        elif queued:
            status, note = "queued", f"{queued} requests had to wait for memory for their cache"
        operators, total = tally(self.graph, ran)
        decodes, tokens = [run for run in ran.runs if run.decoding], int(self.requests.outputs.sum())
        result = SystemResult(
            design.summary,
            status,
            note,
            tokens_per_second=tokens / ran.seconds,
            seconds=ran.seconds,
            prefill_seconds=sum(run.seconds for run in ran.runs if run.prompt_tokens),
            decode_seconds=sum(run.seconds for run in ran.runs if not run.prompt_tokens),
            first_token=Latency.of(ran.first_token - self.requests.arrivals),
            per_token=Latency.of(
                [run.step.seconds for run in decodes], [run.repeats * run.decoding for run in decodes]
            ),
            request=Latency.of(ran.last_token - self.requests.arrivals),
            peak_memory_bytes=self.fixed_bytes + max(run.cache_bytes for run in ran.runs),
            waves=waves,
            queued_requests=queued,
            half_batch_share=sum(run.seconds for run in ran.runs if run.step.halves) / ran.seconds,
            operators=operators,
            schedule=ran,
        )
        if design.analytical:
            return result
        memory, npu = total.memory_joules * self.graph.npus, total.npu_joules * self.graph.npus
        return replace(result, memory_joules=memory, npu_joules=npu, joules_per_token=(memory + npu) / tokens)
