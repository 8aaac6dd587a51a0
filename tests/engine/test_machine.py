"""Shapes of code that LLVM has failed to compile."""

import ctypes
from typing import get_args

import numpy as np
import pytest

from pfm_sim.engine.llvm.machine import FUNCTION, Effort, Loaded, object_code

# The first of three vectors takes the second's lanes where the third's are negative.
UPDATE = """
define i1 @{name}(ptr noalias %held) {{
  %new_at = getelementptr {vector}, ptr %held, i64 1
  %enable_at = getelementptr {vector}, ptr %held, i64 2
  %old = load {vector}, ptr %held, align 1
  %new = load {vector}, ptr %new_at, align 1
  %enable = load {vector}, ptr %enable_at, align 1
  %signs = icmp slt {vector} %enable, zeroinitializer
  %flags = sext <{lanes} x i1> %signs to {vector}
  %differences = xor {vector} %old, %new
  %changes = and {vector} %flags, %differences
  %next = xor {vector} %old, %changes
  store {vector} %next, ptr %held, align 1
  ret i1 1
}}
"""


@pytest.mark.parametrize("lanes", [2, 4, 8, 16, 32])
@pytest.mark.parametrize("width", [8, 16, 32, 64])
def test_a_vector_of_any_shape_is_updated_in_some_of_its_lanes(lanes, width):
    text = UPDATE.format(name=FUNCTION, lanes=lanes, vector=f"<{lanes} x i{width}>")
    for effort in get_args(Effort):
        block = np.random.default_rng(lanes).integers(-100, 100, (3, lanes), f"int{width}")
        expected = np.where(block[2] < 0, block[1], block[0])
        loaded = Loaded(object_code(text, effort))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(loaded.address)(block.ctypes.data)
        assert block[0].tolist() == expected.tolist(), effort
