"""The order of a cycle's work, and which of it may be skipped."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile

from pfm_hw.export.cells import Bits
from pfm_sim.engine.llvm.netlist import Netlist
from pfm_sim.engine.llvm.nodes import LogicNode

WORTH_A_BRANCH = 16  # nodes; skipping fewer saves less than a mispredicted branch costs


@dataclass(eq=False)
class Update:
    """The clock edge, for registers that share an enable or for one memory port; or an output or guard."""

    nodes: list[LogicNode]

    @property
    def is_copy(self) -> bool:
        """Whether it writes something that is read by address, and so has to wait for all its readers."""
        return self.nodes[0].by_address or self.nodes[0].kind == "$memwr_v2"

    @property
    def is_written_in_parts(self) -> bool:
        return self.nodes[0].is_clocked and not self.is_copy

    @property
    def enables(self) -> Bits:
        return self.nodes[0].enables


@dataclass(eq=False)
class Write:
    """One register's part of an update. It follows its operands, which then need not wait on the stack."""

    register: LogicNode


Step = LogicNode | Update | Write
Branch = Update | tuple[LogicNode, str]  # an update's enable, or the choice of a multiplexer's pin


def _updates(sinks: list[LogicNode]) -> Iterator[Update]:
    """Guards come first, since nothing may be written until all have passed.

    Large groups come last, so that few of their old values have to be kept for later readers. The members of
    a family follow each other, which lets LLVM do them as one vector.
    """
    groups: dict[object, list[LogicNode]] = defaultdict(list)
    for node in sorted(sinks, key=lambda node: (node.kind != "$guard", node.kind != "$output", node.family)):
        if node.kind == "$dffe" and not node.by_address and not isinstance(node.pins["EN"][0], str):
            groups[node.pins["EN"][0], node.number("EN_POLARITY")].append(node)
        else:
            groups[node].append(node)
    return map(Update, sorted(groups.values(), key=len))


def _work(step: Step) -> int:
    """In nodes. A feed takes one for each different value that its lanes get."""
    if isinstance(step, LogicNode) and step.kind == "$feed":
        return len({tuple(step.pins[pin]) for pin in step.data_pins()})
    return 1


class LogicSchedule:
    """``blocks[None]`` runs every cycle; any other, within its step, if some lane takes its branch.

    The ``copies`` come last, each after those that read what it overwrites. Where no order allows that, some
    are ``prefetched``: their operands are loaded in every cycle, before the first copy.
    """

    def __init__(self, netlist: Netlist, sinks: list[LogicNode]) -> None:
        self._netlist = netlist
        self._needs: dict[Step, list[tuple[Step, Branch | None]]] = {}
        self._reads: dict[
            Step, set[LogicNode]
        ] = {}  # the memory ports and registers that it reads by address
        self._order: list[Step] = []
        updates = list(_updates(sinks))
        for update in updates:
            self._visit(update)
        self.prefetched: list[Update] = []
        self.copies = self._after_their_readers([update for update in updates if update.is_copy])
        self._order = [step for step in self._order if step not in self.copies]

        # A step goes behind the branches that all its users share.
        paths: dict[Step, tuple[Branch, ...]] = dict.fromkeys(updates, ())
        for step in reversed(self._order + self.copies):
            for node, branch in self._needs[step]:
                path = (*paths[step], branch) if branch and step not in self.prefetched else paths[step]
                shared = takewhile(
                    lambda pair: pair[0] == pair[1], zip(path, paths.get(node, path), strict=False)
                )
                paths[node] = tuple(branch for branch, _ in shared)
        work = Counter[Branch]()
        for step, path in paths.items():
            work.update(dict.fromkeys(path, _work(step)))
        self.blocks: dict[Branch | None, list[Step]] = defaultdict(list, {copy: [] for copy in self.copies})
        for step in self._order:
            kept = [b for b in paths[step] if b in self.copies or work[b] >= WORTH_A_BRANCH]
            self.blocks[kept[-1] if kept else None].append(step)

        self._places = {step: place for place, step in enumerate(self._order)}
        self._last_use: dict[Step, int] = {}
        for step, path in paths.items():
            is_late = any(part in self.copies for part in (step, *path))
            for node, _ in self._needs[step]:
                place = len(self._order) if is_late else self._places[step]
                self._last_use[node] = max(self._last_use.get(node, 0), place)

    def read_after(self, update: Update) -> list[LogicNode]:
        """Its registers whose old values are still needed once it is done."""
        return [node for node in update.nodes if self._last_use[node] > self._places[update]]

    def _operands(self, step: Step) -> Iterator[tuple[Bits, Branch | None]]:
        if isinstance(step, Update):
            yield step.enables, None
            for node in () if step.is_written_in_parts else step.nodes:
                for pin, bits in node.pins.items():
                    if pin != "CLK":
                        yield bits, step if step.enables or step.is_copy else None
        elif isinstance(step, Write):
            yield from ((bits, None) for pin, bits in step.register.pins.items() if pin != "CLK")
        elif not step.is_clocked:
            for pin, bits in step.pins.items():
                if pin not in step.outputs:
                    yield bits, (step, pin) if step.kind == "$mux" and pin != "S" else None

    def _visit(self, step: Step) -> None:
        needs: list[tuple[Step, Branch | None]] = [
            (node, branch) for bits, branch in self._operands(step) for node in self._netlist.sources(bits)
        ]
        if isinstance(step, Update) and step.is_written_in_parts:
            needs += [(Write(node), step if step.enables else None) for node in step.nodes]
        self._needs[step] = needs
        reads = {step} if isinstance(step, LogicNode) and step.is_stored else set()
        for node, _ in needs:
            if node not in self._needs:
                self._visit(node)
            if isinstance(node, LogicNode) and node not in self._reads:  # its own visit has not ended
                raise NotImplementedError(f"{node.name} depends on itself, through other bits or lanes")
            if not isinstance(step, Update) or node not in step.nodes:
                reads |= self._reads[node]
        self._reads[step] = reads
        self._order.append(step)

    def _after_their_readers(self, copies: list[Update]) -> list[Update]:
        writers: dict[object, Update] = {}
        for copy in copies:
            node = copy.nodes[0]
            writers[node.memory if node.kind == "$memwr_v2" else node] = copy
        while True:
            order = TopologicalSorter[Update]({copy: [] for copy in copies})
            for copy in copies:
                reads = () if copy in self.prefetched else self._reads[copy]
                read = [node if node.is_clocked else node.memory for node in reads]
                if (port := copy.nodes[0]).kind == "$memrd_v2":
                    # Its last word can only steer it, which is settled before it copies.
                    read = [stored for stored in read if stored is not port] + [port.memory]
                for stored in read:
                    if stored in writers:
                        order.add(writers[stored], copy)
            try:
                return list(order.static_order())
            except CycleError as error:
                # Even a ring of one, since a copy goes word by word and lane by lane.
                self.prefetched += [copy for copy in error.args[1][1:] if copy not in self.prefetched]
