"""The main job: one copy of a tensor, read by the NPU and multiplied in PIM, with both checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfm_sim.energy import DEFAULT_TABLE, Energy, EnergyTable, energy_of
from pfm_sim.engine.phase import Phase
from pfm_sim.engine.simulated import Simulated
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_spec.support.output import whole_file
from pfm_spec.support.tabular import Tabular
from pfm_sw.kernels.elements import Array, convert, holds_integers, is_integer, operand_type, real_array
from pfm_sw.kernels.transfer import Tile, check_pattern
from pfm_sw.runtime import Tensor
from pfm_sw.solver.solve import MappingLike

_CHECKED_AT_ONCE = 1 << 18  # weights; their float64 copy stays in the processor's cache


@dataclass(frozen=True)
class TensorRun(Tabular):
    tensor: Tensor = field(repr=False)  # still allocated
    engine: str
    mapping: list[dict[str, Any]] = field(repr=False)
    write: Phase
    npu: Phase
    pim: Phase
    readback: Array = field(repr=False)
    y: Array = field(repr=False)
    wrong_weights: int  # elements of the read-back whose bits differ
    wrong_outputs: int  # elements of y that differ by more than summing in float32 can explain

    @property
    def verified(self) -> bool:
        return not (self.wrong_weights or self.wrong_outputs)

    @property
    def phases(self) -> dict[str, Phase]:
        return {"write": self.write, "npu": self.npu, "pim": self.pim}

    def energy(self, table: EnergyTable = DEFAULT_TABLE) -> dict[str, Energy]:
        return {name: energy_of(phase.device, [phase], table) for name, phase in self.phases.items()}

    def to_dict(self, table: EnergyTable = DEFAULT_TABLE) -> dict[str, Any]:
        energy = self.energy(table)
        return {
            "verified": self.verified,
            "device": self.write.device.name,
            "engine": self.engine,
            "shape": list(self.tensor.shape),
            "dtype": self.tensor.dtype.name,
            "mapping": self.mapping,
            **{
                name: phase.to_dict() | {"energy": energy[name].to_dict()}
                for name, phase in self.phases.items()
            },
        }

    def records(self) -> list[dict[str, Any]]:
        return [{"phase": name} | phase.to_dict() for name, phase in self.phases.items()]

    def save(self, path: str | Path) -> None:
        """NumPy's files have no bfloat16 or 8-bit floats, so those are saved as float32, which is exact."""
        foreign = self.tensor.dtype in (DType.bfloat16, DType.float8_e4m3)
        readback = self.readback.astype(np.float32) if foreign else self.readback
        with whole_file(Path(path)) as partial, partial.open("wb") as file:
            np.savez(file, readback=readback, y=self.y)


def run_tensor(
    system: Simulated, weights: ArrayLike, x: ArrayLike, dtype: str | DType, *,
    mapping: MappingLike = "solved", pattern: str = "stream", rank: int | None = None,
    tile: Tile | str | None = None,
) -> TensorRun:  # fmt: skip
    """Allocate, write ``weights``, read them back in ``pattern``, and compute ``x @ weights.T`` in PIM."""
    check_pattern(pattern)
    weights, x = real_array(weights), real_array(x)
    if x.ndim not in (1, 2) or x.shape[-1:] != weights.shape[-1:] or not x.size:
        inputs = weights.shape[-1] if weights.ndim else "inputs"
        raise InputError(f"the input must have the shape ({inputs},) or (tokens, {inputs}), not {x.shape}")
    tokens = x.size // x.shape[-1]
    tensor = system.malloc(weights.shape, dtype, mapping=mapping, tokens=tokens, rank=rank, tile=tile)
    try:
        given, weights = weights, convert(weights, tensor.dtype)
        # Scales are chosen once, from the weights as they were given.
        write = tensor.write(given if tensor.dtype.scaling else weights)
        readback = tensor.read(pattern)
        npu, product = tensor.last_phase, system.launch("gemv", tensor, x, device="pim")
    except BaseException:
        tensor.discard()
        raise
    pim, y = product.phase, product.output
    bits = f"u{weights.itemsize}"
    wrong_weights = int(np.count_nonzero(readback.view(bits) != weights.view(bits)))
    wrong_outputs = count_wrong_outputs(weights, x, y, tensor.dtype)
    return TensorRun(
        tensor,
        system.engine.name,
        tensor.describe_mapping(),
        write,
        npu,
        pim,
        readback,
        y,
        wrong_weights,
        wrong_outputs,
    )


@np.errstate(all="ignore")
def count_wrong_outputs(weights: Array, x: Array, y: Array, dtype: DType) -> int:
    """Against NumPy in float64. Integers must be exact; floats may differ by float32's rounding."""
    exact = is_integer(dtype) and holds_integers(x)
    columns = weights.shape[-1]
    operand = x if exact else convert(x, operand_type(dtype))
    operand = operand.reshape(-1, columns).astype(np.float64)
    matrix, got = weights.reshape(-1, columns), y.reshape(len(operand), -1)
    # A product is rounded at the tree's levels, then once for each later burst that joins its sum.
    roundings = 0 if exact else 16 + columns / 16
    limits, wrong, step = np.finfo(np.float32), 0, max(1, _CHECKED_AT_ONCE // columns)
    for first in range(0, len(matrix), step):
        rows, part = matrix[first : first + step].astype(np.float64), got[:, first : first + step]
        expected, magnitude = operand @ rows.T, np.abs(operand) @ np.abs(rows).T
        bound = roundings * (magnitude * float(limits.eps) / 2 + 16 * float(limits.smallest_subnormal))
        overflowed = ~np.isfinite(part) & ~(magnitude <= limits.max)
        close = np.isfinite(expected) & (np.abs(part - expected) <= bound)
        wrong += int(np.count_nonzero(~(close | overflowed)))
    return wrong
