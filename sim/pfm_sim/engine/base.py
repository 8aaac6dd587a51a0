"""What all engines share: the register bus and request port that software sees."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pfm_sim.engine import loop
from pfm_sim.engine.batch import Batch, join
from pfm_sim.engine.host import ACCESS, HOST, LOOKAHEAD, STALL_SCALE, TAGS
from pfm_sim.engine.jumped_refreshes import JumpedRefreshes
from pfm_sim.engine.pins import Pins
from pfm_sim.stack import Stack
from pfm_spec.commands import Command
from pfm_spec.device import CLOCKS_PER_CYCLE
from pfm_spec.errors import CheckError, InputError
from pfm_spec.registers import OFFSET_BITS, WORD_BITS
from pfm_spec.timing_rules import REFRESHES
from pfm_sw.bus import Lines, RegisterBus, RequestPort, Requests, Span, Stream, blocks

SLICE_CYCLES = 4096  # between returns to Python, which shows progress and notices Ctrl-C
HANG_CYCLES = 1 << 18  # four times the longest wait that the age limits can be set to


class Engine(RegisterBus, RequestPort):
    """A subclass supplies ``tick``, or a faster ``advance``."""

    name: str

    def __init__(self, stack: Stack, state: bytes = b"") -> None:
        self.stack, self.device = stack, stack.device
        self.pins = Pins(self.device.geometry, state)
        self.host = np.zeros(1, HOST)[0]
        self.host["tags"], self.host["free_tags"], self.host["request_of"] = np.arange(TAGS), TAGS, -1
        self.on_progress: Callable[[int, int], None] | None = None  # requests answered, and in all
        self.skips_idle_time = True
        self.last_span = Span(0, 0, 0.0, 0.0)
        self._batch, self._accesses = Batch([], 0), np.zeros(0, ACCESS)
        self._jumped = JumpedRefreshes()
        self._stopped: str | None = None

    def tick(self) -> None:
        """Give the RTL a rising clock edge, then apply the input pins, then read the output pins."""
        raise NotImplementedError

    def advance(self, until: int) -> int:
        """Run up to cycle ``until``; return the loop's reasons if it stops sooner."""
        reasons = 0
        while not reasons and self.cycle < until:
            reasons = loop.react(*self._loop_arguments())
            self.tick()
        return reasons

    def close(self) -> None:
        self._stopped = "it was closed"

    @property
    def cycle(self) -> int:
        return int(self.host["cycle"])

    def stall(self, chance: float, seed: int = 0) -> None:
        """From now on, leave gaps between requests and refuse responses, each with this chance a cycle."""
        if not 0 <= chance < 1:
            raise InputError(f"the chance of a stall must be from 0 to below 1, not {chance}")
        self.host["stall_chance"], self.host["random"] = int(chance * STALL_SCALE), seed

    def read_registers(self, offsets: Sequence[int]) -> list[int]:
        return list(map(self._jumped.added_to, offsets, self._access(offsets, None)))

    def write_registers(self, offsets: Sequence[int], values: Sequence[int]) -> None:
        self._access(offsets, values)

    def submit(self, streams: Sequence[Stream]) -> Span:
        for stream in streams:
            for block in blocks(len(stream.requests)):
                stream.requests["offered"][block] = stream.requests["completed"][block] = 0
        batch = Batch(streams, len(self.pins.port))
        finish = self._begin()
        self.host["foreground"] = sum(len(stream.requests) for stream in streams if not stream.background)
        if self.host["foreground"]:
            self._run(batch)
        batch.hand_back()
        return finish()

    def replay(self, chunks: Iterable[Requests], data: Lines) -> Iterator[Requests]:
        """Run one stream that comes in pieces, yielding its requests in order as they are answered.

        The cycles are those of one ``submit`` of the whole. Afterwards, ``last_span`` covers it all.
        """
        finish, spent = self._begin(), 0.0
        stream = Stream(join([]), data)
        for chunk in _then_none(chunks):
            began = time.process_time()
            if chunk is not None:
                stream.requests = join([stream.requests, chunk])
                self.host["foreground"] += len(chunk)
            refill_at = 0 if chunk is None else len(stream.requests) - 2 * LOOKAHEAD
            sent = np.flatnonzero(stream.requests["offered"])
            if self.host["foreground"] and (chunk is None or refill_at > (sent[-1] if len(sent) else 0)):
                batch = Batch([stream], len(self.pins.port))
                self.host["refill_at"] = refill_at
                self._run(batch)
                waiting = np.flatnonzero(batch.requests["completed"] == 0)
                answered = waiting[0] if len(waiting) else len(batch.requests)
                self.host["request_of"][self.host["request_of"] >= 0] -= answered
                stream.requests = batch.requests[answered:]
                spent += time.process_time() - began
                yield batch.requests[:answered]
        self.last_span = replace(finish(), cpu_seconds=spent)

    def idle(self, cycles: int) -> None:
        """Let time pass with no requests."""
        self._check_running()
        self._pass_time(self.cycle + cycles)

    def _loop_arguments(self) -> tuple[Any, Any, Any, Any, Any]:
        pins, batch = self.pins, self._batch
        groups = (pins.port, pins.dram, pins.register), (batch.requests, batch.links, batch.streams)
        return self.host, self.stack.state, *groups, self._accesses

    def _check_running(self) -> None:
        if self._stopped:
            raise CheckError(f"this simulation cannot go on: {self._stopped}")

    def _begin(self) -> Callable[[], Span]:
        """Start a batch; the function that this returns ends it."""
        self._check_running()
        if self.host["foreground"]:
            raise CheckError("this simulation cannot go on: an earlier replay was left unfinished")
        self.advance(self.cycle)  # loads the compiled loop, which is no part of the batch's time
        self.host["start"], self.host["first_offer"], self.host["refill_at"] = self.cycle, 0, 0
        refreshes, began = self.stack.refreshes, time.process_time()

        def finish() -> Span:
            first = int(self.host["first_offer"]) or self.cycle
            clocks = CLOCKS_PER_CYCLE * first, CLOCKS_PER_CYCLE * self.cycle
            self.last_span = Span(*clocks, self.stack.refreshes - refreshes, time.process_time() - began)
            return self.last_span

        return finish

    def _access(self, offsets: Sequence[int], values: Sequence[int] | None) -> list[int]:
        self._check_running()
        if not all(0 <= offset < 1 << OFFSET_BITS for offset in offsets):
            raise InputError(f"a register's offset has {OFFSET_BITS} bits")
        accesses = np.zeros(len(offsets), ACCESS)
        accesses["offset"] = offsets
        if values is not None:
            if len(values) != len(offsets) or not all(0 <= value < 1 << WORD_BITS for value in values):
                raise InputError(f"each register needs one value of {WORD_BITS} bits")
            accesses["write"], accesses["value"] = 1, values
        if len(accesses):
            self._accesses = accesses
            self._run(self._batch)
        refused = accesses["offset"][accesses["error"] != 0]
        if len(refused):
            raise InputError(
                f"no register at {refused[0]:#x} can be {'read' if values is None else 'written'}"
            )
        return [int(value) for value in accesses["value"]]

    def _run(self, batch: Batch) -> None:
        host, no_batch, total = self.host, self._batch, int(self.host["foreground"])
        host["last_progress"], self._batch = self.cycle, batch
        self._stopped = "an earlier run failed or was interrupted, with requests in flight"
        while not self._step(self.cycle + SLICE_CYCLES) & (loop.DONE | loop.REFILL):
            if self.on_progress and total:
                self.on_progress(total - int(host["foreground"]), total)
            if host["outstanding"] or len(self._accesses):
                if self.cycle - host["last_progress"] > HANG_CYCLES:
                    raise CheckError(f"the controller hung: {host['outstanding']} requests had no answer")
            else:
                self._pass_time(int(host["start"]) + batch.next_due() - 1)
        host["accesses_sent"] = host["accesses_done"] = 0
        self._batch, self._accesses, self._stopped = no_batch, self._accesses[:0], None

    def _step(self, until: int) -> int:
        reasons = self.advance(until)
        if reasons & loop.ATTEND:
            self.stack.attend()
            if self.host["stray_tag"]:
                raise CheckError(
                    f"the controller answered tag {self.host['stray_tag'] - 1}, which is not in use"
                )
        return reasons

    def _pass_time(self, until: int) -> None:
        """Run with nothing to do.

        After a period with nothing in it but an equal number of refreshes for every bank, the controller is
        back where it was, so further whole periods are jumped.
        """
        interval = self.device.timing.nREFI
        period = interval // math.gcd(interval, CLOCKS_PER_CYCLE)
        rounds = period * CLOCKS_PER_CYCLE // interval
        while self.cycle < until:
            before, end = self.stack.tally(), min(self.cycle + period, until)
            while self.cycle < end:
                self._step(end)
            done, jumps = self.stack.tally() - before, (until - self.cycle) // period
            steady = (
                done.issued[Command.REFpb] == done.issued.sum() and (done.in_banks(REFRESHES) == rounds).all()
            )
            if steady and jumps and self.skips_idle_time and self.stack.can_skip:
                self.stack.skip_idle(done, period, jumps)
                self.host["cycle"] += jumps * period
                self._jumped.count += jumps * int(done.issued[Command.REFpb])


def _then_none(chunks: Iterable[Requests]) -> Iterator[Requests | None]:
    yield from chunks
    yield None
