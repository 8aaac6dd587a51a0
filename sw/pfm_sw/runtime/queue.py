"""The launch queue: operations wait for their data, then for a unit, and run side by side."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from pfm_spec.errors import CheckError, InputError
from pfm_spec.support.interrupts import uninterrupted
from pfm_sw.bus import RequestPort, require_ok
from pfm_sw.runtime.clock import Clock
from pfm_sw.runtime.result import Result
from pfm_sw.runtime.stage import Stage, Steps


class Launch:
    """An operation in the queue. As another's operand, it stands for its output."""

    def __init__(
        self, queue: "LaunchQueue", name: str, steps: Steps[Result], promise: Any, undo: Callable[[], None]
    ) -> None:
        self.queue, self.name, self.steps, self.undo = queue, name, steps, undo
        self.promise = promise  # its output if that is a tensor, else an array of the output's shape and type
        self.reads: set[Hashable] = set()
        self.writes: set[Hashable] = set()
        self.waits_for: set[Launch] = set()
        self.followers: list[Launch] = []
        self.phases: list[Any] = []
        self.start: int | None = None  # a cycle
        self.owed_seconds = 0.0
        self.outcome: Result | BaseException | None = None

    @property
    def done(self) -> bool:
        return self.outcome is not None

    def result(self) -> Result:
        """Wait for it. Whatever made it fail is raised here."""
        self.queue.wait_for([self])
        if isinstance(self.outcome, BaseException):
            self.queue.unreported.pop(self, None)
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


@dataclass(eq=False)
class _Task:
    """A launch's generator, or one of those that it runs side by side."""

    launch: Launch
    steps: Steps[Any]
    parent: "_Task | None" = None
    children: list["_Task"] = field(default_factory=list)
    finished: bool = False
    value: Any = None  # what it is sent next; in the end, what it returned
    error: BaseException | None = None  # the same for an exception


