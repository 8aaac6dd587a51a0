"""One point, as a Dask worker runs it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pfm_sim.cli.main import json_of
from pfm_sim.sweep.grid import Point
from pfm_spec.device_file import write_device
from pfm_spec.errors import InputError


class Outcome(NamedTuple):
    columns: dict[str, Any]  # the command's JSON, flattened to such as ``npu.utilization``, without lists
    views: dict[str, Any] | None  # the fields of ``Views``


def run_point(point: Point, with_views: bool) -> Outcome:
    if isinstance(point.device, str):
        raise InputError(point.device)
    command, *arguments = point.arguments
    with tempfile.TemporaryDirectory() as folder:
        device = Path(folder, "device.toml")
        write_device(point.device, device)
        result, views = json_of(command, [f"--device={device}", *arguments])
    return Outcome(dict(_columns(result)), vars(views()) if views and with_views else None)


def _columns(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _columns(value, f"{prefix}{name}.")
        elif not isinstance(value, list | tuple):
            yield f"{prefix}{name}", value
