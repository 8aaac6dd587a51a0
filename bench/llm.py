"""How good and how quick the composed figures are, and the paper's evaluation."""

from dataclasses import astuple
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from tables import table

from pfm_sim import Machine
from pfm_sim.cli.reproduce import both_means
from pfm_sim.kv_cache import PagedCache
from pfm_sim.llm.plots import plot
from pfm_sim.llm.reproduce import reproduce
from pfm_sw.dispatch import Npu, faster


def random_shape(random, least_mib, most_mib):
    inputs = 32 * int(random.integers(16, 256))
    return int(random.uniform(least_mib, most_mib) * 2**19 / inputs), inputs


def run_and_priced(machine, device, *arguments):
    """A launch's seconds, and the ``Work`` that the dispatcher saw."""
    seen = []
    return machine.launch(*arguments, policy=lambda work: seen.append(work) or device).seconds, seen[0]


def error(machine, device, *arguments):
    seconds, work = run_and_priced(machine, device, *arguments)
    return (work.seconds(np.full(1, float(device == "pim"))) - work.launch) / (seconds - work.launch) - 1


def one_stack():
    """With phases, so that a run's time includes the refresh that it put off, as a composed one does."""
    return Machine(npu=Npu().for_one_stack(), values=False)


def products(random, device):
    machine = one_stack()
    for _ in range(12):
        shape, tokens = random_shape(random, 8, 64), int(random.choice([1, 1, 2, 3, 4, 7, 10]))
        tensor = machine.malloc(shape, "float16")
        yield error(machine, device, "gemv", tensor, np.zeros((tokens, shape[1])))
        tensor.free()


def attention(random):
    for heads, kv_heads, head_dim in [(32, 8, 128), (16, 16, 128), (16, 4, 128), (16, 2, 64)] * 2:
        machine, sequences, context = (
            one_stack(),
            int(random.integers(8, 24)),
            int(random.integers(200, 1500)),
        )
        cache = PagedCache(machine, kv_heads, head_dim, "float16")
        for start, sequence in product(range(0, context, 100), range(sequences)):
            cache.assume(sequence, min(100, context - start))
        yield error(
            machine, "pim", "attention", cache, range(sequences), np.zeros((sequences, heads, head_dim))
        )


def regrets(random):
    """The chosen device's time over the better one's, less one."""
    machine = one_stack()
    for shape in (random_shape(random, 2, 6) for _ in range(3)):
        tensor = machine.malloc(shape, "float16")
        for tokens in (*range(1, 41), 48, 64, 128):
            x = np.zeros((tokens, shape[1]))
            (npu, work), (pim, _) = (
                run_and_priced(machine, side, "gemv", tensor, x) for side in ("npu", "pim")
            )
            yield (pim if faster(work)[0] else npu) / min(npu, pim) - 1


@table
def accuracy(seed="1"):
    random = np.random.default_rng(int(seed))
    yield "composed, without the launch", "cases", "mean error", "worst"
    for name, errors in (
        ("a product in PIM, 8 to 64 MiB, 1 to 10 tokens", products(random, "pim")),
        ("the same on the NPU", products(random, "npu")),
        ("attention in PIM, 8 to 23 sequences grown in turn", attention(random)),
        ("the dispatcher's choice against the better device, 1 to 128 tokens", regrets(random)),
    ):
        sizes = np.abs(list(errors))
        yield name, len(sizes), f"{sizes.mean():.1%}", f"{sizes.max():.1%}"


@cache
def reproduction():
    result = reproduce()
    plot(result, Path(__file__).parents[1] / "docs" / "images" / "reproduce.png")
    return result


@table
def speedups():
    sections = {"latency": "batch 1 and 4", "throughput": "batch 128 to 512", "moe": "MoE block"}
    yield "speed-up", "`ideal`", "`a100`", "paper"
    for row in reproduction().comparisons:
        name = f"{sections.get(row.section, row.section)}: `{row.system}` over `{row.baseline}`"
        means = both_means(row.ideal, row.ideal_geometric), both_means(row.ours, row.geometric)
        yield name + ", best" * (row.statistic == "best"), *means, f"{row.paper:.3g}"


@table
def sensitivities():
    yield "assumption", "batch 1 and 4, over `npu`", "batch 128 to 512, over `npu`", "over `psm`"
    for assumption, *means in map(astuple, reproduction().sensitivities):
        yield assumption, *(both_means(*each) for each in means)


@table
def bandwidth():
    rows = {}
    for row in reproduction().bandwidth:
        cell = f"{100 * row.utilization:.1f} ({100 * row.paper:.1f})"
        rows.setdefault(f"`{row.system}`, {row.side.upper()} side", {})[row.shape] = cell
    yield "bandwidth use, %, ours (paper)", *next(iter(rows.values()))
    yield from ((name, *cells.values()) for name, cells in rows.items())
