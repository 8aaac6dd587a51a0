import numpy as np
import pytest

from pfm_sim.system import System
from pfm_spec.device_file import override
from pfm_spec.dtypes import DType
from pfm_spec.presets import PRESETS
from pfm_sw.kernels.elements import is_integer, numpy_type, random_elements

# Each design costs an RTL build, so three devices share all the features between them.
DESIGNS = {
    "per-bank": {},
    "per-group-with-modes": {"per": "bank_group", "mode_switch_ns": 40.0, "power_limit": 0.7},
    "per-channel-bit-serial": {"per": "pseudo_channel", "bit_serial": True, "token_ns": 0.25},
}


@pytest.fixture(
    params=[
        name if not unit else pytest.param(name, marks=pytest.mark.slow) for name, unit in DESIGNS.items()
    ]
)
def any_design(request):
    with System(override(PRESETS["tiny"], {"unit": DESIGNS[request.param]})) as system:
        yield system


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.fixture
def draw(rng):
    """Random elements. ``wild`` is the share of floats that are special or have a random exponent."""

    def draw(shape, dtype, wild=0.0):
        values = random_elements(rng, shape, dtype)
        if not is_integer(dtype):
            infinity = 0x7C00 if dtype == DType.float16 else 0x7F80
            special = np.array([0, 1, 2, 0x7F, infinity - 1, infinity, infinity + 1], np.uint16)
            bits = np.where(
                rng.random(shape) < 0.5, rng.choice(special, shape), rng.integers(0, 1 << 15, shape)
            )
            bits = (bits | rng.integers(0, 2, shape) << 15).astype(np.uint16).view(numpy_type(dtype))
            values = np.where(rng.random(shape) < wild, bits, values)
        return values

    return draw


@pytest.fixture
def store():
    def store(system, values, dtype, **options):
        tensor = system.malloc(values.shape, dtype, **options)
        tensor.write(values)
        return tensor

    return store


@pytest.fixture
def assert_same_bits():
    """Equal bit for bit, except that any NaN matches any other."""

    def check(actual, expected):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        with np.errstate(all="ignore"):
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_array_equal(actual, expected)
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(actual)].all()

    return check
