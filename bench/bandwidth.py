"""The controller's bandwidth for plain masters, in RTL cycles: ./dev figures bandwidth

Every master deals its lines to the ports in turn or keeps to one port, and knows nothing of the mapping.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import traces
from tables import table

from pfm_sim import System
from pfm_sim.concurrent import run_concurrent
from pfm_sim.engine.simulated import Simulated
from pfm_sim.operations import gemv_batch, plan_gemv
from pfm_sim.run import run_tensor
from pfm_sim.trace import replay_trace
from pfm_spec.device import BURST_BYTES, LINE_BYTES
from pfm_spec.dtypes import DType
from pfm_spec.presets import DEFAULT_PRESET, PRESETS
from pfm_sw.bus import Stream, empty_lines
from pfm_sw.kernels.elements import random_elements
from pfm_sw.kernels.transfer import OUTSTANDING_LINES, line_requests, read_stream

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
SHAPES = (
    (1024, 4096), (2048, 2048), (1024, 5120), (768, 11008), (4096, 1024), (1536, 4608), (2304, 2304),
    (960, 5632), (2048, 6144), (512, 14336), (5504, 2048),
)  # fmt: skip
TILED_SHAPES = (1024, 4096), (2304, 2304)
TILES = [(rows, size) for rows in (16, 32, 64, 128, 256) for size in (128, 256, 512, 1024)]
ODD_TILES = (
    (20, 512), (34, 128), (48, 384), (56, 768), (58, 896), (96, 128), (120, 256), (137, 640), (176, 384),
    (192, 640), (208, 1024), (221, 768),
)  # fmt: skip
# No weight or constant was chosen on these.
HELD_OUT_SHAPES = (1280, 3584), (1408, 5120), (2560, 2560), (3584, 1536), (1024, 7168), (4096, 2880)
HELD_OUT_TILES = (np.random.default_rng(1).integers((16, 1), (257, 9), (10, 2)) * (1, LINE_BYTES)).tolist()
TRACE_LINES = 1 << 17


def draw(rng, *shape):
    return random_elements(rng, shape, DType.float16)


def stored(system, rng, *shape, **options):
    tensor = system.malloc(shape, "float16", **options)
    tensor.write(draw(rng, *shape))
    return tensor


def share(system, *streams):
    lines = sum(len(stream.requests) for stream in streams)
    return system.measure(streams, "npu", lines * LINE_BYTES).utilization


def timing_alone():
    """Values would change no cycle."""
    return Simulated(PRESETS[DEFAULT_PRESET], values=False)


def read(shape, told=None, **reading):
    system = timing_alone()
    return share(system, read_stream(system.malloc(shape, "float16", tile=told).placement, **reading))


def readers(system, placement, limit=OUTSTANDING_LINES):
    """One on each port, with its own part of the rows and of the limit."""
    ports = system.device.geometry.ports
    for port, rows in enumerate(np.array_split(np.arange(placement.rows), ports)):
        stream = read_stream(placement.take_rows(rows))
        stream.requests["port"], stream.window = port, limit // ports
        yield stream


def four_readers(shape):
    system = timing_alone()
    return share(system, *readers(system, system.malloc(shape, "float16").placement))


def replayed(kind, seed, device="hbm2e", lines=TRACE_LINES):
    system = System(device)
    with tempfile.TemporaryDirectory() as folder:
        accesses = traces.draw(kind, system.device.geometry, lines, np.random.default_rng(seed))
        return replay_trace(system, traces.write_flat(Path(folder, kind), *accesses)).phase.utilization


def against(case, figures, target):
    least = min(figures)
    spread = [f"{figure:.3f}" for figure in (least, np.median(figures), max(figures))]
    return case, len(figures), *spread, f"{target:.2f}" + ", missed" * (round(least, 3) < target)


@table(exact=True)
def masters():
    yield "case", "runs", "least", "median", "most", "target"
    shapes = SHAPES + HELD_OUT_SHAPES
    yield against("one stream", [read(shape) for shape in shapes], 0.99)
    even = [shape for shape in shapes if shape[0].bit_count() == 1]
    yield against("four readers, a quarter each of 2^n rows", [four_readers(shape) for shape in even], 0.90)
    yield against(
        "the same, other heights", [four_readers(each) for each in shapes if each not in even], 0.90
    )
    for name, its_shapes, tiles in (
        ("tiles, each size a power of two", TILED_SHAPES, TILES),
        ("tiles of other sizes", TILED_SHAPES, ODD_TILES),
        ("tiles drawn at random, held out", HELD_OUT_SHAPES[:2], HELD_OUT_TILES),
    ):
        cases = [(shape, tuple(tile)) for shape in its_shapes for tile in tiles]
        yield against(name, [read(shape, pattern="tile", tile=tile) for shape, tile in cases], 0.85)
        told = [read(shape, tile, pattern="tile", tile=tile) for shape, tile in cases]
        yield against("the same, told to the solver", told, 0.93)
    for tile, target in (((64, 512), 0.90), ((128, 128), 0.70)):
        figures = [
            read(shape, tile, pattern="tile", tile=tile, in_step=16) for shape in ((2048, 2048), (2048, 6144))
        ]
        yield against("16 tiles of {} x {} B in step, told".format(*tile), figures, target)
    names = "sequential", "random lines", "two reads to a write"
    for kind, name, target in zip(traces.KINDS, names, (0.97, 0.58, 0.86), strict=True):
        yield against(f"trace: {name}", [replayed(kind, seed) for seed in range(4)], target)


@table
def axi():
    import pfm_tb

    cases = {"one_stream_read": 0.95, "one_stream_written": 0.95, "a_reader_on_each_port": 0.90}
    yield "AXI, in bursts of 4 KB", "share of the pins", "target"
    with tempfile.TemporaryDirectory() as folder:
        report = pfm_tb.run(
            "pfm_tb.benches.axi_bandwidth", device="hbm2e", top="pfm_controller_axi", folder=folder
        )
        for name, target in cases.items():
            figure = json.loads((report.folder / f"{name}.json").read_text())["utilization"]
            yield name.replace("_", " "), f"{figure:.3f}", f"{target:.2f}" + ", missed" * (figure < target)


@table(exact=True)
def tensors():
    rng = np.random.default_rng(0)
    yield "shape", "NPU stream (GB/s)", "NPU tiles (GB/s)", "PIM GEMV (GB/s)"
    for shape in ((4096, 4096), (4096, 14336), (14336, 4096), (4096, 512)):
        system = System()
        run = run_tensor(system, draw(rng, *shape), draw(rng, shape[1]), "float16")
        assert run.verified
        run.tensor.read("tile")
        phases, note = [run.npu, run.tensor.last_phase, run.pim], ""
        if shape[1] == 512:
            products = [(stored(system, rng, *shape), draw(rng, shape[1])) for _ in range(16)]
            phases[-1], note = gemv_batch(system, products).phase, ", sixteen in one launch"
        *npu, pim = (f"{phase.utilization:.3f} ({phase.gbps:,.0f})" for phase in phases)
        yield "{}x{}".format(*shape), *npu, pim + note


@table(exact=True)
def both_sides():
    rng, system = np.random.default_rng(0), System()
    tensor, x = stored(system, rng, 4096, 4096), draw(rng, 4096)
    yield "both sides", ""
    turns = run_concurrent(tensor, tensor, x, duty=0.5, burst_us=10, bursts=8)
    yield "NPU busy half the time, in 10 µs bursts: share of its rate alone", f"{turns.npu_share:.3f}"
    yield "PIM's share of its rate alone, in the other half", f"{turns.pim_share:.3f}"
    first, second = (stored(system, rng, 4096, 4096, rank=rank) for rank in (0, 1))
    ranks = run_concurrent(first, second, x, duty=1, bursts=8, policy="mac-first")
    assert turns.verified and ranks.verified
    total = ranks.npu_utilization + ranks.pim_utilization
    yield "NPU in one rank and PIM in the other, MAC first: sum of the utilisations", f"{total:.3f}"
    merged = plan_gemv(system, [(tensor, x)], single_bank=True).measure()
    banks = merged.bytes / BURST_BYTES / merged.commands["MAC"]
    yield "banks in a broadcast, given only single-bank requests", f"{banks:.0f}"


def against_the_limit(limits):
    system = System()
    placement = system.malloc(SHAPES[0], "float16").placement
    curves = {
        "one stream": lambda limit: [read_stream(placement)],
        "four readers": lambda limit: readers(system, placement, limit),
        "tiles of 64 x 512 B": lambda limit: [read_stream(placement, "tile")],
        "tiles of 256 x 128 B": lambda limit: [read_stream(placement, "tile", (256, 128))],
    }
    for name, make in curves.items():
        figures = []
        for limit in limits:
            streams = list(make(limit))
            for stream in streams:
                stream.window = limit // len(streams)
            figures.append(share(system, *streams))
        yield name, figures


def under_load(kind, load, lines=1 << 14):
    """The share of the pins reached, and a read's median and 99th-percentile latency, in ns."""
    system, rng = System(), np.random.default_rng(0)
    geometry = system.device.geometry
    addresses = traces.draw(kind, geometry, lines, rng)[0][:: LINE_BYTES // BURST_BYTES]
    requests = line_requests(geometry, addresses)
    requests["not_before"] = rng.exponential(1 / (load * geometry.ports), lines).cumsum()
    reached = share(system, stream := Stream(requests, empty_lines(lines), OUTSTANDING_LINES))
    requests = stream.requests
    waits = (
        requests["completed"] - requests["offered"][0] - requests["not_before"] + requests["not_before"][0]
    )
    return reached, *np.percentile(waits, [50, 99]) * system.device.timing.cycle_ns


@table(exact=True)
def limits():
    """Also draws docs/images/bandwidth.png."""
    from matplotlib.figure import Figure

    figure, counts = Figure(figsize=(9, 3.4), layout="constrained"), (64, 128, 192, 256, 384, 512, 768, 1024)
    left, right = figure.subplots(1, 2)
    yield "lines outstanding", *counts
    for name, figures in against_the_limit(counts):
        left.plot(counts, figures, "o-", markersize=3, label=name)
        yield name, *(f"{each:.2f}" for each in figures)
    left.set(xlabel="limit on lines outstanding", ylabel="share of the pins", xlim=0, ylim=(0, 1.02))
    for kind, most in (("sequential", 0.98), ("random", 0.57)):
        reached, median, tail = np.transpose([under_load(kind, load) for load in np.linspace(0.1, most, 8)])
        (line,) = right.plot(reached, median, "o-", markersize=3, label=f"{kind} reads, median")
        right.plot(reached, tail, "--", color=line.get_color(), label="99th percentile")
    right.set(xlabel="load, as a share of the pins", ylabel="latency, ns", xlim=(0, 1), ylim=0)
    for axes in (left, right):
        axes.legend()
    figure.savefig(IMAGES / "bandwidth.png", dpi=80)
