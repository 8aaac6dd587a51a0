"""GEMV and its relatives, through the RTL, against NumPy."""

import numpy as np
import pytest

from pfm_sim import reference
from pfm_sim.engine.simulated import Simulated
from pfm_sim.operations import gemv_batch, plan_gemv, run
from pfm_spec.bits import log2
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_spec.pim import Op
from pfm_spec.presets import PRESETS
from pfm_sw.kernels.elements import from_lines, is_integer
from pfm_sw.kernels.product import Product, ProductJob
from pfm_sw.kernels.transfer import read_stream
from pfm_sw.placement import Placement

FLOATS = [DType.float16, DType.bfloat16]


def assert_product(y, x, matrix):
    """Exact for integers; within the worst-case error of float32 sums otherwise."""
    x, matrix = x.astype(np.float64), matrix.astype(np.float64)
    bound = 0 if y.dtype.kind == "i" else (len(matrix) + 2) * 2.0**-24 * (np.abs(x) @ np.abs(matrix))
    assert y.shape == (x @ matrix).shape
    assert (np.abs(y - x @ matrix) <= bound).all()


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if not dtype.encoding])
def test_random_shapes_on_every_design(any_design, dtype, rng, draw, store):
    for tokens, order in zip((1, 2, 3, 4, 7), ("row", "column", "row", "row", "column"), strict=True):
        rows, columns = map(int, rng.integers(1, (70, 700)))
        weights = draw((rows, columns), dtype)
        tensor = store(any_design, weights, dtype, order=order)
        for op, matrix in (("gemm", weights.T), ("gemv_transposed", weights)):
            mixed = is_integer(dtype) and tokens % 2 == 0
            x = draw((tokens, len(matrix)), DType.float16 if mixed else min(dtype, DType.int8))
            for device in ("pim", "npu"):
                result = run(any_design, op, tensor, x, device=device)
                assert result.device == device and result.seconds > 0
                assert result.output.dtype == (np.int64 if x.dtype == np.int8 else np.float32)
                assert_product(result.output, x, matrix)


