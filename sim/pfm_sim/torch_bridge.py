"""Run an unmodified PyTorch model with its matrices in PFM memory. Needs the ``torch`` extra."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from pfm_sim.torch_attention import PfmCache
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_sw.dispatch import Policy, faster
from pfm_sw.runtime import Result, Runtime, Tensor


@dataclass(frozen=True)
class Call:
    name: str
    tokens: int
    device: str
    seconds: float  # on a System, the memory's alone


@dataclass
class Bridge:
    system: Runtime
    policy: Policy
    model: Any = field(repr=False)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)

    def new_cache(self) -> PfmCache:
        """A KV cache in the stacks. With it as the model's ``cache``, decode attention is launched too."""
        return PfmCache(self.model, self.system, self.launch)

    def launch(self, name: str, tokens: int, *arguments: Any, **options: Any) -> Result:
        result = self.system.launch(*arguments, policy=self.policy, name=name, **options)
        self.calls.append(Call(name, tokens, result.device, result.seconds))
        return result


class ResidentWeight:
    """Takes a parameter's place in its module, and turns the products that use it into launches."""

    def __init__(self, bridge: Bridge, name: str, parameter: Any, inputs_first: bool) -> None:
        self._bridge, self._name, self._inputs_first = bridge, name, inputs_first
        self.shape, self.dtype, self.device = parameter.shape, parameter.dtype, parameter.device

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "embedding":
            return args[1]._look_up(args[0])
        if name == "linear":
            bias = args[2] if len(args) > 2 else (kwargs or {}).get("bias")
            return args[1]._multiply(args[0], bias, inputs_first=False)
        if name == "addmm" and not kwargs:
            return args[2]._multiply(args[1], args[0], inputs_first=True)
        if name in ("matmul", "__matmul__") and isinstance(args[1], cls):
            return args[1]._multiply(args[0], None, inputs_first=True)
        raise InputError(
            f"the model calls {name} on a matrix in PFM memory, which offers only products and look-ups"
        )

    def _multiply(self, x: Any, bias: Any, inputs_first: bool) -> Any:
        if inputs_first != self._inputs_first:
            raise InputError(
                f"the model multiplies by the transpose of {self._name}, which the bridge does not do"
            )
        bridge, tensor = self._bridge, self._bridge.tensors[self._name]
        rows = x.detach().reshape(-1, x.shape[-1]).float().numpy()
        y = np.zeros((0, tensor.shape[0]), np.float32)
        if len(rows):
            y = bridge.launch(self._name, len(rows), "gemv", tensor, rows).output
        product = torch.from_numpy(y).reshape(*x.shape[:-1], tensor.shape[0])
        return (product if bias is None else product + bias).to(x.dtype)

    def _look_up(self, ids: Any) -> Any:
        table = self._bridge.tensors[self._name]
        rows = self._bridge.system.launch("look_up", table, ids.numpy()).output
        return torch.from_numpy(rows.astype(np.float32)).to(self.dtype)


class ResidentExperts:
    """Takes the place of a parameter that stacks a layer's experts."""

    def __init__(self, experts: list[ResidentWeight]) -> None:
        self._experts = experts

    def __getitem__(self, expert: Any) -> ResidentWeight:
        return self._experts[int(expert)]


def move_to_pfm(
    model: Any, system: Runtime, *, dtype: str | None = None, tokens: int = 1, policy: Policy = faster
) -> Bridge:
    """Move every linear layer and expert into ``system``, in place, and drop PyTorch's copy.

    An embedding table that is tied to a linear layer goes with it. Weights are rounded to ``dtype``:
    bfloat16 where they have that type already, otherwise float16. ``tokens`` is the batch to solve the
    mappings for. If this fails, the model and the system are left as they were.
    """
    if dtype is not None and DType.parse(dtype).bits != 16:
        raise InputError(f"the bridge holds weights as float16 or bfloat16, not {dtype}")
    bridge, stand_ins = Bridge(system, policy, model), dict[int, Any]()

    def move(name: str, parameter: Any, inputs_first: bool) -> ResidentWeight:
        values = (parameter.T if inputs_first else parameter).detach().float().numpy()
        stored_as = dtype or ("bfloat16" if parameter.dtype == torch.bfloat16 else "float16")
        bridge.tensors[name] = system.malloc(values.shape, stored_as, tokens=tokens)
        bridge.tensors[name].write(values)
        return ResidentWeight(bridge, name, parameter, inputs_first)

    try:
        for name, (parameter, inputs_first) in _matrices(model).items():
            if parameter.ndim == 2:
                stand_in: Any = move(name, parameter, inputs_first)
            else:
                stand_in = ResidentExperts(
                    [move(f"{name}.{n}", one, inputs_first) for n, one in enumerate(parameter)]
                )
            stand_ins[id(parameter)] = stand_in
    except BaseException:
        for tensor in bridge.tensors.values():
            tensor.discard()
        raise
    for module in model.modules():
        if hasattr(module, "is_transposed"):
            module.config._experts_implementation = "eager"  # one expert at a time, so each is dispatched
        for name, parameter in list(module.named_parameters(recurse=False)):
            if id(parameter) in stand_ins:
                delattr(module, name)
                setattr(module, name, stand_ins[id(parameter)])
    return bridge


def _matrices(model: Any) -> dict[str, tuple[Any, bool]]:
    """Each distinct parameter to move, and whether it is stored as inputs x outputs."""
    found: dict[int, tuple[str, tuple[Any, bool]]] = {}
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(path, recurse=False):
            if isinstance(module, torch.nn.Linear | Conv1D) and parameter.ndim == 2:
                inputs_first = isinstance(module, Conv1D)
            elif parameter.ndim == 3 and type(module).__name__.endswith("Experts"):
                if not hasattr(module, "is_transposed"):
                    raise InputError(
                        f"{name}: {type(module).__name__} does not run its experts one at a time"
                    )
                inputs_first = module.is_transposed
            else:
                continue
            if (
                not parameter.is_floating_point()
                or parameter.element_size() < 2
                or parameter.device.type != "cpu"
            ):
                raise InputError(
                    f"{name} is {parameter.dtype} on {parameter.device}: load it unquantised, on the CPU"
                )
            found.setdefault(id(parameter), (name, (parameter, inputs_first)))
    if not found:
        raise InputError("the model has no linear layers left to move")
    return dict(found.values())
