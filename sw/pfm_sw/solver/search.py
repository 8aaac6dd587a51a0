"""The whole objective, over every reading and PIM, and simulated annealing on it.

A mapping that serves many readings needs XOR terms of any shape, which no small program can describe. So the
search starts from a program's optimum, and keeps the best mapping that it meets. It is seeded.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pfm_spec.bits import log2
from pfm_spec.device import LINE_BYTES
from pfm_spec.mapping import Mapping
from pfm_spec.support.jit import compiled, inner
from pfm_sw.solver import features, npu_model, pim_model
from pfm_sw.solver.features import BANK, GROUP, PC, RANK, ROW, Integers
from pfm_sw.solver.problem import Problem
from pfm_sw.solver.readings import COLOURED_PAGE_BITS, READERS, SHORT_DRIFT, STREAM, Readings
from pfm_sw.solver.utilization import address_bits, kernels, weights

# PIM's time is weighed over a large panel and a small one, so that one mapping serves every height. The
# small one is as tall as a stack's share of a layer, ends within a stripe, and is part of a small tensor.
LARGE_STRIPES, SMALL_ROWS, SMALL_TENSOR_STRIPES = 64, 728, 12
_SIZE_WEIGHTS = 1 / 2, 4  # small ones are the common case, and several of them often make one tensor
TRANSFER_WEIGHT = 1 / 4  # assumed: the NPU gives operands and adds partial sums at four times the pins' rate
_SLOW_WEIGHT = 8  # of the square of a reading's lost time, so that none is given up for the others
_PIM_SLACK, _BEYOND_SLACK = 1.1, 4  # nor is PIM: time beyond this share of its first counts that much more
_TERM_COST = 1e-5  # of one more address bit in a XOR term: it only decides between equals
_TRIALS_FOR_A_PAIR_OF_BITS, _TRIALS_AMONG_PERMUTATIONS = 140, 2_000
# The stream's weight walls off some good mappings, so some searches begin with only a share of it.
_STREAM_SHARES = 1 / 2, 1 / 4, 1 / 8
# In units of cost, which is about 9 for a perfect mapping. The coldest trials only simplify the terms.
_HOTTEST, _COLDEST = 0.03, _TERM_COST / 10
_HOTTER_AMONG_PERMUTATIONS = 30  # whose costs lie further apart


def reading_cost(time: float) -> float:
    """From a reading's time over that at the pins' rate."""
    return time + _SLOW_WEIGHT * (time - 1) ** 2


_pim_clocks, _reading_cost = inner(pim_model.pim_clocks), inner(reading_cost)


class Objective(NamedTuple):
    """A problem in the form that compiled code reads."""

    masks: Integers
    width_bits: int
    orders: Integers  # for each reading
    carries: Integers
    reading_weights: NDArray[np.float64]
    pace: npu_model.Pace
    kernels: tuple[pim_model.KernelModel, pim_model.KernelModel]
    heights: Integers  # of the nominal panels: their lines, and their address bits
    clock_weights: NDArray[np.float64]  # for each of those
    pim_limit: float = math.inf


class _Bits(NamedTuple):
    """Numbers of low address bits."""

    stripe: int
    page: int
    free: int  # that the search may change
    coloured: int  # a mask of the hardware bits that those above a stripe may reach


def _objective(problem: Problem, readings: Readings, bits: int) -> Objective:
    geometry, products = problem.device.geometry, kernels(problem)
    stripe = (
        geometry.mapped.stripe_bytes // LINE_BYTES // (geometry.mapped.ranks if problem.usage.one_rank else 1)
    )
    sizes = [
        min(lines, 1 << bits)
        for lines in (max(LARGE_STRIPES * stripe, 1 << problem.width_bits), SMALL_ROWS << problem.width_bits)
    ]
    wholes = sizes[0], max(sizes[1], SMALL_TENSOR_STRIPES * stripe)
    bounds = np.array([pim_model.bound_clocks(problem.device, lines) for lines in wholes])
    both_kernels = products[0], products[-1]  # compiled code needs a fixed number
    clock_weights = weights(problem.usage)[-1] * np.array(_SIZE_WEIGHTS) / bounds / len(both_kernels)
    orders = [reading.order(problem.width_bits, bits)[: npu_model.WALKED_BITS] for reading in readings]
    return Objective(
        features.level_masks(geometry), problem.width_bits,
        np.array(orders, np.int64),
        np.minimum([reading.carry(problem.width_bits) for reading in readings], bits),
        np.array(list(readings.values()), float), npu_model.cautious_pace(problem.device),
        both_kernels, np.array([(lines, log2(lines)) for lines in sizes]), clock_weights,
    )  # fmt: skip


@inner
def _pim_cost(objective: Objective, images: Integers, scratch: Any) -> float:
    cost = 0.0
    for size in range(len(objective.heights)):
        lines, bits = objective.heights[size, 0], objective.heights[size, 1]
        spread = features.spread(images[:bits], objective.width_bits, lines, objective.masks, scratch[0])
        for kernel in objective.kernels:
            clocks, transfers = _pim_clocks(spread, kernel, 1.0)
            cost += objective.clock_weights[size] * (clocks + TRANSFER_WEIGHT * transfers)
    return cost + _BEYOND_SLACK * max(cost - objective.pim_limit, 0.0)


@inner
def _carry(images: Integers, first: int, end: int) -> None:
    """Make the bit ``first`` change those up to ``end`` with it. A second call undoes that."""
    for bit in range(first + 1, end):
        images[first] ^= images[bit]


@inner
def _cost(objective: Objective, images: Integers, limit: float, scratch: Any) -> float:
    """It stops counting once the cost is sure to pass ``limit``."""
    # No reading takes less than the pins' time.
    cost: float = objective.reading_weights.sum() + _pim_cost(objective, images, scratch)
    for image in images:
        while image:
            cost, image = cost + _TERM_COST, image & image - 1
    for reading in range(len(objective.orders)):
        if cost < limit:
            order = objective.orders[reading]
            first, end = objective.carries[reading, 0], objective.carries[reading, 1]
            _carry(images, first, end)
            time = npu_model.walk_time(objective.pace, images, order, objective.masks, scratch)
            _carry(images, first, end)
            cost += objective.reading_weights[reading] * (_reading_cost(time) - 1)
    return cost


@inner
def _draw(state: Integers, count: int) -> int:
    """A linear congruential generator, so that no library's version can change a mapping."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return int((state[0] >> 33 & 0x7FFFFFFF) % count)


