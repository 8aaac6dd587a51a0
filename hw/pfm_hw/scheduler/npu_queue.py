"""The NPU request queue."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out, Signature

from pfm_hw.assertions import implies
from pfm_hw.interfaces import Interfaces, outputs
from pfm_hw.lib.bitwise import below_lowest, covers, fold, index_of, lowest, named, overlaps, when
from pfm_hw.lib.block import Block
from pfm_hw.lib.sliced import SlicedField, close_up, with_entry
from pfm_hw.scheduler.slots import slot_fields
from pfm_spec.commands import Command
from pfm_spec.device import Device


def queue_interface(device: Device) -> Signature:
    """The queue to the selector, which says what it wants; the queue finds the oldest such request."""
    wires = Interfaces(device)
    found = outputs(
        any=1, any_read=1, any_write=1, any_urgent=1, oldest_bank=wires.bank_bits, oldest_leaves=1,
        # The oldest row hit in ``line_banks``, which starts at once.
        line_found=1, line_bank=wires.bank_bits, line=wires.line_bits, line_slot=wires.slot_bits,
        # The oldest request that is not a row hit, in ``row_banks``.
        row_found=1, row_bank=wires.bank_bits, row=wires.row_bits,
        asked_bank_has_hit=1, ended_bank_has_hit=1,
    )  # fmt: skip
    wanted = outputs(
        # Which requests count: the oldest alone, else the urgent ones, else those of one direction.
        only_oldest=1, only_urgent=1, writes=1,
        line_banks=wires.banks, line_may_read=1, line_may_write=1, row_banks=wires.banks,
        asked_bank=wires.bank_bits,
        ended=1, ended_bank=wires.bank_bits,  # the line that started in this bank leaves the queue
    )  # fmt: skip
    return Signature({**found.members, **wanted.flip().members})


class NpuQueue(Block):
    """Reads and writes that wait for one pseudo-channel, oldest first, each marked if its row is open.

    A request is hidden while an older one for the same line waits, which keeps such requests in order.
    It keeps its entry until its last burst has gone, so the first entry is the one that a master waits for.

        cycle       0          1                   2
        a request   arrives    can be found        if it was, the next for its line is unhidden
        a row       ACT        its hits are found  they can be chosen

    Latency: a request can be found in the cycle after it arrives.
    Back-pressure: none; there is an entry for every slot.
    """

    def __init__(self, device: Device) -> None:
        self.wires = wires = Interfaces(device)
        self.entries = device.controller.read_lines + device.controller.write_lines
        super().__init__(
            {
                "request": In(wires.accepted),
                "row": In(wires.row_command),
                "npu_open": In(wires.banks),
                "search": Out(queue_interface(device)),
                "refresh_bank": In(range(wires.banks // device.refresh.banks)),  # a pair has the low bits
                "refresh_bank_queued": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        wires, entries, search, new = self.wires, self.entries, self.search, self.request.header
        bank = SlicedField("bank", wires.bank_bits, entries)
        row = SlicedField("row", wires.row_bits, entries)
        line = SlicedField("line", wires.line_bits, entries)
        slot = SlicedField("slot", wires.slot_bits, entries)
        # Each of these masks has a bit for each entry, the oldest lowest.
        write = slot.planes[slot_fields(self.request.slot).shape()["write"].offset]
        valid = Signal(entries)
        started = Signal(entries)  # the burst issuer has it
        hit = Signal(entries)  # its row is open
        hidden = Signal(entries)  # an older request for its line waits
        urgent = Signal(entries)  # it is, or a later request for its line is

        waiting = named(m, "waiting", valid & ~started)
        visible = named(m, "visible", waiting & ~hidden)
        by_direction = Mux(search.writes, write, ~write)
        eligible = named(
            m, "eligible", visible & Mux(search.only_oldest, 1, Mux(search.only_urgent, urgent, by_direction))
        )
        # Decoding a bank's number in two halves takes far less logic than a comparison for each bank.
        split = wires.bank_bits // 2
        low, high = bank.decode(m, "bank_low", slice(split)), bank.decode(m, "bank_high", slice(split, None))

        def oldest(name: str, among: Value, banks: Value, found: Signal) -> Signal:
            """The first of ``among`` that is in ``banks``, if one is ``found``."""
            in_banks = fold(
                upper & fold(when(bit, lower) for bit, lower in zip(banks[i * len(low) :], low, strict=False))
                for i, upper in enumerate(high[: len(banks) // len(low)])
            )
            candidates = named(m, f"{name}_candidates", when(among.any() & banks.any(), among & in_banks))
            m.d.comb += found.eq(candidates.any())
            return named(m, name, lowest(candidates))

        # Hits that may join the lines in progress, which are all of one direction.
        joinable = when(search.line_may_read, ~write) | when(search.line_may_write, write)
        hits, misses = named(m, "hits", eligible & hit & joinable), named(m, "misses", eligible & ~hit)
        starting = oldest("starting", hits, search.line_banks, search.line_found)
        miss = oldest("miss", misses, search.row_banks, search.row_found)
        in_ended_bank = named(m, "in_ended_bank", when(search.ended, bank.equals(search.ended_bank)))
        leaving = named(m, "leaving", started & in_ended_bank)
        m.d.comb += [
            search.any.eq(valid[0]),
            search.any_read.eq(overlaps(visible, ~write)),
            search.any_write.eq(overlaps(visible, write)),
            search.any_urgent.eq(overlaps(valid & ~hidden, urgent)),
            search.oldest_bank.eq(Cat(plane[0] for plane in bank.planes)),
            search.oldest_leaves.eq(leaving[0]),
            search.asked_bank_has_hit.eq(overlaps(eligible & hit, bank.equals(search.asked_bank))),
            search.ended_bank_has_hit.eq(overlaps(waiting & hit, in_ended_bank)),
            self.refresh_bank_queued.eq(overlaps(valid, bank.equals(self.refresh_bank))),
        ]
        with m.If(search.line_found):
            m.d.comb += [
                search.line_bank.eq(bank.of(starting)),
                search.line.eq(line.of(starting)),
                search.line_slot.eq(slot.of(starting)),
            ]
        with m.If(search.row_found):
            m.d.comb += [search.row_bank.eq(bank.of(miss)), search.row.eq(row.of(miss))]

        same_line = Signal(entries)
        with m.If(self.request.valid):
            m.d.comb += same_line.eq(
                waiting & bank.equals(new.bank) & row.equals(new.row) & line.equals(new.line)
            )

        # The line that started last cycle was a hit, so the next request for it is the oldest hit there.
        just_started = Signal()
        its_bank = Signal.like(search.line_bank)
        its_line = Signal.like(search.line)
        m.d.sync += [
            just_started.eq(search.line_found),
            its_bank.eq(search.line_bank),
            its_line.eq(search.line),
        ]
        next_in_line = Signal(entries)
        with m.If(just_started & hidden.any()):
            m.d.comb += next_in_line.eq(hidden & hit & bank.equals(its_bank) & line.equals(its_line))

        hit_now, new_hit = self._follow_rows(m, hit, bank, row)
        # Entries older than the leaving one stay in place, and the rest move down over it. An arriving
        # request takes ``tail``, the first entry that is then free.
        stay = named(m, "stay", below_lowest(leaving))
        remaining = named(m, "remaining", Mux(search.ended, valid >> 1, valid))
        tail = named(m, "tail", when(self.request.valid, Cat(1, remaining[:-1]) & ~remaining))

        def update(plane: Signal, now: Value, new_bit: Value) -> None:
            m.d.sync += plane.eq(with_entry(close_up(now, stay), tail, new_bit))

        implies(m, "never_overflows", self.request.valid, ~remaining[-1])
        may_join = Mux(slot_fields(search.line_slot).write, search.line_may_write, search.line_may_read)
        implies(m, "a_line_has_a_wanted_direction", search.line_found, may_join)
        only_writes = search.writes & ~search.only_oldest & ~search.only_urgent
        implies(
            m,
            "a_line_is_a_wanted_write",
            search.line_found & only_writes,
            slot_fields(search.line_slot).write,
        )
        implies(m, "has_no_holes", valid[1], covers(valid, valid >> 1))
        implies(
            m,
            "a_line_is_from_a_wanted_bank",
            search.line_found,
            search.line_banks.bit_select(search.line_bank, 1),
        )
        implies(
            m,
            "a_row_is_from_a_wanted_bank",
            search.row_found,
            search.row_banks.bit_select(search.row_bank, 1),
        )
        m.d.sync += valid.eq(remaining | tail)
        update(started, started | starting, Const(0))
        update(hit, hit_now & valid, new_hit)
        update(hidden, hidden & ~lowest(next_in_line), same_line.any())
        update(urgent, urgent | when(new.urgent, same_line), new.urgent)
        with m.If(self.request.valid | search.ended):
            for field, value in (
                (bank, new.bank),
                (row, new.row),
                (line, new.line),
                (slot, self.request.slot),
            ):
                for k, plane in enumerate(field.planes):
                    update(plane, plane, value[k])

    def _follow_rows(self, m: Module, hit: Value, bank: SlicedField, row: SlicedField) -> tuple[Value, Value]:
        """The row hits after last cycle's row command, and whether the arriving request is one."""
        wires, new = self.wires, self.request.header
        command = Signal.like(self.row.command)
        command_bank = Signal(wires.bank_bits)
        command_row = Signal(wires.row_bits)
        closes_npu_rows = Signal()
        m.d.sync += command.eq(self.row.command)
        with m.If(self.row.command.any()):
            m.d.sync += [
                command_bank.eq(index_of(self.row.banks)),
                command_row.eq(self.row.row),
                closes_npu_rows.eq(overlaps(self.row.banks, self.npu_open)),
            ]

        open_rows: Memory[int, Value] = Memory(shape=wires.row_bits, depth=wires.banks, init=[])
        m.submodules.open_rows = open_rows
        record, look_up = open_rows.write_port(), open_rows.read_port(domain="comb")
        just_opened = named(m, "just_opened", command == Command.ACT)
        m.d.comb += [
            record.en.eq(just_opened),
            record.addr.eq(command_bank),
            record.data.eq(command_row),
            look_up.addr.eq(new.bank),
        ]
        open_row = Mux(just_opened & (command_bank == new.bank), command_row, look_up.data)
        new_hit = named(m, "new_hit", self.npu_open.bit_select(new.bank, 1) & (open_row == new.row))

        hit_now = Signal(self.entries)
        m.d.comb += hit_now.eq(hit)
        with m.If(just_opened):
            m.d.comb += hit_now.eq(hit | bank.equals(command_bank) & row.equals(command_row))
        with m.Elif(command == Command.PREpb):
            m.d.comb += hit_now.eq(hit & ~bank.equals(command_bank))
        # A multi-bank precharge closes all of the NPU's rows or none.
        with m.Elif(command.matches(Command.PREab, Command.PREM) & closes_npu_rows):
            m.d.comb += hit_now.eq(0)
        return hit_now, new_hit
