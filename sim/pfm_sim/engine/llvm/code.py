"""LLVM instructions on a value that is a scalar in the top module, and a vector in the repeated one."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

Value = Any  # llvmlite has no type annotations
OFFSET = 32  # bits in an address, which counts bytes from the start of the block


def width_of(value: Value) -> int:
    return int(getattr(value.type, "element", value.type).width)


def is_vector(value: Value) -> bool:
    return isinstance(value.type, ir.VectorType)


class Code:
    """The function ``void name(char* block)``, as it is being written."""

    def __init__(self, name: str, lanes: int) -> None:
        self.lanes = lanes
        self.module = ir.Module(name)
        signature = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer()])
        self._function = ir.Function(self.module, signature, name)
        self._function.attributes.add("nounwind")
        self._function.args[0].add_attribute("noalias")
        self._allocations = ir.IRBuilder(self._function.append_basic_block())
        self._body = self._function.append_basic_block()
        self.build = ir.IRBuilder(self._body)
        self._known = ChainMap[Hashable, Value]()

    def finish(self) -> str:
        self._allocations.branch(self._body)
        self.build.ret_void()
        return str(self.module)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What ``make`` gave before, if that code is sure to have run."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def type(self, width: int, vector: bool) -> ir.Type:
        return ir.VectorType(ir.IntType(width), self.lanes) if vector else ir.IntType(width)

    def constant(self, value: int, width: int, vector: bool = False) -> Value:
        return ir.Constant(self.type(width, vector), [value] * self.lanes if vector else value)

    def like(self, other: Value, value: int) -> Value:
        return self.constant(value, width_of(other), is_vector(other))

    def offset(self, value: int) -> Value:
        return self.constant(value, OFFSET)

    def negated(self, condition: Value) -> Value:
        return self.build.xor(condition, self.like(condition, 1))

    def resized(self, value: Value, width: int) -> Value:
        change = self.build.zext if width > width_of(value) else self.build.trunc
        return value if width == width_of(value) else change(value, self.type(width, is_vector(value)))

    def mask(self, condition: Value) -> Value:
        """A bit for each lane."""
        return self.build.bitcast(condition, ir.IntType(self.lanes)) if is_vector(condition) else condition

    def vector(self, values: Sequence[Value]) -> Value:
        first = values[0]
        vector = ir.Constant(self.type(width_of(first), True), ir.Undefined)
        for lane, value in enumerate(values):
            vector = self.build.insert_element(vector, value, self.offset(lane))
        return vector

    def lanes_of(self, value: Value) -> Callable[[Value], Value]:
        """What gives one lane's element. Loading it from a stored vector is quicker than extracting it."""
        if not is_vector(value):
            return lambda lane: value

        def spill() -> Value:
            table = self._allocations.alloca(value.type)
            self.build.store(value, table)
            return self.build.bitcast(table, value.type.element.as_pointer())

        table = self.once(("lanes", value), spill)
        return lambda lane: self.build.load(self.build.gep(table, [lane]))

    def lane(self, value: Value, lane: int) -> Value:
        if isinstance(value, ir.Constant):
            return value.constant[lane]
        return self.lanes_of(value)(self.offset(lane))

    def table(self, values: Sequence[Value]) -> Value:
        table = self._allocations.alloca(values[0].type, len(values))
        for index, value in enumerate(values):
            self.build.store(value, self.build.gep(table, [self.offset(index)]))
        return table

    def load(self, address: Value, offset: int, kind: ir.Type) -> Value:
        return self.build.load(self._pointer(address, offset, kind), align=1)

    def store(self, address: Value, offset: int, value: Value) -> None:
        self.build.store(value, self._pointer(address, offset, value.type), align=1)

    def _pointer(self, address: Value, offset: int, kind: ir.Type) -> Value:
        pointer = self.build.gep(self._function.args[0], [self.resized(address, 64)], inbounds=True)
        pointer = self.build.gep(pointer, [self.constant(offset, 64)], inbounds=True) if offset else pointer
        return self.build.bitcast(pointer, kind.as_pointer())

    @contextmanager
    def _optional(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextmanager
    def if_any(self, condition: Value) -> Iterator[None]:
        mask = self.mask(condition)
        with self.build.if_then(self.build.icmp_unsigned("!=", mask, self.like(mask, 0))), self._optional():
            yield

    def only_if_any(self, condition: Value, make: Callable[[], Value]) -> Value:
        """What ``make`` gives, or zero if no lane's condition holds."""
        before = self.build.block
        with self.if_any(condition):
            value, last = make(), self.build.block
        merged = self.build.phi(value.type)
        merged.add_incoming(value, last)
        merged.add_incoming(self.like(value, 0), before)
        return merged

    @contextmanager
    def each_lane(self, condition: Value) -> Iterator[Value]:
        """Loop over the lanes in which the condition holds."""
        with self.if_any(condition):
            if not is_vector(condition):
                yield self.offset(0)
                return
            build = self.build
            first, before = self.resized(self.mask(condition), max(self.lanes, OFFSET)), build.block
            loop, after = build.append_basic_block(), build.append_basic_block()
            build.branch(loop)
            build.position_at_end(loop)
            left = build.phi(first.type)
            yield self.resized(build.cttz(left, self.constant(1, 1)), OFFSET)
            rest = build.and_(left, build.sub(left, self.like(left, 1)))
            left.add_incoming(first, before)
            left.add_incoming(rest, build.block)
            build.cbranch(build.icmp_unsigned("!=", rest, self.like(rest, 0)), loop, after)
            build.position_at_end(after)
