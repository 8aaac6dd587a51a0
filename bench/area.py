"""What dual view costs, and what deeper queues buy: ./dev python bench/area.py LIBERTY [VARIANT...]

A variant is default, fixed (no dual view) or a queue depth. Areas and paths are estimates before place and
route; the rest is counted in RTL cycles. Exits 1 if the default controller misses its area or its clock.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import traces

from pfm_hw.synth.estimate import synthesise
from pfm_sim import System
from pfm_sim.cli.common import print_table
from pfm_sim.run import run_tensor
from pfm_sim.trace import replay_trace
from pfm_spec.device_file import load_device, override
from pfm_spec.dtypes import DType
from pfm_sw.bus import Stream, empty_lines
from pfm_sw.kernels.elements import random_elements
from pfm_sw.kernels.transfer import line_requests

TARGET_MM2 = 0.28
NAMED = {"default": {}, "fixed": {"dual_view": False}}


def variant(name):
    """One of NAMED, or a queue depth."""
    if name in NAMED:
        return NAMED[name]
    return {"read_lines": int(name), "write_lines": int(name), "pim_queue": max(2, int(name) // 2)}


def read_latencies_ns(system):
    """The median time of a lone read to a row that is closed, and then of one to the row that it opened."""
    geometry, cycles = system.device.geometry, []
    for row in range(1, 32):
        for _ in range(2):
            requests = line_requests(geometry, [row * geometry.stripe_bytes])
            system.engine.submit([stream := Stream(requests, empty_lines(1))])
            cycles.append(stream.requests["completed"][0] - stream.requests["offered"][0])
    return np.median(np.reshape(cycles, (-1, 2)), axis=0) * system.device.timing.cycle_ns


def utilisations(device):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for kind in traces.KINDS:
            path = traces.write_flat(Path(folder, kind), *traces.draw(kind, device.geometry, 1 << 16, rng))
            yield f"{replay_trace(System(device), path).phase.utilization:.3f}"
    if device.controller.dual_view:
        weights = random_elements(rng, (4096, 4096), DType.float16)
        run = run_tensor(System(device), weights, weights[0], "float16")
        assert run.verified
        yield from (f"{phase.utilization:.3f}" for phase in (run.npu, run.pim))


if len(sys.argv) < 2 or not all(name in NAMED or name.isdecimal() for name in sys.argv[2:]):
    sys.exit(__doc__)
rows, missed = [], False
for name in sys.argv[2:] or [*NAMED, "8", "16"]:
    device = override(load_device(), {"controller": variant(name)})
    report = synthesise(device, liberty=sys.argv[1], jobs=1)
    missed |= name == "default" and not (report.area_mm2 <= TARGET_MM2 and report.meets_clock)
    areas = (f"{report.totals[part]:.4f}" for part in ("area_mm2", "logic_mm2", "sram_mm2"))
    latencies = (f"{ns:.2f}" for ns in read_latencies_ns(System(device)))
    rows.append([name, *areas, f"{report.critical_path_ns:.3f}", *latencies, *utilisations(device)])
    print(*rows[-1], file=sys.stderr)
columns = ["variant", "mm2", "logic", "SRAM", "path, ns", "miss, ns", "hit, ns", *traces.KINDS]
print_table("hbm2e", [*columns, "NPU 4Kx4K", "PIM 4Kx4K"], rows)
sys.exit(missed)
