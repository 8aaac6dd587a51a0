"""The value of any list of nets, put together from the results that they belong to."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from pfm_hw.export.cells import Bits
from pfm_sim.engine.llvm.code import OFFSET, Code, Value, is_vector, width_of
from pfm_sim.engine.llvm.layout import StateLayout
from pfm_sim.engine.llvm.netlist import Netlist, Origin
from pfm_sim.engine.llvm.nodes import WORD, LogicNode, stored_bytes

_EVERY_LANE = -1  # of a single bit, as a mask
_WORTH_REORDERING = 2  # words that a value is gathered from


class BitMove(NamedTuple):
    source: int
    target: int


class BitRange(NamedTuple):
    """A word, and the bits that are wanted from it."""

    word: Value
    width: int  # above which it is 0
    moves: list[BitMove]


class Operands:
    """``results`` has each node's value so far or, for a node that is handled by address, that address."""

    def __init__(self, code: Code, netlist: Netlist, layout: StateLayout) -> None:
        self.code, self.netlist, self.layout = code, netlist, layout
        self.results: dict[LogicNode, Value] = {}

    def held(self, register: LogicNode) -> Value:
        code, start = self.code, self.code.offset(self.layout.register(register).start)
        width = self.netlist.container(len(register.result), register.repeated)
        stored = width if register.repeated else self.netlist.stored_width(register)
        return code.resized(code.load(start, 0, code.type(stored, register.repeated)), width)

    def keep(self, register: LogicNode) -> None:
        """Call before it is overwritten."""
        if register not in self.results:
            self.results[register] = self.held(register)

    def _is_in_state(self, node: LogicNode) -> bool:
        """If so, each use loads it anew. Keeping it would only copy it to the stack."""
        return node.is_clocked and not node.by_address and node not in self.results

    def value(self, bits: Bits, vector: bool) -> Value:
        first = self.netlist.origin(bits[0])
        if isinstance(first, Origin) and bits == first.node.result and self._is_in_state(first.node):
            return self.held(first.node)
        return self.code.once(
            (tuple(bits), vector), lambda: reduce(self.code.build.or_, self._terms(bits, vector))
        )

    def equals(self, bits: Bits, wanted: int, vector: bool) -> Value:
        """Whether the nets hold a constant. They need not be put together for that."""
        code, (ones, pieces) = self.code, self._pieces(bits)
        varying = sum(1 << move.target for piece in pieces for move in piece.moves)
        if ones != wanted & ~varying or not pieces:
            return code.constant(ones == wanted & ~varying, 1, vector)
        wrong_bits = defaultdict[int, list[Value]](list)  # by their word's width
        for piece in pieces:
            low = sum({1 << source for source, target in piece.moves if not wanted >> target & 1})
            high = sum({1 << source for source, target in piece.moves if wanted >> target & 1})
            if low & high:
                return code.constant(0, 1, vector)
            tested = self._masked(piece, low | high)
            wrong = code.build.xor(tested, code.like(tested, high)) if high else tested
            wrong_bits[width_of(wrong)].append(wrong)
        merged = (reduce(code.build.or_, words) for words in wrong_bits.values())
        tests = (
            code.negated(m) if width_of(m) == 1 else code.compare("==", m, code.like(m, 0)) for m in merged
        )
        return reduce(code.build.and_, tests)

    def address(self, bits: Bits, vector: bool) -> Value:
        """Where a stored run of nets, or of zeros, starts."""
        origin = self.netlist.origin(bits[0])
        if not isinstance(origin, Origin):
            return self.code.constant(self.layout.zeros, OFFSET, vector)
        start = self._result(origin.node, origin.lane)
        return self.code.build.add(start, self.code.like(start, origin.place // 8)) if origin.place else start

    def _terms(self, bits: Bits, vector: bool) -> Iterator[Value]:
        code, build, width = self.code, self.code.build, self.netlist.container(len(bits), vector)
        ones, pieces = self._pieces(bits)
        if len(pieces) > _WORTH_REORDERING and len(set(bits)) == len(bits):
            # Gathering is dear, so other orders of the same nets, such as rotations, start from the first.
            first = code.once((frozenset(bits), vector), lambda: bits)
            if first != bits:
                moves = [BitMove(first.index(bit), target) for target, bit in enumerate(bits)]
                ones, pieces = 0, [BitRange(self.value(first, vector), len(bits), moves)]
        if ones or not pieces:
            yield code.constant(ones, width, vector)
        for piece in pieces:
            if width_of(piece.word) == 1 < width:
                spread = code.constant(sum(1 << move.target for move in piece.moves), width, vector)
                yield code.select(piece.word, spread, code.like(spread, 0))
                continue
            if width == 1:
                yield code.bit(piece.word, piece.moves[0].source)
                continue
            masks = defaultdict[int, int](int)  # bits that move as far go together
            for source, target in piece.moves:
                masks[target - source] |= 1 << source
            for shift, mask in masks.items():
                term = self._masked(piece, mask)
                if shift < 0:
                    yield code.resized(build.lshr(term, code.like(term, -shift)), width)
                else:
                    term = code.resized(term, width)
                    yield build.shl(term, code.like(term, shift)) if shift else term

    def _masked(self, piece: BitRange, mask: int) -> Value:
        is_whole = mask == (1 << piece.width) - 1
        return piece.word if is_whole else self.code.build.and_(piece.word, self.code.like(piece.word, mask))

    def _pieces(self, bits: Bits) -> tuple[int, list[BitRange]]:
        """The constant ones among the nets, and the words that the others come from."""
        ones, moves = 0, defaultdict[tuple[LogicNode, int | None, int], list[BitMove]](list)
        for target, origin in enumerate(map(self.netlist.origin, bits)):
            if not isinstance(origin, Origin):
                ones |= origin << target
                continue
            node, place, lane = origin
            if node.by_address:
                moves[node, lane, place // WORD].append(BitMove(place % WORD, target))
            elif lane is not None and len(node.result) == 1:
                moves[node, _EVERY_LANE, 0].append(BitMove(lane, target))
            else:
                moves[node, lane, 0].append(BitMove(place, target))
        return ones, [BitRange(*self._word(*key), moves[key]) for key in moves]

    def _word(self, node: LogicNode, lane: int | None, index: int) -> tuple[Value, int]:
        if lane is None and self._is_in_state(node):
            return self.held(node), len(node.result)
        word, width = self.code.once((node, lane, index), partial(self._new_word, node, lane, index))
        return word, width

    def _new_word(self, node: LogicNode, lane: int | None, index: int) -> tuple[Value, int]:
        code = self.code
        if lane == _EVERY_LANE:
            return code.mask(self._result(node, None)), code.lanes
        if lane is not None and self._is_in_state(node):
            start = code.offset(self.layout.register(node).start)
            return code.load(
                start, lane * self.netlist.lane_word // 8, code.type(self.netlist.lane_word, False)
            ), len(node.result)
        result = self._result(node, lane)
        if not node.by_address:
            return result, len(node.result)
        width = min(8 * stored_bytes(len(node.result)), WORD)

        def fetch(address: Value, vector: bool = False) -> Value:
            return code.load(address, index * WORD // 8, code.type(width, vector))

        if not is_vector(result):
            return fetch(result), width
        if node.is_clocked and len(node.result) <= WORD:  # its lanes lie side by side
            return fetch(code.lane(result, 0), vector=True), width
        return code.vector([fetch(code.lane(result, each)) for each in range(code.lanes)]), width

    def _result(self, node: LogicNode, lane: int | None) -> Value:
        result = self.held(node) if self._is_in_state(node) else self.results[node]
        return result if lane is None else self.code.lane(result, lane)
