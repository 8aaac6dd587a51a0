"""The pages: what each kind of result shows."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from pfm_sim.formats import format_cell
from pfm_sim.report import charts
from pfm_sim.report.charts import Chart
from pfm_spec.device import CLOCKS_PER_CYCLE
from pfm_spec.output import whole_file

if TYPE_CHECKING:
    from pfm_sim.llm.results import LlmResult
    from pfm_sim.llm.scheduler import Run
    from pfm_sim.phase import Phase
    from pfm_sim.sweep import SweepResult

BINS = 40
MOST_BARS = 64  # beyond this, a sweep's table says more than its charts
Curve = tuple[NDArray[Any], NDArray[Any]]


def _write(
    path: str | Path, title: str, method: str, columns: Sequence[str], rows: Iterable[Sequence[object]],
    drawn: Sequence[Chart], configuration: Mapping[str, Any],
) -> None:  # fmt: skip
    template = jinja2.Template((files(__package__) / "page.html").read_text("utf-8"), autoescape=True)
    settings = json.dumps(
        {"pfm": version("pfm-hdl"), **configuration}, indent=1, default=str, ensure_ascii=False
    )
    cells = [[format_cell(value) for value in row] for row in rows]
    page = template.render(
        title=title, method=method, columns=columns, rows=cells, charts=drawn, configuration=settings
    )
    with whole_file(Path(path)) as partial:
        partial.write_text(page, "utf-8")


def phases_report(
    path: str | Path, title: str, phases: Mapping[str, "Phase"], configuration: Mapping[str, Any]
) -> None:
    """For a run or a trace."""
    device = next(iter(phases.values())).device
    cycle_ns = CLOCKS_PER_CYCLE * device.timing.clock_ns

    def bandwidth(phase: "Phase") -> Curve:
        edges, shares = phase.timeline.progress(BINS)
        return edges * cycle_ns / 1000, shares * phase.bytes / (np.diff(edges) * cycle_ns)

    def latency(phase: "Phase") -> Curve:
        cycles, counts = np.array(list(phase.timeline.latencies.items())).T
        step = cycles.max() // (2 * BINS) + 1
        shares = np.bincount(cycles // step, counts) / counts.sum()
        return np.arange(len(shares) + 1) * step * cycle_ns, 100 * shares

    drawn = [
        charts.panels(
            "Bandwidth over time", "Useful bytes, counted when their request is answered.",
            {name: bandwidth(phase) for name, phase in phases.items()}, "us", "GB/s",
        ),
        charts.heat_maps(
            "Banks", "Bursts read from or written to each bank's cells.",
            {name: phase.tally.bank_accesses for name, phase in phases.items()},
        ),
        charts.bars(
            "Where the cycles went",
            "From the RTL's counters. PIM's bound allows for refresh and row changes.",
            {name: phase.losses for name, phase in phases.items()}, "share of the time",
        ),
        charts.panels(
            "Latency", "From a request's offer, or its time in the trace, to its answer.",
            {name: latency(phase) for name, phase in phases.items()}, "ns", "% of requests",
        ),
    ]  # fmt: skip
    columns = ["phase", "bytes", "us", "GB/s", "utilisation", "p50, ns", "p99, ns"]
    rows = (
        [name, p.bytes, p.seconds * 1e6, p.gbps, p.utilization, p.latency_ns["p50"], p.latency_ns["p99"]]
        for name, p in phases.items()
    )
    method = "Counted in RTL cycles. Utilisation is of the pins for the NPU, of the timing bound for PIM."
    _write(path, title, method, columns, rows, drawn, {**configuration, "device": device.model_dump()})


def llm_report(path: str | Path, result: "LlmResult") -> None:
    """Composed times have no banks or cycles, so this shows memory's busy time and each operator's time."""
    summary = result.to_dict()
    runs = {name: system.schedule.runs for name, system in result.systems.items() if system.schedule}

    def memory_busy(steps: list["Run"]) -> Curve:
        def seconds(run: "Run") -> float:
            costs = [(run.step.costs[op], count) for op, count in result.graph.counts if op in run.step.costs]
            once = sum((cost.memory_seconds + cost.pim_seconds) * count for cost, count in costs)
            return once * run.repeats * (1 + run.step.halves)

        times = [time for run in steps for time in (run.start, run.start + run.seconds)]
        done = np.cumsum([busy for run in steps for busy in (0, seconds(run))])
        edges = np.linspace(0, times[-1], BINS + 1)
        return edges, np.diff(np.interp(edges, times, done)) / np.diff(edges)

    def per_token(steps: list["Run"]) -> Curve:
        milliseconds, tokens = np.array([(1e3 * r.step.seconds, r.decoding * r.repeats) for r in steps]).T
        counts, edges = np.histogram(
            milliseconds, BINS, (0, 1.05 * milliseconds[tokens > 0].max(initial=1e-3)), weights=tokens
        )
        return edges, counts

    operators = {
        name: dict.fromkeys((use.name for use in result.systems[name].operators), 0.0) for name in runs
    }
    for name, parts in operators.items():
        for use in result.systems[name].operators:
            parts[use.name] += use.seconds
    rates = {name: {"": system.tokens_per_second or 0} for name, system in result.systems.items()}
    drawn = [charts.bars("Throughput", "Generated tokens over the whole run.", rates, "tokens/s")]
    if runs:
        drawn += [
            charts.panels(
                "Memory in use",
                "The NPU's streaming time plus PIM's; above 1, the two overlap.",
                {name: memory_busy(steps) for name, steps in runs.items()}, "s", "share of the time",
            ),
            charts.bars("Where the time went", "By operator, before half batches overlap.", operators, "s"),
            charts.panels(
                "Latency", "The time between a sequence's tokens.",
                {name: per_token(steps) for name, steps in runs.items()}, "ms", "tokens",
            ),
        ]  # fmt: skip
    columns = ["system", "tokens/s", "first token p50, s", "per token p99, s", "J/token", "status"]
    rows = (
        [
            name,
            s.tokens_per_second,
            s.first_token and s.first_token.p50,
            s.per_token and s.per_token.p99,
            s.joules_per_token,
            s.status,
        ]
        for name, s in result.systems.items()
    )
    title = f"{summary['model']} on {summary['npus']} NPU(s)"
    _write(path, title, f"Times are {summary['method']}.", columns, rows, drawn, summary["configuration"])


def sweep_report(path: str | Path, result: "SweepResult") -> None:
    rows = {
        ", ".join(f"{key} {row[key]}" for key in result.sweep.grid) or "the one point": row
        for row in result.rows
    }
    drawn = []
    if len(rows) <= MOST_BARS:
        for column in result.headlines:
            values = {label: {"": row.get(column) or 0} for label, row in rows.items()}
            drawn.append(charts.bars(column, "", values, ""))
        columns = dict.fromkeys(column for row in rows.values() for column in row)
        for prefix in dict.fromkeys(c.partition("losses.")[0] + "losses." for c in columns if "losses." in c):
            parts = {
                label: {
                    key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)
                }
                for label, row in rows.items()
            }
            drawn.append(charts.bars("Where the cycles went", prefix[:-1], parts, "share of the time"))
    method = f"{len(result.rows)} points, {len(result.failed)} failed. Every figure is in {result.path.name}."
    _write(
        path,
        f"Sweep of pfm {result.sweep.command}",
        method,
        *result.table(),
        drawn,
        result.sweep.model_dump(),
    )
