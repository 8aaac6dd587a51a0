"""The PIM tables of docs/pim.md, docs/formats.md and docs/attention.md, on the default device."""

import numpy as np
from tables import table

from pfm_sim import System
from pfm_sim.engine.simulated import Simulated
from pfm_sim.measure.attention_run import run_attention
from pfm_sim.operations import run
from pfm_spec.presets import DEFAULT_PRESET, PRESETS

# Outputs and inputs of layers of DeepSeek, Gemma, GLM, GPT-2, GPT-OSS, Kimi, Llama, MiniMax, Mistral,
# Mixtral, Nemotron, Phi-3 and Qwen.
LAYERS = [
    (6144, 4096), (4096, 4096), (4096, 14336), (4608, 3584), (3584, 3584), (5120, 8192), (10240, 5120),
    (9216, 3072), (3072, 8192), (4096, 2560), (2560, 10240), (5120, 2880), (2880, 4096), (5760, 2880),
    (4096, 7168), (7168, 2048), (16384, 2048), (2048, 8192), (17920, 1536), (1536, 8960), (2816, 2048),
    (2048, 1408), (1536, 2048), (2048, 768), (3072, 2048),
    (256, 6144), (256, 7168), (384, 7168), (768, 3072), (1024, 2048), (1408, 2816), (1856, 2688),
    (2048, 2048), (2048, 2816), (2048, 4096), (2048, 10944), (2112, 7168), (2304, 768), (2560, 2048),
    (2624, 6144), (2688, 1856), (2688, 3712), (2688, 4096), (2816, 704), (2816, 2112), (2816, 4096),
    (2816, 8192), (2880, 2880), (3072, 768), (3072, 1536), (3072, 3072), (3072, 4096), (3072, 6144),
    (3648, 2048), (3712, 2688), (4096, 512), (4096, 1536), (4096, 2048), (4096, 6144), (4096, 8192),
    (4224, 2816), (4608, 2688), (5120, 2048), (5120, 5120), (5120, 6144), (5632, 2048), (6144, 2048),
    (7168, 5120), (8192, 1536), (8192, 2816), (8192, 3072), (9216, 2048), (9216, 2816), (9216, 4096),
    (10304, 2688), (12288, 1536), (12288, 2048), (16384, 512), (24576, 1536), (28672, 512), (32768, 512),
    (50257, 768),
]  # fmt: skip
MIB = 1 << 20


def _machine():
    """Values would change no cycle."""
    return Simulated(PRESETS[DEFAULT_PRESET], values=False)


def _after_a_read(system, tensor, op, *arguments, **options):
    """As in ``pfm run``, PIM follows the NPU's traffic at once."""
    run(system, "look_up", tensor, np.arange(min(tensor.rows, 256)), device="npu")
    return run(system, op, tensor, *arguments, device="pim", **options)


def _partial_sums(phase, outputs):
    return 8 * phase.commands["RDACC"] / outputs  # words in a burst


@table(exact=True)
def operations():
    system = _machine()

    def row(name, tensor, *arguments, **options):
        result = _after_a_read(system, tensor, *arguments, **options)
        return (
            name,
            f"{result.seconds * 1e6:.2f}",
            f"{result.phase.gbps:.0f}",
            f"{result.phase.utilization:.3f}",
        )

    def stored(dtype="float16", **options):
        return system.malloc((4096, 4096), dtype, **options)

    square, x, scales = stored(), np.ones(4096), np.ones((4096, 32))
    yield "4096x4096 float16 unless stated", "us", "GB/s", "of the bound"
    yield row("GEMV", square, "gemv", x)
    for tokens in (2, 4, 8):
        yield row(f"GEMM, {tokens} tokens", square, "gemm", np.ones((tokens, 4096)))
    yield row("GEMM, 4 tokens, solved for 4", stored(tokens=4), "gemm", np.ones((4, 4096)))
    yield row("transposed GEMV", square, "gemv_transposed", x)
    yield row("GEMV int8", stored("int8"), "gemv", x.astype(np.int8))
    yield row("GEMV int4, with `scales=` for groups of 128", stored("int4"), "gemv", x, scales)
    for op in ("sum", "max"):
        yield row(f"{op} of each row", square, op, axis=1)
    other = square.like()
    yield row("add, in place", other, "add", square, out=other)
    yield row("GELU", square, "gelu", out=other)


def _lone_product(system, shape, tile, launch=_after_a_read):
    tensor = system.malloc(shape, "float16", tile=tile)
    phase = launch(system, tensor, "gemv", np.ones(shape[1])).phase
    tensor.free()
    return phase.utilization, _partial_sums(phase, shape[0])


def _shares(stack_counts):
    """A stack's share of each layer, where that is 3 to 16 MiB."""
    shapes = {(-(-outputs // stacks), inputs): 0 for outputs, inputs in LAYERS for stacks in stack_counts}
    return [shape for shape in shapes if 3 * MIB <= 2 * shape[0] * shape[1] <= 16 * MIB]


@table(exact=True)
def lone():
    def at_once(system, tensor, op, x):
        return run(system, op, tensor, x, device="pim")

    yield (
        "float16 matrices",
        "tile",
        "least",
        "median",
        "most",
        "least on an idle stack",
        "partial sums an output, median",
    )
    tuned = _shares((1, 5))
    for kind, shapes in (("tuned on", tuned), ("held out", [x for x in _shares((6, 8)) if x not in tuned])):
        for name, tile in (("any", None), ("told 64x512", (64, 512))):
            system = _machine()
            shares, sums = np.transpose([_lone_product(system, shape, tile) for shape in shapes])
            idle = min(_lone_product(_machine(), shape, tile, at_once)[0] for shape in shapes)
            spread = (f"{share:.3f}" for share in (min(shares), np.median(shares), max(shares), idle))
            yield f"{len(shapes)} {kind}", name, *spread, f"{np.median(sums):.0f}"


@table(exact=True)
def formats():
    shapes, system = [(8192, 4096), (4096, 8192), (6554, 5120), (11650, 2880)], _machine()

    def share(dtype, rows, columns):
        tensor = system.malloc((rows, columns), dtype)
        phase = _after_a_read(system, tensor, "gemv", np.ones(columns)).phase
        tensor.free()
        return f"{phase.utilization:.3f}"

    yield "inputs", *(columns for _, columns in shapes)
    yield "`float8_e4m3`", *(share("float8_e4m3", rows // 2, columns) for rows, columns in shapes)
    yield "`float8_block`", *(share("float8_block", rows // 2, columns) for rows, columns in shapes)
    for dtype in ("mxfp4", "nvfp4", "uint4"):
        yield f"`{dtype}`", *(share(dtype, *shape) for shape in shapes)


@table(exact=True)
def attention():
    system = System()
    yield "head size 128", "scores us", "score x V us", "softmax us", "NPU read us", "speed-up"
    for heads, kv_heads, contexts in (
        (32, 8, [4096]),
        (32, 32, [4096]),
        (64, 8, [2048]),
        (32, 8, [3000, 700, 90]),
    ):
        result = run_attention(system, heads, kv_heads, 128, contexts)
        assert result.verified
        times = (
            *(phase.seconds for phase in result.pim.phases),
            result.pim.softmax_seconds,
            result.npu.seconds,
        )
        yield (
            f"{heads} / {kv_heads} heads, {contexts}",
            *(f"{t * 1e6:.2f}" for t in times),
            f"{result.speedup:.2f}",
        )