@inner
def _mix(images: Integers, bits: _Bits, state: Integers) -> None:
    """One random change that leaves each page its cells."""
    stripe_bits, page_bits, free_bits, coloured = bits
    one, other, kind = _draw(state, stripe_bits), _draw(state, stripe_bits), _draw(state, 4)
    if kind == 0:
        images[one], images[other] = images[other], images[one]
    elif kind == 1 and one != other:
        images[one] ^= images[other]
    elif kind == 2:  # one hardware bit takes in another's term
        target, source = _one_bit(images[one], state), _one_bit(images[other], state)
        if target != source:
            for bit in range(len(images)):
                if images[bit] & source and (bit < stripe_bits or target & coloured):
                    images[bit] ^= target
    elif kind == 3 and stripe_bits < free_bits:
        bit = stripe_bits + _draw(state, free_bits - stripe_bits)
        for each in range(bit, len(images), COLOURED_PAGE_BITS if bit >= page_bits else len(images)):
            images[each] ^= images[one] & coloured


@inner
def _one_bit(value: int, state: Integers) -> int:
    while value & value - 1 and _draw(state, 2):
        value &= value - 1
    return value & -value


@inner
def _swap(images: Integers, sides: Integers, masks: Integers, state: Integers) -> None:
    """Two bits on one side, or of one of the paper's levels, change places: its objective cannot tell."""
    one, other = _draw(state, len(images)), _draw(state, len(images))
    both = images[one] | images[other]
    channels, banks = masks[PC] | masks[RANK], masks[GROUP] | masks[BANK]
    if sides[one] == sides[other] or not both & ~channels or not both & ~banks:
        images[one], images[other] = images[other], images[one]


@compiled()
def _anneal(
    objective: Objective,
    best: Integers,
    trials: int,
    seed: int,
    bits: _Bits,
    sides: Integers,
) -> float:
    """Leave the best images in ``best``, and return their cost. With ``sides``, bits are only swapped."""
    scratch = np.zeros((npu_model.SCRATCH_ROWS, len(best) + 1), np.int64)
    state, current, trial = np.full(1, seed, np.int64), best.copy(), best.copy()
    least = cost = _cost(objective, best, np.inf, scratch)
    for count in range(trials):
        _copy(current, trial)
        for _ in range(1 + _draw(state, 2)):
            if len(sides):
                _swap(trial, sides, objective.masks, state)
            else:
                _mix(trial, bits, state)
        temperature = _HOTTEST * (_COLDEST / _HOTTEST) ** ((count / trials) ** 2)
        temperature *= _HOTTER_AMONG_PERMUTATIONS if len(sides) else 1
        limit = cost - temperature * math.log((1 + _draw(state, 1 << 30)) / (1 << 30))
        new = _cost(objective, trial, limit, scratch)
        if new < limit:
            _copy(trial, current)
            cost = new
            if cost < least - _TERM_COST / 2:
                _copy(current, best)
                least = cost
    return least


