"""Bandwidth that must not depend on what the controller did before."""

import numpy as np
import pytest

from pfm_sim import System


@pytest.mark.slow
@pytest.mark.parametrize("mapping", ["npu", "solved"])
def test_a_stream_stays_at_the_pins_limit_from_any_state(mapping):
    system, rng = System(), np.random.default_rng(1)
    tensor = system.malloc((2000, 4096), "float16", mapping=mapping)
    for _ in range(5):
        tensor.read()
        assert tensor.last_phase.utilization > 0.98
        system.engine.idle(int(rng.integers(100, 9000)))
