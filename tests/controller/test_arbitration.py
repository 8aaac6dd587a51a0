"""Neither side starves, urgent reads get through, and single-bank requests become broadcasts."""

import numpy as np
import pytest

from pfm_sim import System
from pfm_sim.concurrent import run_concurrent
from pfm_sim.engine.simulated import Simulated
from pfm_sim.operations import plan_gemv
from pfm_spec import registers
from pfm_spec.device import LINE_BYTES
from pfm_spec.mapping import default_mapping
from pfm_spec.pim import RUN, Op
from pfm_spec.presets import PRESETS
from pfm_spec.registers import Policy
from pfm_sw.bus import Stream, empty_lines, join
from pfm_sw.kernels.transfer import line_requests, read_stream


def stored(system, shape, **options):
    rng = np.random.default_rng(0)
    weights, x = rng.integers(-128, 128, shape, np.int8), rng.integers(-128, 128, shape[1], np.int8)
    tensor = system.malloc(shape, "int8", **options)
    tensor.write(weights)
    return tensor, x, weights.astype(np.int64) @ x


def test_pim_finishes_under_npu_traffic_that_never_pauses(tiny):
    tensor, x, y = stored(tiny, (1024, 512))
    tiny.driver.set(registers.PIM_AGE_LIMIT, 1000)
    read, gemv = read_stream(tensor.placement), plan_gemv(tiny, [(tensor, x)])
    endless = Stream(join([read.requests] * 100), read.data, background=True)
    before = tiny.driver.counters()
    tiny.engine.submit([endless, *gemv.streams])
    assert not endless.requests["completed"].all()
    assert tiny.driver.counters_since(before)["preemptions"] > 0
    np.testing.assert_array_equal(gemv.outputs()[0], y)


def test_the_npu_is_served_during_a_batch_that_has_priority(tiny):
    tensor, x, y = stored(tiny, (4096, 512))
    tiny.driver.set(registers.POLICY, Policy.PIM_FIRST)
    read, gemv = read_stream(tensor.placement), plan_gemv(tiny, [(tensor, x)])
    lone = Stream(read.requests[:1].copy(), read.data)
    lone.requests["not_before"] = 300
    span = tiny.engine.submit([lone, *gemv.streams])
    waited = lone.requests["completed"][0] - lone.requests["offered"][0]
    assert registers.NPU_AGE_LIMIT.reset < waited < 2 * registers.NPU_AGE_LIMIT.reset < span.end_clock / 8
    np.testing.assert_array_equal(gemv.outputs()[0], y)


