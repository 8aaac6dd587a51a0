"""The search over XOR mappings, and what the rest of the stack needs of its answers."""

import random
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from pfm_sim import System
from pfm_sim.measure.trials import measure_reading
from pfm_spec.dtypes import DType
from pfm_spec.presets import PRESETS
from pfm_sw.kernels.elementwise import share_banks
from pfm_sw.kernels.transfer import read_stream
from pfm_sw.memory import Allocator
from pfm_sw.memory.frames import footprint_of
from pfm_sw.solver import npu_model, objective
from pfm_sw.solver.columns import with_tidy_columns
from pfm_sw.solver.layout import from_roles
from pfm_sw.solver.problem import Problem, Usage, parse_tile
from pfm_sw.solver.readings import STREAM, TILE_FAMILY, ReadPattern, weighted_readings
from pfm_sw.solver.search import cost_of, reading_cost
from pfm_sw.solver.solve import solve
from pfm_sw.solver.utilization import read_share

HBM2E, TINY = PRESETS["hbm2e"], PRESETS["tiny"]


@pytest.mark.parametrize(
    "problem",
    [
        Problem(HBM2E, 5),
        Problem(HBM2E, 6, usage=Usage(tile=(64, 512))),
        Problem(HBM2E, 6, usage=Usage(tile=(64, 512), one_reader=True)),
        Problem(HBM2E, 3, usage=Usage(one_rank=True)),
        Problem(TINY, 4, usage=Usage(tokens=4)),
    ],
)
def test_it_improves_on_the_program_and_colours_pages_only_for_several_readers(problem):
    geometry, readings = problem.device.geometry, weighted_readings(problem)
    start, found = from_roles(geometry, objective.program(problem).solve()[0]), solve(problem)
    gain = cost_of(problem, readings, start) - cost_of(problem, readings, found)
    # One reader of the default tile is what the program itself solves for.
    assert gain > 0 or (gain == 0 and problem.usage.one_reader)
    assert footprint_of(found) == footprint_of(start)
    above_page = geometry.location.unpack(np.bitwise_xor(found.images, start.images)[problem.page_bits :])
    reached = {name for name, values in above_page.items() if values.any()}
    assert "column" not in reached or "pc" in reached  # each PC numbers its columns its own way
    assert "row" not in reached
    assert not problem.usage.one_rank or "rank" not in reached
    assert problem.device == TINY or bool(reached) != problem.usage.one_reader


@pytest.mark.parametrize("name", ["solved", "facil", "ianus"])
def test_its_compiled_cost_is_the_models(name, monkeypatch):
    monkeypatch.setattr(npu_model, "cautious_pace", npu_model.pace_of)
    problem = Problem(HBM2E, 5, usage=Usage(alpha=0))
    mapping, errors = solve(replace(problem, usage=Usage()), name), []
    for reading in (STREAM, *map(ReadPattern, TILE_FAMILY)):
        time = 1 / read_share(problem, mapping, 1 << 14, reading, np.inf)
        errors.append(cost_of(problem, {reading: 1}, mapping) / reading_cost(time) - 1)
    assert np.abs(errors).max() < 0.01


@pytest.mark.parametrize(
    ("tile", "in_step"), [((16, 128), 1), ((64, 512), 1), ((8, 8192), 1), ((4, 256), 16)]
)
def test_a_readings_bits_change_in_the_order_of_the_real_read(tile, in_step):
    allocator = Allocator(TINY, Mock())
    placement = allocator.placement(allocator.allocate(256, 1024, DType.float16, "ianus"))
    lines = read_stream(placement, "tile", tile, in_step).requests["line"]
    assert [1 << bit for bit in ReadPattern(tile, in_step).order(4, 12)] == [lines[1 << n] for n in range(12)]


@pytest.mark.parametrize("width_bits", range(6))
def test_tidy_columns_change_only_the_order_of_steps_and_put_equal_operands_together(
    width_bits, random_mapping
):
    geometry = TINY.geometry
    before = random_mapping(geometry, np.random.default_rng(width_bits))
    after = with_tidy_columns(before, width_bits)
    addresses = 128 * np.arange(1 << 13)
    old, new = (geometry.location.unpack(mapping.locate(addresses)) for mapping in (before, after))
    assert all((old[name] == new[name]).all() for name in old if name != "column")
    renamings = set(zip(old["pc"], old["column"], new["column"], strict=True))
    assert len(renamings) == len(set(zip(old["pc"], old["column"], strict=True)))
    a_row = geometry.location.pack(column=np.arange(geometry.lines_per_row))
    operands = after.address_of(a_row) // 128 % (1 << width_bits)
    assert np.count_nonzero(np.diff(operands)) == len(set(operands)) - 1


@pytest.mark.parametrize(
    ("tile", "straddles", "sideways"), [((8, 256), 1, False), ((8, 256), 2, False), ((4, 512), 1, True)]
)
def test_a_straddling_tiles_halves_differ_in_the_bits_of_its_carry(tile, straddles, sideways):
    rows, lines = tile[0], tile[1] // 128
    half = lines // 2 if sideways else rows // 2 << 4
    boundary = 2 * half << straddles - 1
    first, end = ReadPattern(tile, straddles=straddles, sideways=sideways).carry(4)
    assert (boundary - half) ^ boundary == (1 << end) - (1 << first)


@pytest.mark.parametrize("text", ["64x512", " 64 X 512B", "64,512", (64, 512), [np.int64(64), 512]])
def test_a_tile_however_it_is_typed(text):
    assert parse_tile(text) == (64, 512)


@pytest.mark.parametrize("rank", [None, 1])
def test_a_tensor_like_another_gets_pages_of_its_colours(rank):
    allocator, rng, live = Allocator(HBM2E, Mock()), random.Random(0), []
    for _ in range(25):
        first = allocator.allocate(rng.choice([3, 200, 700, 1500]), 2048, DType.float16, rank=rank)
        second = allocator.allocate_like(first, same_banks=True)
        assert first.extents[0].mapping.has_page_colours
        assert share_banks(allocator.placement(first), allocator.placement(second))
        live += first, second
        allocator.free(live.pop(rng.randrange(len(live))))
    for each in live:
        allocator.free(each)
    assert (allocator.statistics().pages, allocator.statistics().listed_pages) == (0, 0)


@pytest.mark.slow
def test_tall_tiles_and_separate_readers_on_the_rtl():
    def share(reading, usage=None):
        problem = Problem(HBM2E, 4 if usage else 5, usage=usage or Usage())
        return measure_reading(system, problem, solve(problem), reading, 15)

    with System() as system:
        assert share(ReadPattern((256, 128))) > 0.85
        assert share(ReadPattern((256, 128)), Usage(tile=(256, 128))) > 0.93
        assert share(ReadPattern(readers_apart=14)) > 0.7
        assert share(ReadPattern((256, 128), 16), Usage(tile=(256, 128))) > 0.65