class LaunchQueue:
    """Time passes only while the caller waits. After Ctrl-C, the launches finish at the next wait."""

    def __init__(
        self, ports: Sequence[RequestPort], cycle_seconds: float, on_overlap: Callable[[], None]
    ) -> None:
        self._ports, self._cycle_seconds, self.clock = ports, cycle_seconds, Clock(ports)
        self._cycle, self._on_overlap = 0, on_overlap
        self._unfinished: dict[Launch, int] = {}  # each with its place in the queue
        self._places = count()
        self._users: dict[
            Hashable, list[Launch]
        ] = {}  # of each tensor or cache: its last writer, then readers
        self._runnable: deque[_Task] = deque()
        self._waiting: list[tuple[Stage, _Task]] = []  # for a unit
        self._running: dict[Stage, _Task] = {}
        self.on_finish: Callable[[Launch], None] | None = None
        self.unreported: dict[Launch, BaseException] = {}
        self.history: list[tuple[str, Stage]] | None = None  # set it to a list to keep each launch's stages

    @property
    def cycle(self) -> int:
        return self._cycle if self._running else max(self._cycle, self.clock.latest)

    def add(
        self, name: str, steps: Steps[Result], *, reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (), after: Iterable[Launch] = (), promise: Any = None,
        undo: Callable[[], None] = lambda: None,
    ) -> Launch:  # fmt: skip
        launch = Launch(self, name, steps, promise, undo)
        launch.reads, launch.writes, earlier = set(reads), set(writes), set(after)
        if any(not isinstance(other, Launch) or other.queue is not self for other in earlier):
            raise InputError("a launch can wait only for launches of the same system")
        for used in launch.reads | launch.writes:
            users = self._users.get(used, ())
            earlier.update(other for other in users if used in launch.writes or used in other.writes)
        launch.waits_for = {other for other in earlier if not other.done}
        with self._all_or_abandon():
            self._enter(launch)
        return launch

    def _enter(self, launch: Launch) -> None:
        self._unfinished[launch] = next(self._places)
        for used in launch.reads | launch.writes:
            self._users[used] = [launch] if used in launch.writes else [*self._users.get(used, ()), launch]
        for other in launch.waits_for:
            other.followers.append(launch)
        if not launch.waits_for:
            self._runnable.append(_Task(launch, launch.steps))

    def wait(self) -> None:
        """For everything. Raises the first failure that no ``result`` has reported."""
        self.wait_for(list(self._unfinished))
        if self.unreported:
            next(iter(self.unreported)).result()

    def is_using(self, used: Hashable) -> bool:
        return used in self._users

    def settle(self, used: Hashable) -> None:
        """Wait for every launch that uses a tensor or cache."""
        self.wait_for(list(self._users.get(used, ())))

    def wait_for(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            while not launch.done:
                with self._all_or_abandon():
                    self._go_on(launch)
                try:
                    if not launch.done:
                        self.clock.run(list(self._running))
                except CheckError:
                    self._abandon_all()
                    raise

    def _go_on(self, wanted: Launch) -> None:
        """Do all that needs no more simulation, or as much of it as ends ``wanted``."""
        self._cycle = self.cycle
        while True:
            while self._runnable:
                self._resume(self._runnable.popleft())
            if wanted.done:
                return
            self._start_stages()
            if not (stage := self.clock.first_to_end(list(self._running))):
                return
            self._end(stage)

    @contextmanager
    def _all_or_abandon(self) -> Iterator[None]:
        with uninterrupted():
            try:
                yield
            except BaseException:
                self._abandon_all()
                raise

    def _resume(self, task: _Task) -> None:
        try:
            asked = task.steps.throw(task.error) if task.error else task.steps.send(task.value)
        except StopIteration as end:
            task.value, task.error = end.value, None
        except Exception as error:
            task.error = error
        else:
            task.value = task.error = None
            if isinstance(asked, Stage):
                self._waiting.append((asked, task))
            else:
                task.children = [_Task(task.launch, steps, task) for steps in asked]
                self._runnable += task.children
            return
        task.finished = True
        if not (parent := task.parent):
            self._finish(task.launch, task.error or task.value)
        elif all(child.finished for child in parent.children):
            parent.value = [child.value for child in parent.children]
            parent.error = next((child.error for child in parent.children if child.error), None)
            self._runnable.append(parent)

    def _start_stages(self) -> None:
        """A free unit goes to the launch that was queued first."""
        for stage, task in sorted(self._waiting, key=lambda entry: self._unfinished[entry[1].launch]):
            if any(other.unit == stage.unit for other in self._running):
                continue
            if stage.submissions and any(other.submissions for other in self._running):
                self._on_overlap()
            stage.start = self._cycle
            stage.launched = stage.start + self._cycles(stage.launch_seconds)
            stage.earliest_end = stage.launched + self._cycles(stage.seconds)
            self._waiting.remove((stage, task))
            self._running[stage] = task
            for stack, submission in stage.submissions.items():
                submission.not_before = stage.launched
                self._ports[stack].send(submission)

    def _end(self, stage: Stage) -> None:
        assert stage.end is not None
        task = self._running.pop(stage)
        sent = sorted(stage.submissions.values(), key=lambda each: each.end or 0)
        self._cycle, launch = max(self._cycle, stage.end), task.launch
        # A port that measures reads its counters first, which is no part of a launch.
        start = min(each.start or 0 for each in sent) if sent and not stage.launch_seconds else stage.start
        launch.start = start if launch.start is None else min(start, launch.start)
        launch.phases += [each.phase for each in sent if each.phase]
        launch.owed_seconds += sent[-1].owed_seconds if sent else 0
        try:
            for stream in (stream for each in sent if not each.all_ok for stream in each.streams):
                require_ok(stream.requests)
        except CheckError as error:
            task.error = error
        for each in sent:
            each.streams = ()
        if self.history is not None:
            self.history.append((launch.name, stage))
        self._runnable.append(task)

    def _finish(self, launch: Launch, outcome: Result | BaseException) -> None:
        if isinstance(outcome, BaseException):
            launch.undo()
            self.unreported[launch] = outcome
        else:
            cycles = 0 if launch.start is None else self._cycle - launch.start
            seconds = cycles * self._cycle_seconds + launch.owed_seconds
            outcome = replace(outcome, phases=tuple(launch.phases), seconds=seconds)
        launch.outcome = outcome
        del self._unfinished[launch]
        for used in launch.reads | launch.writes:
            if users := [other for other in self._users.pop(used, ()) if other is not launch]:
                self._users[used] = users
        for follower in launch.followers:
            follower.waits_for.remove(launch)
            if not follower.waits_for:
                self._runnable.append(_Task(follower, follower.steps))
        launch.followers = []
        if self.on_finish:
            self.on_finish(launch)

    def _abandon_all(self) -> None:
        """After a failure of the queue or a stack. Each operation undoes what it had begun."""
        with suppress(CheckError):
            for port in self._ports:
                port.drain()
        for launch in self._unfinished:
            launch.steps.close()
            if not launch.done:
                launch.undo()
                launch.outcome = CheckError(f"{launch.name} was abandoned after a failure")
        self._unfinished, self._users, self._runnable, self._waiting, self._running = {}, {}, deque(), [], {}

    def _cycles(self, seconds: float) -> int:
        return math.ceil(round(seconds / self._cycle_seconds, 6))