@pytest.mark.parametrize("victim", ["another row", "another rank", "a write"])
def test_endless_row_hits_starve_nothing(tiny, victim):
    geometry = tiny.device.geometry
    hits = [geometry.location.pack(column=i // 2 % 8, group=i % 2) for i in range(4000)]
    hits[50] = geometry.location.pack(
        **{"another row": {"row": 1}, "another rank": {"rank": 1}}.get(victim, {"bank": 1})
    )
    requests = line_requests(geometry, default_mapping(geometry).address_of(hits))
    requests["write"][50] = victim == "a write"
    tiny.engine.submit([Stream(requests, empty_lines(len(requests)))])
    assert requests["completed"][50] - requests["offered"][50] < 2 * registers.QUEUE_AGE_LIMIT.reset


@pytest.mark.slow
@pytest.mark.parametrize("floods", [1, 2, 3])
@pytest.mark.parametrize("op", [Op.NONE, Op.LOAD, Op.READ])
def test_endless_refused_reads_starve_no_other_port(op, floods):
    """They need no DRAM, so they can keep a pseudo-channel's buffer busy for ever."""
    system = Simulated(PRESETS["hbm2e"], values=False)
    geometry = system.device.geometry
    flood = line_requests(geometry, np.zeros(3000, int), map_id=7)
    flood["port"], flood["line"] = np.arange(len(flood)) % floods, 0
    victims = line_requests(geometry, np.zeros(8, int), write=op == Op.NONE)
    victims["port"], victims["op"], victims["not_before"] = 3, op, 300 + 501 * np.arange(len(victims))
    if op != Op.NONE:
        victims["enables"] = RUN.pack(banks=1, last_step=3), 0
    system.engine.submit([Stream(flood, empty_lines(1), 16), Stream(victims, empty_lines(len(victims)))])
    assert flood["status"].all() and not victims["status"].any()
    assert flood["completed"][-1] > victims["offered"][-1] + 500
    assert (victims["completed"] - victims["offered"]).max() < 500


def test_a_lone_write_drains_at_once(tiny):
    request = line_requests(tiny.device.geometry, [0], write=True)
    tiny.engine.submit([Stream(request, empty_lines(1))])
    assert request["completed"][0] - request["offered"][0] < 64


@pytest.mark.slow
@pytest.mark.parametrize("policy", Policy)
def test_an_urgent_read_returns_within_150_ns_unless_it_meets_a_refresh(policy, tmp_path):
    with System(commands=tmp_path / "commands.csv") as system:
        tensor, x, y = stored(system, (4096, 4096))
        system.driver.set(registers.POLICY, policy)
        read, gemv = read_stream(tensor.placement), plan_gemv(system, [(tensor, x)])
        probes = read.requests[np.random.default_rng(1).choice(len(read.requests), 40)]
        probes["urgent"], probes["ordered"], probes["not_before"] = 1, 0, 97 * np.arange(40)
        system.engine.submit([Stream(probes, read.data), *gemv.streams])
        np.testing.assert_array_equal(gemv.outputs()[0], y)
        device, mapping = system.device, tensor.placement.panels[0].mapping

    rows = [line.split(",") for line in (tmp_path / "commands.csv").read_text().splitlines() if "REF" in line]
    at, clear = device.geometry.location.unpack(mapping.locate(probes["address"])), np.ones(len(probes), bool)
    for clock, command, channel, half, rank, group, bank, *_ in rows:
        same = at["pc"] == 2 * int(channel) + int(half)
        if command == "REFpb":
            own = (at["rank"] == int(rank)) & (at["group"] == int(group)) & (at["bank"] == int(bank))
            # With priority, PIM keeps its turn while its activate waits for any bank's refresh.
            same &= own | ((policy == Policy.PIM_FIRST) & (int(clock) < 2 * probes["offered"]))
        busy_until = int(clock) + (device.timing.nRFC if command == "REFab" else device.timing.nRFCpb)
        clear &= ~(same & (2 * probes["offered"] < busy_until) & (2 * probes["completed"] > int(clock)))
    assert clear.sum() >= 25
    assert ((probes["completed"] - probes["offered"])[clear] * 2 * device.timing.clock_ns).max() <= 150


@pytest.mark.slow
def test_single_bank_requests_are_merged_into_broadcasts():
    with System() as system:
        tensor, x, y = stored(system, (1024, 4096))
        gemv = plan_gemv(system, [(tensor, x)], single_bank=True)
        phase = gemv.measure()
    np.testing.assert_array_equal(gemv.outputs()[0], y)
    assert phase.bytes / (phase.commands["MAC"] * LINE_BYTES / 4) >= 16


@pytest.mark.slow
def test_pim_gets_the_npus_idle_time():
    with System() as system:
        tensor, x, _ = stored(system, (2048, 4096))
        both = run_concurrent(tensor, tensor, x, duty=0.5, burst_us=10, bursts=4)
    assert both.verified
    assert both.npu_share >= 0.94  # the aim is 0.95: see docs/results.md
    assert both.pim_share >= 0.85


@pytest.mark.slow
def test_two_ranks_beat_taking_turns():
    with System() as system:
        (npu, _, _), (pim, x, _) = (stored(system, (2048, 4096), rank=rank) for rank in (0, 1))
        # Long enough that the refreshes which PIM's lone run put off are a small part.
        both = run_concurrent(npu, pim, x, duty=1, bursts=4, policy=Policy.MAC_FIRST)
    assert both.verified
    assert both.npu_utilization + both.pim_utilization >= 1.05
