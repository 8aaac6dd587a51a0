"""LLVM instructions on a value that is a scalar in the top module, and a vector in the repeated one."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from pfm_sim.engine.llvm.machine import has_wide_vectors
from pfm_sim.engine.llvm.nodes import lane_word

Value = Any  # llvmlite has no type annotations
OFFSET = 32  # bits in an address, which counts bytes from the start of the block
SIGNATURE = ir.FunctionType(ir.IntType(1), [ir.IntType(8).as_pointer()])


class Flags(ir.VectorType):  # type: ignore[misc]
    """A bit for each lane, spread over a lane word. LLVM would keep repacking a vector of bits."""


def width_of(value: Value) -> int:
    return 1 if isinstance(value.type, Flags) else int(getattr(value.type, "element", value.type).width)


def is_vector(value: Value) -> bool:
    return isinstance(value.type, ir.VectorType)


class Code:
    """The function ``bool name(char* block)``, as it is being written. It says whether it ran to its end."""

    def __init__(self, module: ir.Module, name: str, lanes: int) -> None:
        self.lanes, self._word = lanes, lane_word(lanes)
        self._function = ir.Function(module, SIGNATURE, name)
        self._function.attributes.add("nounwind")
        self._function.attributes.add("noinline")  # a variant has two callers
        self._function.args[0].add_attribute("noalias")
        self._allocations = ir.IRBuilder(self._function.append_basic_block())
        self._body = self._function.append_basic_block()
        self.build = ir.IRBuilder(self._body)
        self._known = ChainMap[Hashable, Value]()
        self._constants: dict[tuple[int, int, bool], Value] = {}

    def finish(self) -> ir.Function:
        self._allocations.branch(self._body)
        self.build.ret(self.constant(1, 1))
        return self._function

    def call(self, function: ir.Function) -> Value:
        return self.build.call(function, self._function.args)

    def return_if_any(self, value: Value, result: bool) -> None:
        with self.if_any(value):
            self.build.ret(self.constant(result, 1))

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What ``make`` gave before, if that code is sure to have run."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def type(self, width: int, vector: bool) -> ir.Type:
        if vector and width == 1:
            return Flags(ir.IntType(self._word), self.lanes)
        return ir.VectorType(ir.IntType(width), self.lanes) if vector else ir.IntType(width)

    def constant(self, value: int, width: int, vector: bool = False) -> Value:
        key = int(value), width, vector
        if key not in self._constants:
            each = -key[0] if vector and width == 1 else key[0]
            self._constants[key] = ir.Constant(self.type(width, vector), each)
        return self._constants[key]

    def like(self, other: Value, value: int) -> Value:
        return self.constant(value, width_of(other), is_vector(other))

    def is_zero(self, value: Value) -> bool:
        return value is self.like(value, 0)

    def offset(self, value: int) -> Value:
        return self.constant(value, OFFSET)

    def negated(self, condition: Value) -> Value:
        return self.build.xor(condition, self.like(condition, 1))

    def resized(self, value: Value, width: int) -> Value:
        if width == width_of(value):
            return value
        if isinstance(value.type, Flags):
            return self.select(value, self.constant(1, width, True), self.constant(0, width, True))
        if width == 1 and is_vector(value):
            return self.bit(value, 0)
        change = self.build.zext if width > width_of(value) else self.build.trunc
        return change(value, self.type(width, is_vector(value)))

    def bit(self, word: Value, place: int) -> Value:
        build = self.build
        if width_of(word) == 1:
            return word
        if not is_vector(word) or width_of(word) != self._word:
            return self.compare("!=", build.and_(word, self.like(word, 1 << place)), self.like(word, 0))
        top = self._word - 1
        spread = build.ashr(build.shl(word, self.like(word, top - place)), self.like(word, top))
        spread.type = self.type(1, True)
        return spread

    def compare(self, relation: str, one: Value, other: Value) -> Value:
        holds = self.build.icmp_unsigned(relation, one, other)
        return self.build.sext(holds, self.type(1, True)) if is_vector(one) else holds

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        build = self.build
        if isinstance(condition, ir.Constant):
            return other if self.is_zero(condition) else chosen
        if not is_vector(condition):
            return build.select(condition, chosen, other)
        if chosen.type != condition.type:
            return build.select(self._signs(condition), chosen, other)
        if self.is_zero(other):
            return build.and_(chosen, condition)
        if self.is_zero(chosen):
            return build.and_(other, self.negated(condition))
        if has_wide_vectors():  # AVX-512 does these three in one instruction
            return build.xor(other, build.and_(condition, build.xor(chosen, other)))
        # x86 blends bytes by their signs, but not words.
        in_bytes = ir.VectorType(ir.IntType(8), self.lanes * self._word // 8)
        signs, *sides = (build.bitcast(value, in_bytes) for value in (condition, chosen, other))
        return build.bitcast(build.select(self._signs(signs), *sides), chosen.type)

    def _signs(self, vector: Value) -> Value:
        return self.build.icmp_signed("<", vector, ir.Constant(vector.type, None))

    def mask(self, flags: Value) -> Value:
        """An integer with a bit for each lane."""
        return self.build.bitcast(self._signs(flags), ir.IntType(self.lanes))

    def flags(self, mask: Value) -> Value:
        bits = self.build.bitcast(self.resized(mask, self.lanes), ir.VectorType(ir.IntType(1), self.lanes))
        return self.build.sext(bits, self.type(1, True))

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
    def if_any(self, value: Value) -> Iterator[None]:
        """If any bit of any lane is set."""
        if value is self.like(value, 1):
            yield
            return
        if is_vector(value):
            value = self.build.bitcast(value, ir.IntType(value.type.count * value.type.element.width))
        with self.build.if_then(self.compare("!=", value, self.like(value, 0))), self._optional():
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
