"""Patterns in which ports or ranks could settle into a slow rhythm."""

import numpy as np
import pytest

from pfm_sim.engine.simulated import Simulated
from pfm_spec.device import LINE_BYTES
from pfm_spec.mapping import default_mapping
from pfm_spec.presets import PRESETS
from pfm_sw.bus import Stream, empty_lines
from pfm_sw.kernels.transfer import OUTSTANDING_LINES, line_requests


@pytest.mark.slow
def test_unordered_reads_keep_their_rate_once_answers_queue_up():
    system, lines = Simulated(PRESETS["hbm2e"], values=False), 1 << 17
    requests = line_requests(system.device.geometry, 0x366304680 + LINE_BYTES * np.arange(lines))
    requests["line"] = 0
    stream = Stream(requests, empty_lines(1), OUTSTANDING_LINES)
    assert system.measure([stream], "npu", lines * LINE_BYTES).utilization > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("order", ["aabb", "abba", "aabbccdd", "abbaabba", "aabbbbaa"])
def test_a_port_keeps_its_rate_when_it_takes_lines_running_from_one_pseudo_channel(order):
    system, lines = Simulated(PRESETS["hbm2e"], values=False), 1 << 14
    geometry = system.device.geometry
    turn, port = np.divmod(np.arange(lines), geometry.ports)
    own = np.array([ord(letter) - ord("a") for letter in order])
    pc = 4 * port + (own[turn % len(own)] ^ turn // len(own) % 2 * 2)
    count = np.zeros(lines, int)  # of earlier lines in the same pseudo-channel
    count[np.argsort(pc, kind="stable")] = np.arange(lines) % (lines // geometry.pcs)
    places = geometry.location.pack(
        pc=pc, group=count % 4, column=count // 4 % 8, bank=count // 32 % 4, rank=count // 128 % 2,
        row=count // 256,
    )  # fmt: skip
    requests = line_requests(geometry, default_mapping(geometry).address_of(places))
    requests["line"], requests["ordered"] = 0, 1
    stream = Stream(requests, empty_lines(1), OUTSTANDING_LINES)
    assert system.measure([stream], "npu", lines * LINE_BYTES).utilization > 0.95
