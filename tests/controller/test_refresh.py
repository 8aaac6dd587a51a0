"""Refresh sets, judged from the command trace without the model's checker."""

import csv
from collections import defaultdict

import numpy as np
import pytest

from pfm_sim import System


def test_sets_stay_legal_while_the_npu_pim_and_idle_time_take_turns(tmp_path):
    path, rng = tmp_path / "commands.csv", np.random.default_rng(0)
    with System("tiny", commands=path) as system:
        tensor = system.malloc((1024, 1024), "float16")
        for _ in range(4):
            tensor.read()
            system.launch("gemv", tensor, np.ones(1024, np.float16), device="pim")
            system.engine.idle(int(rng.integers(9000)))
    done, next_set, cut_short = defaultdict(set), defaultdict(int), 0
    for line in csv.DictReader(path.read_text().splitlines()):
        pc, bank = (line["channel"], line["pseudo_channel"]), (line["rank"], line["bank_group"], line["bank"])
        if line["command"] == "REFab":
            cut_short += bool(done.pop(pc, None))
        elif line["command"] == "REFpb":
            assert bank not in done[pc] and int(line["clock"]) >= next_set[pc]
            done[pc].add(bank)
            if len(done[pc]) == 8:
                done[pc], next_set[pc] = set(), int(line["clock"]) + 320
    assert cut_short and all(next_set.values())


def test_a_kernel_of_one_interval_after_idle_time_meets_no_all_bank_refresh(tiny):
    tensor, interval = tiny.malloc((256, 1024), "float16"), tiny.device.timing.nREFI
    for pause in range(5000, 8200, 400):
        tiny.engine.idle(pause)
        phase = tiny.launch("gemv", tensor, np.ones(1024, np.float16), device="pim").phase
        assert interval / 2 < phase.end_clock - phase.start_clock < interval and not phase.commands["REFab"]


@pytest.mark.parametrize("side", ["pim", "npu"])
def test_a_short_gap_between_kernels_starts_no_refresh(tiny, side):
    tensor = tiny.malloc((256, 1024), "float16")
    for _ in range(5):
        tiny.launch("gemv", tensor, np.ones(1024, np.float16), device="pim")
        if side == "npu":  # too briefly to make up the refreshes that PIM put off
            tiny.launch("look_up", tensor, np.arange(2), device="npu")
        before = tiny.stack.refreshes
        tiny.engine.idle(200)
        assert tiny.stack.refreshes == before


def test_a_kernel_stops_for_refresh_in_all_pseudo_channels_or_none(tiny):
    """Each read leaves them different debts."""
    pcs, stops = tiny.device.geometry.pcs, set()
    for rows in range(400, 1000, 64):
        tensor = tiny.malloc((rows, 1024), "float16")
        tiny.launch("look_up", tensor, np.arange(rows // 2), device="npu")
        phase = tiny.launch("gemv", tensor, np.ones(1024, np.float16), device="pim").phase
        stops.add(phase.commands["REFab"] / pcs)
        tensor.free()
    assert stops == {0, 1}
