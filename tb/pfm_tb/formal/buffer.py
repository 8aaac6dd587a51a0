"""Proofs about the relayout buffer's parts."""

from amaranth import Cat, Module, Signal

from pfm_hw.assertions import implies
from pfm_hw.channel.buffer_lane import PARTS, BufferLane
from pfm_hw.channel.buffer_turns import LONGEST_HOLD, BufferTurns
from pfm_tb.formal.harness import Harness, any_constant, free, waits_at_most


class WritesGetATurn(Harness):
    """However the ports put and take lines, write commands are not held up for long."""

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = BufferTurns()
        m.d.comb += [
            getattr(dut, name).eq(free(m, name)) for name in ("has_reads", "may_write", "bursts_due")
        ]
        m.d.sync += dut.put_goes_on.eq(dut.put.granted & free(m, "partial"))
        for name, turn in (("put", dut.put), ("take", dut.take)):
            m.d.sync += [
                turn.granted.eq(turn.open & free(m, f"{name}s")),
                turn.wanted.eq(free(m, f"{name}_asks")),
            ]
        waits_at_most(m, "a_write_gets_a_turn", dut.may_write & dut.hold_writes, LONGEST_HOLD + 3)


class LaneKeepsWords(Harness):
    """A lane of the buffer reads what was last written to a word, whichever two accesses meet."""

    def build(self, m: Module) -> None:
        m.submodules.dut = dut = BufferLane(1)
        ports, resting = (dut.read, *dut.writes), free(m, "resting", 2)
        watched = any_constant(m, "watched_word", 3)
        touches = []
        for number, port in enumerate(ports):
            word = free(m, f"word{number}", 3)
            is_there = (word[1:] < PARTS) & (resting != number) & (resting != len(ports))
            # No word has two users in one cycle, since each belongs to one request.
            is_alone = ~Cat(
                other.valid & (Cat(other.index, other.part) == word) for other in ports[:number]
            ).any()
            m.d.comb += [
                Cat(port.index, port.part).eq(word),
                port.valid.eq(free(m, f"valid{number}") & is_there & is_alone),
            ]
            touches.append(port.valid & (word == watched))
        written, bit, answers, expected = Signal(), Signal(), Signal(), Signal()
        for write, touch in zip(dut.writes, touches[1:], strict=True):
            m.d.comb += write.low.eq(free(m, "data"))
            with m.If(touch):
                m.d.sync += [written.eq(1), bit.eq(write.low)]
        m.d.sync += [answers.eq(touches[0] & written), expected.eq(bit)]
        implies(m, "a_read_gives_the_last_write", answers, dut.data[0] == expected)
