"""Operations on tensors in memory, in the PIM units or on the NPU side. See docs/pim.md."""

from typing import TYPE_CHECKING, Any

from pfm_sim.operations import lanewise, products, reductions
from pfm_sim.operations.products import Gemv, gemv_batch, plan_gemv
from pfm_sim.operations.result import Result
from pfm_sim.tensor import Tensor
from pfm_spec.errors import InputError
from pfm_sw.dispatch.policies import check_device

if TYPE_CHECKING:
    from pfm_sim.system import System

__all__ = ["OPERATIONS", "Gemv", "Result", "gemv_batch", "plan_gemv", "run"]

# Each operation's implementation, the operands that it needs, and what else it takes, by position or name.
_TABLE: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(products.NAMES, (products.run, ("x",), ("scales", "group_size"))),
    **dict.fromkeys(("add", "mul"), (lanewise.run, ("other",), ("out",))),
    **dict.fromkeys(("relu", "gelu", "silu", "exp"), (lanewise.run, (), ("out",))),
    **dict.fromkeys(("sum", "max"), (reductions.run, (), ("axis",))),
}
OPERATIONS = tuple(_TABLE)


def check_operation(op: str) -> None:
    if op not in OPERATIONS:
        raise InputError(f"unknown operation {op!r}: use one of {', '.join(OPERATIONS)}")


def run(
    system: "System", op: str, tensor: Tensor, *operands: Any, device: str = "pim", **options: Any
) -> Result:
    """Run ``op`` on one side. The NPU side's time is that of its memory traffic alone."""
    check_operation(op)
    check_device(device)
    implementation, needed, optional = _TABLE[op]
    names = needed + optional
    given = dict(zip(names, operands, strict=False))
    arguments = given | options
    if len(arguments) != len(operands) + len(options) or not set(needed) <= arguments.keys() <= set(names):
        usage = ", ".join(["tensor", *needed, *(f"{name}=None" for name in optional)])
        raise InputError(f"{op} takes ({usage})")
    products.check_tensors(
        system, tensor, *(value for value in arguments.values() if isinstance(value, Tensor))
    )
    result: Result = implementation(op, tensor, device, **arguments)
    return result
