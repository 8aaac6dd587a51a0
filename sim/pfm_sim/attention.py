"""One step of decode attention over a paged KV cache: scores and score x V in PIM, softmax on the NPU."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfm_sim.kv_cache import PagedCache
from pfm_sim.operations import Result
from pfm_spec.commands import Command
from pfm_spec.device import BURST_BYTES
from pfm_spec.errors import InputError
from pfm_spec.pim import Op
from pfm_sw.dispatch.policies import check_device
from pfm_sw.kernels.elements import Array, convert, line_elements, operand_type, pad_columns
from pfm_sw.kernels.product import Job, Product

# Assumed, for one stack's share of an A100-class NPU: a fifth of its exponential units, and a hand-over.
SOFTMAX_SCORES_PER_SECOND = 4.8e11
SOFTMAX_LATENCY = 1e-6


@dataclass(frozen=True)
class Attention(Result):
    """The output is float32: ``[sequences, heads, head_dim]``.

    In PIM the phases are the scores and then score x V; on the NPU side, a read for each sequence.
    """

    softmax_seconds: float  # analytical; on the NPU side it is taken to hide under the reads

    @property
    def seconds(self) -> float:
        return super().seconds + self.softmax_seconds

    def to_dict(self) -> dict[str, Any]:
        result = super().to_dict()
        if self.device == "pim":
            scores, values = (phase.commands for phase in self.phases)
            result["softmax"] = {
                "runs_on": "npu",
                "seconds": self.softmax_seconds,
                "score_bytes": BURST_BYTES * scores[Command.RDACC.name],
                "probability_bytes": BURST_BYTES * values[Command.WRGB.name],
            }
        return result


@np.errstate(all="ignore")
def softmax(scores: Array, axis: int) -> Array:
    weights = np.exp(scores - scores.max(axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis, keepdims=True))


@np.errstate(all="ignore")
def attend(queries: Array, keys: Array, values: Array, scale: float) -> Array:
    """Plain NumPy, in the type of ``queries[heads, dim]``, over ``[tokens, kv_heads, dim]``."""
    k, v = (np.ascontiguousarray(each.swapaxes(0, 1)).astype(queries.dtype) for each in (keys, values))
    scores = queries.reshape(len(k), -1, queries.shape[1]) @ k.swapaxes(1, 2)
    return np.asarray(softmax(scores * scale, -1) @ v).reshape(queries.shape)


def decode_attention(
    cache: PagedCache, sequences: Sequence[Hashable], queries: ArrayLike, *, window: int | None = None,
    scale: float | None = None, device: str = "pim",
) -> Attention:  # fmt: skip
    """Attend with ``queries[sequence, head, dim]`` to each sequence's last ``window`` tokens, or to all.

    Query head h uses KV head h // (heads / kv_heads). ``scale`` is by default 1 / sqrt(head_dim).
    """
    q = convert(queries, operand_type(cache.dtype))
    count, heads, dim = q.shape if q.ndim == 3 else (0, 0, 0)
    if not q.size or (count, dim) != (len(sequences), cache.head_dim) or heads % cache.kv_heads:
        wanted = f"({len(sequences)}, a multiple of {cache.kv_heads}, {cache.head_dim})"
        raise InputError(f"queries must have the shape {wanted}, not {q.shape}")
    if window is not None and (not isinstance(window, int | np.integer) or window < 1):
        raise InputError(f"the window must be a positive number of tokens, not {window!r}")
    check_device(device)
    scale = dim**-0.5 if scale is None else float(scale)
    firsts = [
        max(cache.length(sequence) - operator.index(window), 0) if window else 0 for sequence in sequences
    ]
    if device == "pim":
        return _in_pim(cache, list(zip(sequences, firsts, strict=True)), q, scale)
    outputs, phases = [], []
    for sequence, first, query in zip(sequences, firsts, q.astype(np.float32), strict=True):
        outputs.append(attend(query, *cache.read(sequence, first), scale))
        assert cache.last_phase
        phases.append(cache.last_phase)
    return Attention(np.stack(outputs), device, tuple(phases), 0.0)


def _in_pim(cache: PagedCache, spans: list[tuple[Hashable, int]], q: Array, scale: float) -> Attention:
    """The query heads that share a KV head are the tokens of one product, so they share its reads."""
    system, kv_heads, dim = cache.system, cache.kv_heads, cache.head_dim
    keys, values = zip(*(cache.placements(sequence, first) for sequence, first in spans), strict=True)
    tokens = sum(placement.rows for placement in keys)
    head = cache.lines_per_head * line_elements(cache.dtype)
    phases = []

    def multiply(op: Op, jobs: list[Job]) -> list[Array]:
        product = Product(system.device, op, jobs, operand_type(cache.dtype), group=head)
        useful_bytes = tokens * kv_heads * dim * cache.dtype.bits // 8
        phases.append(system.measure(product.streams, side="pim", useful_bytes=useful_bytes))
        return product.outputs()

    by_token = pad_columns(q, head).reshape(len(q), kv_heads, -1, head).swapaxes(1, 2)
    scores = multiply(Op.DOT, [Job(k, x.reshape(len(x), -1)) for k, x in zip(keys, by_token, strict=True)])
    mixed = multiply(Op.AXPY, [Job(v, softmax(s * scale, 1)) for v, s in zip(values, scores, strict=True)])
    output = np.stack([pad_columns(y, head) for y in mixed]).reshape(by_token.shape).swapaxes(1, 2)
    softmax_seconds = SOFTMAX_LATENCY + tokens * q.shape[1] / SOFTMAX_SCORES_PER_SECOND
    return Attention(output[..., :dim].reshape(q.shape), "pim", tuple(phases), softmax_seconds)