@pytest.mark.parametrize("mapping", ["solved", "paper", "facil", "ianus", "npu", *["random"] * 4])
def test_any_mapping(tiny, mapping, rng, draw, store, random_mapping):
    if mapping == "random":
        mapping = random_mapping(tiny.device.geometry, rng, log2(tiny.device.geometry.page_bytes // 128))
    rows, columns = map(int, rng.integers((50, 1000), (150, 3000)))
    weights = draw((rows, columns), DType.int8)
    tensor = store(tiny, weights, "int8", mapping=mapping)
    for tokens in (1, 4):
        for op, matrix in (("gemv", weights.T), ("gemv_transposed", weights)):
            x = draw((tokens, len(matrix)), DType.int8)
            assert_product(run(tiny, op, tensor, x).output, x, matrix)


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if not dtype.encoding])
@pytest.mark.parametrize("group", [None, 32, 128, 512])
def test_bit_for_bit(tiny, dtype, group, draw, store, assert_same_bits):
    operand_type = dtype if dtype in FLOATS else DType.float16
    rows, columns = 45, 1100
    weights = draw((rows, columns), dtype, wild=0.002)
    if dtype in FLOATS:
        weights[:3] = (draw((3, columns), dtype).view(np.uint16) & 0x807F).view(weights.dtype)  # subnormal
        weights[3, :40] = 60000 if dtype == DType.float16 else 3e38  # these overflow the type, or float32
    placement = store(tiny, weights, dtype).placement
    groups = -(-columns // (group or columns))
    for op, shape, expect in ((Op.DOT, (columns,), reference.dot), (Op.AXPY, (rows, groups), reference.axpy)):
        x = np.stack([draw(shape, operand_type, wild) for wild in (0, 0, 0.002, 0.02, 0)])
        product = Product(tiny.device, op, [ProductJob(placement, x)], operand_type, group=group)
        tiny.measure(product.streams, side="pim", useful_bytes=placement.useful_bytes)
        [y] = product.outputs()
        assert np.isfinite(y[0]).mean() > 0.5
        for token in range(len(x)):
            assert_same_bits(y[token], expect(weights, x[token], dtype, product.order(0, token), group))


@pytest.mark.parametrize("group", [32, 64, 96, 128, 256, 768, 1000])
def test_int4_with_group_scales(tiny, group, rng, draw, store):
    weights = draw((37, 1000), DType.int4)
    scales = rng.uniform(0.01, 0.1, (37, -(-1000 // group))).astype(np.float16)
    real = weights * scales.astype(np.float64).repeat(group, axis=1)[:, :1000]
    tensor, stored_scales = store(tiny, weights, "int4"), store(tiny, scales, "float16")
    for op, matrix in (("gemv", real.T), ("gemv_transposed", real)):
        for x in (draw((2, len(matrix)), DType.float16), draw((len(matrix),), DType.int8)):
            for device, table in (("pim", scales), ("pim", stored_scales), ("npu", scales)):
                result = run(tiny, op, tensor, x, table, group_size=group, device=device)
                assert_product(result.output, x, matrix)
                assert len(result.phases) == 1 + (table is stored_scales)


def test_nothing_leaks_between_rows_tensors_or_launches(tiny, draw, store):
    poison = np.full((5, 100), np.nan, np.float16)
    weights = draw((5, 100), DType.float16)
    weights[2, 7] = np.inf
    before, tensor, after = (store(tiny, values, "float16") for values in (poison, weights, poison))
    x, clean = draw((100,), DType.float16), np.arange(5) != 2
    for op, operand in (("gemv", x), ("gemv_transposed", x[:5])):
        assert np.isnan(run(tiny, op, before, operand).output).all()
    run(tiny, "exp", after, out=after)
    assert_product(run(tiny, "gemv", tensor, x).output[clean], x, weights[clean].T)
    assert np.isfinite(run(tiny, "gemv_transposed", tensor, x[:5]).output).sum() == 99
    outputs = gemv_batch(tiny, [(before, x), (tensor, x), (after, x)]).output
    assert_product(outputs[1][clean], x, weights[clean].T)


def test_a_batch_may_repeat_tensors_and_mix_shapes(tiny, draw, store):
    matrices = [draw(shape, DType.int8) for shape in ((8, 256), (8, 256), (100, 900))]
    tensors = [store(tiny, matrix, "int8") for matrix in matrices]
    picks = [0, 1, 2, 0, 2, 2]
    xs = [draw((1 + n % 3, matrices[pick].shape[1]), DType.int8) for n, pick in enumerate(picks)]
    result = gemv_batch(tiny, [(tensors[pick], x) for pick, x in zip(picks, xs, strict=True)])
    for y, x, pick in zip(result.output, xs, picks, strict=True):
        assert_product(y, x, matrices[pick].T)


@pytest.mark.parametrize("options", [{"single_bank": True}, {}])
def test_streams_can_be_sent_again(tiny, options, draw, store):
    weights, x = draw((64, 1024), DType.int8), draw((1024,), DType.int8)
    gemv = plan_gemv(tiny, [(store(tiny, weights, "int8", rank=1), x)], **options)
    for _ in range(2):
        gemv.measure()
        assert_product(gemv.outputs()[0], x, weights.T)


@pytest.mark.parametrize("transposed", [False, True])
def test_beside_npu_traffic_and_back_pressure(any_design, transposed, draw, store):
    weights, x = draw((600, 600), DType.int8), draw((3, 600), DType.int8)
    tensor = store(any_design, weights, "int8")
    gemv, reads = plan_gemv(any_design, [(tensor, x)], transposed=transposed), read_stream(tensor.placement)
    reads.busy_cycles, reads.period_cycles = 50, 170
    any_design.engine.stall(0.3, 1)
    any_design.measure([*gemv.streams, reads], side="pim", useful_bytes=gemv.useful_bytes)
    assert_product(gemv.outputs()[0], x, weights if transposed else weights.T)
    np.testing.assert_array_equal(from_lines(reads.data, 600, 600, DType.int8), weights)


def test_integer_sums_never_wrap(tiny):
    jobs = [ProductJob(Placement(1 << 17, 1, DType.int8, ()), np.full((1, 1 << 17, 1), -128, np.int8))]
    with pytest.raises(InputError, match="overflow"):
        Product(tiny.device, Op.AXPY, jobs, DType.int8)
    tensor = tiny.malloc((1, 1 << 17), "int8")
    tensor.write(np.full(tensor.shape, -128))
    assert run(tiny, "gemv", tensor, np.full(1 << 17, -128)).output == 1 << 31


@pytest.mark.parametrize("rows", [40, 72, 120])
def test_partly_filled_stripes_cost_only_their_share_and_load_no_operand_twice(tiny, rows):
    whole, ragged = (
        run(tiny, "gemv", tiny.malloc((each, 2048), "float16"), np.ones(2048)).phase.commands
        for each in (128, rows)
    )
    assert ragged["MAC"] * 128 == whole["MAC"] * rows
    assert ragged["WRGB"] == whole["WRGB"]


def test_four_tokens_share_one_read(tiny, draw, store):
    tensor = store(tiny, draw((512, 512), DType.float16), "float16")
    one, four = (run(tiny, "gemm", tensor, draw((tokens, 512), DType.float16)) for tokens in (1, 4))
    assert one.phase.commands["MAC"] == four.phase.commands["MAC"]
    assert four.seconds < 2 * one.seconds


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"),
    [
        ("gemv", [np.ones(63)], {}, "x must have the shape"),
        ("gemv", [np.ones((0, 64))], {}, "x must have the shape"),
        ("gemv", [np.full(64, 200)], {}, "int8 cannot hold 200"),
        ("gemv", [np.full(64, 1e9)], {}, "float16 cannot hold"),
        ("gemv", [np.ones(64, complex)], {}, "real numbers"),
        ("gemv", [], {}, "takes"),
        ("gemv", [np.ones(64)], {"axis": 0}, "takes"),
        ("gemv", [np.ones(64), np.ones((4, 4))], {}, "multiple of 32"),
        ("gemv", [np.ones(64), np.ones((4, 3))], {}, "give group_size"),
        ("gemv", [np.ones(64), np.ones((5, 2))], {}, "scales must have"),
        ("gemv", [np.ones(64)], {"device": "gpu"}, "unknown device"),
        ("softmax", [], {}, "unknown operation"),
        ("gelu", [], {}, "needs float16"),
        ("add", [np.ones(3)], {}, "does not broadcast"),
        ("sum", [], {"axis": 2}, "axis"),
    ],
)
def test_bad_arguments(tiny, op, operands, options, message):
    with pytest.raises(InputError, match=message):
        run(tiny, op, tiny.malloc((4, 64), "int8"), *operands, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "wide", "narrow"), [(256, 6144, 1024), (256, 8192, 512), (128, 4096, 256)])
def test_a_narrow_panel_adds_only_its_own_partial_sums(rows, wide, narrow):
    def result_bursts(columns):
        system = Simulated(PRESETS["hbm2e"], values=False)
        tensor = system.malloc((rows, columns), "float16")
        return run(system, "gemv", tensor, np.ones(columns), device="pim").phase.commands["RDACC"]

    assert result_bursts(wide + narrow) <= result_bursts(wide) + result_bursts(narrow)
