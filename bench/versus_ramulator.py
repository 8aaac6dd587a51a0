"""Simulation speed beside Ramulator 2.1's, on the same accesses to the same DRAM locations, in one run.

    ./dev python bench/versus_ramulator.py PATH/TO/BUILT/RAMULATOR [--python ITS_PYTHON]

Both times are for simulation alone, without parsing. Each side gets its best of a few runs, and Ramulator
the fastest of its settings. PFM also carries data and checks every command.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import traces

from pfm_sim import System
from pfm_sim.cli.common import print_table
from pfm_sim.trace import replay_trace
from pfm_spec.device_file import load_device

SETTINGS = list(itertools.product((32, 128), ("FRFCFS", "FRFCFSRowHit"), ("AllBank", "PerBank")))


def run_ramulator(options, device, trace, queue, scheduler, refresh):
    g = device.geometry
    geometry = {"channels": g.channels, "groups": g.ranks * g.bank_groups, "banks": g.banks}
    job = {"trace": str(trace), "timing": device.timing.model_dump(), "geometry": geometry}
    job |= {"queue": queue, "scheduler": scheduler, "refresh": refresh}
    done = subprocess.run(
        [options.python, Path(__file__).with_name("ramulator_side.py"), json.dumps(job)],
        env=os.environ | {"PYTHONPATH": str(options.ramulator / "python")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"Ramulator failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ramulator", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the Python that Ramulator was built for")
    parser.add_argument("--engine", default="auto", help="PFM's")
    parser.add_argument("--lines", type=int, default=1 << 17)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    device, rng, rows = load_device(), np.random.default_rng(), []
    with tempfile.TemporaryDirectory() as folder:
        for kind in traces.KINDS:
            addresses, writes = traces.draw(kind, device.geometry, options.lines, rng)
            our_trace = traces.write_flat(Path(folder, "pfm"), addresses, writes)
            moved = traces.as_ramulator_decodes(device.geometry, addresses)
            trace = traces.write_flat(Path(folder, "ramulator"), moved, writes)
            theirs = {setting: run_ramulator(options, device, trace, *setting) for setting in SETTINGS}
            fastest = min(theirs, key=lambda setting: theirs[setting]["cpu_seconds"])
            their_seconds, ours = [theirs[fastest]["cpu_seconds"]], []
            for _ in range(options.repeats):
                their_seconds.append(run_ramulator(options, device, trace, *fastest)["cpu_seconds"])
                ours.append(replay_trace(System(device, engine=options.engine), our_trace).phase)
            our_rate = len(addresses) / min(phase.cpu_seconds for phase in ours)
            their_rate = len(addresses) / min(their_seconds)
            least_clocks = len(addresses) * device.timing.nBL / device.geometry.pcs
            their_best = least_clocks / min(run["clocks"] for run in theirs.values())
            rates = f"{our_rate:,.0f}", f"{their_rate:,.0f}", f"{our_rate / their_rate:.2f}"
            rows.append(
                (kind, *rates, " ".join(map(str, fastest)), f"{ours[0].utilization:.3f}", f"{their_best:.3f}")
            )
    columns = ["trace", "PFM", "Ramulator", "ratio", "its fastest setting", "PFM's utilisation", "its best"]
    print_table("Bursts per CPU-second", columns, rows)


if __name__ == "__main__":
    main()
