"""A tensor: allocated by PFMMalloc in one stack or cut over all, and written and read through the ports."""

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pfm_spec.bits import ceil_div
from pfm_spec.dtypes import DType
from pfm_spec.errors import InputError
from pfm_sw.bus import Lines, Stream, empty_lines
from pfm_sw.kernels import scaled
from pfm_sw.kernels.elements import Array, from_lines, real_array, to_lines
from pfm_sw.kernels.transfer import Tile, read_stream, write_stream
from pfm_sw.memory import Allocation
from pfm_sw.memory.panels import is_transposed, matrix_shape
from pfm_sw.placement import Placement, lines_in_row
from pfm_sw.runtime.platform import Platform
from pfm_sw.runtime.result import Result
from pfm_sw.runtime.stage import Stage, Steps
from pfm_sw.solver.mapping_file import to_fields
from pfm_sw.solver.problem import Usage, parse_tile
from pfm_sw.solver.solve import MappingLike


@dataclass(frozen=True, eq=False)
class Shard:
    """The rows of a tensor's matrix that one stack holds."""

    stack: int
    rows: slice
    allocation: Allocation
    placement: Placement


class Tensor:
    """Memory holds it as a matrix along its contiguous dimension: the last, or in column order the first.

    So a column-major matrix is stored as its transpose. That matrix's rows are cut evenly over the stacks,
    unless ``stack`` names one for them all. Every call waits for the launches that it must follow.
    """

    def __init__(
        self, system: Platform, shape: Sequence[int] | int, dtype: str | DType, *,
        mapping: MappingLike = "solved", tokens: int = 1, rank: int | None = None, order: str = "row",
        tile: Tile | str | None = None, stack: int | None = None, one_reader: bool = False,
    ) -> None:  # fmt: skip
        self.system, self.shape, self.order, self.rank = system, checked_shape(shape), order, rank
        self.dtype, self.transposed = DType.parse(dtype), is_transposed(order) and len(self.shape) > 1
        self.rows, self.columns = matrix_shape(self.shape, self.transposed)
        stacks, usage = (
            range(system.npu.stacks),
            Usage(tokens, transposed=self.transposed, tile=parse_tile(tile), one_reader=one_reader),
        )
        self.tile = usage.tile
        if stack is not None and (isinstance(stack, bool) or stack not in stacks):
            raise InputError(f"stack must be from 0 to {stacks[-1]}, not {stack!r}")
        homes = stacks if stack is None else [stack]
        each = ceil_div(self.rows, len(homes))
        cuts = [slice(first, min(first + each, self.rows)) for first in range(0, self.rows, each)]
        self._allocate(
            dict(zip(homes, cuts, strict=False)),
            lambda home, rows: system.allocators[home].allocate(
                rows.stop - rows.start, self.columns, self.dtype, mapping, usage, rank
            ),
        )

    def _allocate(self, cuts: dict[int, slice], allocate: Callable[[int, slice], Allocation]) -> None:
        self.last_phase: Any = None
        self.is_written, self._shards = False, []
        with ExitStack() as whole:
            for stack, rows in cuts.items():
                allocator = self.system.allocators[stack]
                whole.enter_context(allocator.all_or_nothing())
                allocation = allocate(stack, rows)
                self._shards.append(Shard(stack, rows, allocation, allocator.placement(allocation)))

    def __repr__(self) -> str:
        return f"Tensor({'x'.join(map(str, self.shape))}, {self.dtype.name})"

    def like(self) -> "Tensor":
        """A new, unwritten tensor of the same shape and type, in the same banks as far as it can be."""
        other, own = copy.copy(self), {shard.stack: shard for shard in self.shards}
        other._allocate(
            {stack: shard.rows for stack, shard in own.items()},
            lambda stack, _: self.system.allocators[stack].allocate_like(
                own[stack].allocation, same_banks=True
            ),
        )
        return other

    @property
    def is_freed(self) -> bool:
        return self._shards[0].allocation not in self.system.allocators[self._shards[0].stack]

    def check_alive(self) -> None:
        if self.is_freed:
            raise InputError("use after free: the tensor has been freed")

    @property
    def shards(self) -> list[Shard]:
        self.check_alive()
        return self._shards

    @property
    def placement(self) -> Placement:
        """Where its bytes are, for requests of the caller's own. It must lie in one stack."""
        if len(self.shards) > 1:
            raise InputError(
                f"{self} is cut over {len(self.shards)} stacks: each of its shards has a placement"
            )
        self.clear_if_unwritten()
        self.system.queue.settle(self)
        return self.shards[0].placement

    def clear_if_unwritten(self) -> None:
        """Before anything reads it, so that it never shows a freed tensor's bytes."""

        def clear() -> Steps[Result]:
            if not (self.is_written or self.is_freed):
                yield from self._store(empty_lines(self.rows * lines_in_row(self.columns, self.dtype)))
            return Result(self)

        if self.system.values and not self.is_written:
            self.system.queue.add("clear", clear(), writes=[self])

    def write(self, array: ArrayLike) -> Any:
        """Returns the timed phase. Floats are rounded; what the type cannot hold is refused."""
        values = real_array(array)
        if values.shape != self.shape:
            raise InputError(
                f"cannot write an array of shape {values.shape} to a tensor of shape {self.shape}"
            )
        self._run("write", self._store(self.lines_of(values)), writes=[self])
        return self.last_phase

    def write_quantized(
        self,
        codes: ArrayLike,
        scales: ArrayLike,
        zero_points: ArrayLike | None = None,
        tensor_scale: float = 1.0,
    ) -> Any:
        """For a scaled type: store these codes and each group's scale, in place of choosing them."""
        if not self.dtype.scaling or self.transposed:
            raise InputError(
                f"write_quantized needs mxfp4, nvfp4, uint4 or float8_block in row order, not {self}"
            )
        given = [real_array(each) for each in (codes, scales, zero_points) if each is not None]
        if given[0].shape != self.shape or any(not x.size or x.shape[:-1] != self.shape[:-1] for x in given):
            raise InputError(
                f"codes must have the shape {self.shape}, and scales differ only in its last size"
            )
        codes, scales, *rest = (each.reshape(self.rows, -1) for each in given)
        matrix = scaled.Quantized(self.dtype, codes, scales, rest[0] if rest else None, tensor_scale)
        self._run("write", self._store(scaled.pack(scaled.checked(matrix))), writes=[self])
        return self.last_phase

    def read(self, pattern: str = "stream", tile: Tile | str | None = None) -> Array:
        """``tile`` is by default the one that it was allocated for."""

        def steps() -> Steps[Result]:
            yield self._transfer("read", streams)
            return Result(self.array_of([stream.data for stream in streams]))

        streams = [
            read_stream(shard.placement, pattern, parse_tile(tile) or self.tile) for shard in self.shards
        ]
        self.clear_if_unwritten()
        return np.asarray(self._run("read", steps(), reads=[self]).output)

    def free(self) -> None:
        self.system.queue.settle(self)
        if self.is_freed:
            raise InputError("double free: the tensor has already been freed")
        try:
            self.release()
        except BaseException:
            self.release()
            raise

    def discard(self) -> None:
        """Free it once the launches that use it have finished, and do not wait for them.

        For clean-up: a wait there would delay Ctrl-C, and its own failure would hide the first one.
        """

        def steps() -> Steps[Result]:
            yield from ()
            self.release()
            return Result(None)

        if self.system.queue.is_using(self):
            self.system.queue.add("discard", steps(), writes=[self], undo=self.release)
        else:
            self.free()

    def release(self) -> None:
        """Free what is still allocated of it, with no wait for the launches that use it."""
        for shard in self._shards:
            if shard.allocation in (allocator := self.system.allocators[shard.stack]):
                allocator.free(shard.allocation)

    def describe_mapping(self) -> list[dict[str, Any]]:
        """For each panel in its first stack: its lines within a row, virtual address and MDT entry."""
        return [
            {
                "first_line": extent.cut.first_line,
                "lines": 1 << extent.cut.width_bits,
                "virtual_address": extent.address,
                "map_id": extent.map_id,
                "substituted": extent.substituted,
                "fields": to_fields(extent.mapping),
            }
            for extent in self._shards[0].allocation.extents
        ]

    def lines_of(self, values: Array) -> Lines:
        """An array of its shape, as memory would hold it."""
        return to_lines((values.T if self.transposed else values).reshape(self.rows, -1), self.dtype)

    def cut(self, lines: Lines) -> list[Lines]:
        """Each shard's part of them."""
        by_row = lines.reshape(self.rows, -1, lines.shape[1])
        return [by_row[shard.rows].reshape(-1, lines.shape[1]) for shard in self.shards]

    def array_of(self, parts: Sequence[Lines]) -> Array:
        """From each shard's lines, which it overwrites."""
        lines = parts[0] if len(parts) == 1 else np.concatenate(parts)
        matrix = from_lines(lines, self.rows, self.columns, self.dtype)
        return matrix.reshape(self.shape[::-1]).T if self.transposed else matrix.reshape(self.shape)

    def _store(self, lines: Lines) -> Steps[Result]:
        placements = [shard.placement for shard in self.shards]
        yield self._transfer("write", list(map(write_stream, placements, self.cut(lines))))
        self.is_written = True
        return Result(self)

    def _transfer(self, name: str, streams: Sequence[Stream]) -> Stage:
        """The host's own: it is no kernel, and has no launch."""
        stage = Stage(name, "npu")
        for shard, stream in zip(self.shards, streams, strict=True):
            stage.add(shard.stack, [stream], shard.placement.useful_bytes)
        return stage

    def _run(self, name: str, steps: Steps[Result], **uses: Any) -> Result:
        result = self.system.queue.add(name, steps, **uses).result()
        self.last_phase = result.phases[-1] if result.phases else None
        return result


def checked_shape(shape: Sequence[int] | int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        sizes = ()
    if not sizes or min(sizes) < 1:
        raise InputError(f"bad shape {shape!r}: give one or more positive whole numbers")
    return sizes


def blank(shape: Sequence[int], dtype: Any = np.float32) -> Array:
    """Zeros that take no memory: they stand for an array that is not known yet, or not computed at all."""
    return np.broadcast_to(np.zeros((), dtype), shape)