@inner
def _copy(source: Integers, target: Integers) -> None:
    for index in range(len(source)):
        target[index] = source[index]


def _search(
    problem: Problem,
    readings: Readings,
    start: Mapping,
    trials: int,
    seed: int = 0,
    permute: bool = False,
    pim_limit: float = math.inf,
) -> tuple[float, Mapping]:
    geometry, page_bits, images = start.geometry, problem.page_bits, features.images_of(start)
    every_bit = address_bits(problem, start)
    bits = every_bit[: page_bits + COLOURED_PAGE_BITS + 1]
    free_bits = 0 if problem.usage.one_reader else min(len(bits), page_bits + COLOURED_PAGE_BITS)
    found, masks = images[bits], features.level_masks(geometry)
    # Tiles in step differ only above a stripe, so they need PCs from there, though a stream loses a little.
    coloured = (
        masks[RANK] | masks[GROUP] | masks[BANK] | masks[PC] * any(each.in_step > 1 for each in readings)
    )
    stripe_bits = sum(not image & masks[ROW] for image in found[:page_bits])
    # The sides are the bits along a matrix row, the page's others, and then each bit above the page alone.
    sides = [int(bit >= problem.width_bits) if bit < page_bits else 2 + bit for bit in bits if permute]
    cost = _anneal(
        _objective(problem, readings, len(bits))._replace(pim_limit=pim_limit),
        found,
        trials,
        seed,
        _Bits(stripe_bits, page_bits, free_bits, int(coloured)),
        np.array(sides, np.int64),
    )
    if not permute and len(bits) < len(every_bit):
        colours = (found ^ images[bits])[page_bits : page_bits + COLOURED_PAGE_BITS]
        images[every_bit[page_bits:]] ^= np.resize(colours, len(every_bit) - page_bits)
    images[bits] = found
    return cost, features.mapping_of(geometry, images)


def cost_of(problem: Problem, readings: Readings, mapping: Mapping) -> float:
    """The mean time of the NPU's readings, plus alpha times PIM's, each over its bound."""
    return _search(problem, readings, mapping, trials=0)[0]


def improve(
    problem: Problem, readings: Readings, start: Mapping, seed: int = 0, effort: float = 1
) -> Mapping:
    """``start`` must fill stripes one after another."""
    trials = int(effort * _TRIALS_FOR_A_PAIR_OF_BITS * problem.page_bits**2)
    search = partial(_search, problem, pim_limit=_PIM_SLACK * cost_of(problem, {STREAM: 0.0}, start))
    found = []
    for number, share in enumerate(_STREAM_SHARES, seed * len(_STREAM_SHARES)):
        relaxed = readings | {STREAM: share * readings[STREAM]}
        rough = search(relaxed, start, trials, number)[1]
        found.append(search(readings, rough, trials, number))
    return _part_close_readers(problem, readings, min(found, key=lambda each: each[0])[1])


def _part_close_readers(problem: Problem, readings: Readings, mapping: Mapping) -> Mapping:
    """Where a matrix row lies in only some PCs, readers that start together all want those.

    So half of the stripes may swap their rows in pairs, which a tile or PIM hardly notices. With more
    ports than readers, those cannot fill the pins anyway, and a stream would lose by it.
    """
    if problem.device.geometry.ports > READERS or not any(reading.readers_apart for reading in readings):
        return mapping
    images, location = mapping.images, mapping.geometry.location
    stripe_bits = sum(not location.get(image, "row") for image in images[: problem.page_bits])
    if stripe_bits <= problem.width_bits:
        return mapping
    above = (image ^ images[problem.width_bits] for image in images[stripe_bits:])
    swapped = Mapping(mapping.geometry, (*images[:stripe_bits], *above))
    close = {replace(reading, drift=SHORT_DRIFT): weight for reading, weight in readings.items()}
    return min(mapping, swapped, key=partial(cost_of, problem, close))


def best_order(problem: Problem, readings: Readings, start: Mapping) -> Mapping:
    """Among the permutations that give each of the paper's levels as many bits on each side as ``start``."""
    return _search(problem, readings, start, _TRIALS_AMONG_PERMUTATIONS, permute=True)[1]
