"""The bundles of wires between blocks. Each is written from the side that drives most of it."""

from amaranth import Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, Signature

from pfm_spec import registers
from pfm_spec.bits import BitFields, log2
from pfm_spec.commands import COMMAND_BITS, Command
from pfm_spec.device import BURST_BYTES, BURSTS_PER_LINE, LINE_BYTES, Device
from pfm_spec.pim import COMMAND_OF, INSTRUCTION, OP_BITS, STEP_BITS
from pfm_spec.pins import PORT, Pin
from pfm_spec.registers import Cause, Event
from pfm_spec.request import STATUS_BITS, TAG_BITS

LINE_WIDTH = 8 * LINE_BYTES
BURST_WIDTH = 8 * BURST_BYTES
BURST_BITS = log2(BURSTS_PER_LINE)


def outputs(**shapes: object) -> Signature:
    return Signature({name: Out(shape) for name, shape in shapes.items()})


def watched(signature: Signature) -> Signature:
    """The same wires, all as outputs, for a block that only observes them."""
    return Signature(
        {
            name: Out(member.shape if member.is_port else watched(member.signature))
            for name, member in signature.members.items()
        }
    )


def struct(fields: BitFields) -> data.StructLayout:
    return data.StructLayout(fields.widths)


def carried_by(op: Value, *commands: Command) -> Value:
    """Whether an operation travels as one of ``commands``."""
    return op.matches(*(int(code) for code, command in COMMAND_OF.items() if command in commands))


def pin_group(pins: tuple[Pin, ...]) -> Signature:
    """A group of the controller's pins, from the controller's side."""
    return Signature({pin.name: (In if pin.is_input else Out)(pin.width) for pin in pins})


def pins_under(prefix: str) -> tuple[Pin, ...]:
    """A port's ``request`` or ``response`` pins, without that prefix."""
    return tuple(
        pin._replace(name=pin.name[len(prefix) + 1 :]) for pin in PORT if pin.name.startswith(prefix)
    )


SETTINGS = outputs(**{register.name.lower(): register.width for register in registers.SETTINGS})
ROW_BUS = Signature({"both_clocks": Out(1), "granted": In(1)})
ACTIVITY = outputs(npu=range(len(Cause)), pim=range(len(Cause)), events=len(Event))


class Interfaces:
    """The bundles whose widths depend on the device.

    A request holds a *slot* of its pseudo-channel until it is answered: a line of the relayout buffer if
    it returns data, or else one of the write buffer. The top bit of a slot's number says which.
    """

    def __init__(self, device: Device) -> None:
        geometry, sizes = device.geometry, device.controller
        self.banks = banks = geometry.banks
        self.bank_bits = log2(banks)
        self.row_bits = log2(geometry.rows)
        self.line_bits = log2(geometry.lines_per_row)
        self.column_bits = self.line_bits + BURST_BITS
        self.slot_bits = log2(max(sizes.read_lines, sizes.write_lines)) + 1
        self.slots = 1 << self.slot_bits

        # A request after address generation.
        self.header = data.StructLayout(
            {
                "burst": BURST_BITS,
                "line": self.line_bits,
                "bank": self.bank_bits,
                "row": self.row_bits,
                "write": 1,
                "op": OP_BITS,
                "returns_data": 1,
                "ordered": 1,
                "urgent": 1,
                "status": STATUS_BITS,
                "tag": TAG_BITS,
            }
        )
        self.translated = outputs(
            valid=1, pc=range(geometry.pcs), header=self.header, enables=LINE_BYTES, data=LINE_WIDTH
        )
        # The request crossbar to a pseudo-channel. ``slot`` answers one cycle later.
        self.request = Signature(
            {
                **outputs(
                    valid=1,
                    port=range(geometry.ports),
                    header=self.header,
                    enables=LINE_BYTES,
                    data=LINE_WIDTH,
                ).members,
                "read_room": In(1),
                "write_room": In(1),
                "pim_room": In(1),
                "slot": In(self.slot_bits),
            }
        )
        self.answer = data.StructLayout({"tag": TAG_BITS, "status": STATUS_BITS, "bursts": BURSTS_PER_LINE})
        # A pseudo-channel to the response crossbar. ``answer`` and ``data`` follow ``take`` by one cycle.
        self.response = Signature(
            {
                **outputs(
                    done=self.slots, offer=1, offer_slot=self.slot_bits, offer_port=range(geometry.ports),
                    answer=self.answer, data=LINE_WIDTH,
                ).members,
                "take": In(1),
                "take_slot": In(self.slot_bits),
            }
        )  # fmt: skip
        self.delivery = Signature(
            {**outputs(reserve=1, valid=1, answer=self.answer, data=LINE_WIDTH).members, "room": In(1)}
        )
        self.placed = outputs(valid=1, pc=range(geometry.pcs), slot=self.slot_bits)
        self.accepted = outputs(valid=1, header=self.header, slot=self.slot_bits)
        self.row_command = outputs(command=COMMAND_BITS, banks=banks, row=self.row_bits)
        # ``burst`` of ``slot`` is where the data comes from or goes; ``last`` ends the request.
        self.column_command = outputs(
            command=COMMAND_BITS, banks=banks, column=self.column_bits, slot=self.slot_bits, burst=BURST_BITS,
            last=1, op=OP_BITS, instruction=INSTRUCTION.size, step=STEP_BITS,
        )  # fmt: skip
        self.bank_state = outputs(
            npu_open=banks, pim_open=banks, refreshing=banks,
            can_open=banks,  # closed and idle: ready for an activate or a refresh
            can_close=banks,
            column_next=banks,  # a column command may go in the next cycle
            open_spacing=banks,  # tRRD and tFAW allow an activate now, or a per-bank refresh a cycle later
            window_empty=1,  # tFAW allows a multi-bank activate
        )  # fmt: skip
        # Which column commands the buses allow. Reads need ``other_rank`` unless they keep to ``read_ranks``.
        self.bus_state = outputs(
            RD=1, WR=1, WRGB=1, RDACC=1, MAC=1, WRBK=1, other_rank=1, read_ranks=geometry.ranks
        )
