"""One call of a kernel on a device. Every kind of launcher allocates and launches through it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from contract.compile.entries import Entry
from contract.compile.modules import Binary
from contract.devices.device import Allocation, Conditions, Device
from contract.devices.failures import CannotRun, Diagnostic, LaunchFailed, LaunchRefused
from contract.devices.launch_limits import Launch, limit_broken, resident_blocks
from contract.devices.memory import Memory, buffer_sizes, placements
from contract.devices.properties import properties_of
from contract.devices.trace import Ending, Trace
from contract.spec.model import Kernel

FP8_WGMMA_BITS = 13
HAS_FP8_WGMMA = f"has an FP8 wgmma, whose sums keep {FP8_WGMMA_BITS} fraction bits"
MOST_STARTED = 64
"""Launches that are not yet waited for. The driver's own queue holds more, so starting one never blocks."""


class Announce(Protocol):
    """Told what is running, or None, so that a crash or a hang can be blamed on it."""

    def __call__(self, what: str | None, /, *, restarts_clock: bool = True) -> None: ...


@dataclass
class CallRecord:
    """What a call did, also if it then failed."""

    seen: list[Diagnostic] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)

    def add(self, entry: Entry, launch: Launch) -> None:
        self.launches.append(launch)
        if entry.has_fp8_wgmma:
            self.seen.append(Diagnostic(None, f"{launch.entry} {HAS_FP8_WGMMA}"))


class Session:
    """A context manager: the buffers have addresses until it is left."""

    def __init__(
        self,
        device: Device,
        announce: Announce,
        memory: Memory | None = None,
        conditions: Conditions = Conditions(),  # noqa: B008 (it is frozen)
        record: CallRecord | None = None,
        *,
        target: str | None = None,
        waits: bool = True,
        trace: Trace | None = None,
    ) -> None:
        """`target` is what a dry run for `limits` is about. Unless it `waits`, launches are only queued."""
        self.device, self.memory, self.conditions, self.target, self.waits = device, memory, conditions, target, waits
        self.record, self.trace = record or CallRecord(), trace
        self._announce = announce
        self._running: list[str | None] = [None]
        self._placed: dict[str, Allocation] = {}
        self._failure: BaseException | None = None
        self._started: list[_StartedLaunch] | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def place_buffers(self, kernel: Kernel, values: Mapping[str, Any]) -> None:
        """The memory's buffers or, in a dry run, only addresses for them."""
        if self.memory:
            self._placed = {name: self.device.place(name, buffer) for name, buffer in self.memory.buffers.items()}
        else:
            sizes = buffer_sizes(placements(kernel, values, self.conditions.arrangement))
            self._placed = {name: self.device.allocate(name, size, self.conditions) for name, size in sizes.items()}

    def close(self) -> None:
        while self._placed:
            self.device.allocations.remove(self._placed.popitem()[1])
        self.device.allocations.end_call()

    def address(self, buffer: str) -> int:
        return self._placed[buffer].address

    @contextlib.contextmanager
    def running(self, what: str | None) -> Iterator[None]:
        """None is for the checker's own work, such as a compile. Work within other work shares its time limit."""
        if not self.waits:  # whoever waits for the queue says what is running
            yield
            return
        outer = self._running[-1]
        is_within = outer is not None and what is not None
        self._running.append(what)
        self._announce(what, restarts_clock=not is_within)
        try:
            yield
        finally:
            self._running.pop()
            self._announce(outer, restarts_clock=not is_within)

    def fail(self, error: BaseException) -> None:
        """For a failure that has to pass through the user's code, which may swallow it or turn it into another."""
        self._failure = self._failure or error

    @contextlib.contextmanager
    def raising_its_failure(self) -> Iterator[None]:
        try:
            yield
        finally:
            failure, self._failure = self._failure, None
            if failure:
                raise failure.with_traceback(None) from None

    def check(self, entry: Entry, launch: Launch) -> None:
        """Raises LaunchRefused if the target, or this device, would."""
        if reason := limit_broken(launch, entry, self.target or self.device.arch):
            if self.trace:
                self.trace.ending = Ending.BREAKS_A_LIMIT
            raise LaunchRefused(f"{launch} {f'does not fit {self.target}' if self.target else 'was refused'}: {reason}")

    def check_cooperative(self, entry: Entry, launch: Launch) -> None:
        arch, blocks = self.device.arch, math.prod(launch.grid)
        each = resident_blocks(entry, math.prod(launch.block), launch.shared, arch)
        if blocks > (most := each * properties_of(arch)["multiProcessorCount"]):
            raise LaunchRefused(f"{launch} was refused: it is cooperative, and only {most:,} blocks fit at once")
        if blocks > 1 and self.device.has_memory:
            raise CannotRun(f"the blocks of {launch.entry} must run together, and the cpu backend runs one at a time")

    def watch(self, entry: Entry, launch: Launch, start: Callable[[], None]) -> None:
        """Of a launch that a library's own driver starts on a GPU."""
        self.check(entry, launch)
        self.record.add(entry, launch)
        if self.conditions.schedule:  # under a competing load nothing is waited for, so that a missing wait can show
            return start()
        with self.running(str(launch)):
            self.device.disturb(self.conditions)
            start()
            self.record.seen += self.device.finish(entry, launch)

    def prepare(self, module: Binary, entry: Entry, name: str, *, is_slow: bool = True) -> None:
        with self.running(None) if is_slow else contextlib.nullcontext():
            self.record.seen += self.device.prepare(module, entry, name)

    def launch(self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes]) -> None:
        """Of an entry that is prepared."""
        self.check(entry, launch)
        if not self.waits:
            return self.device.enqueue(module, entry, launch, arguments)
        if self._started is not None:
            return self._start(module, entry, launch, arguments)
        self.record.add(entry, launch)
        if not self.device.has_memory:
            return
        with self.running(str(launch)):
            try:
                self.record.seen += self.device.launch(module, entry, launch, arguments, self.conditions)
            except LaunchFailed as failure:
                self.record.seen += failure.seen
                raise

    @staticmethod
    def launch_together(calls: Sequence[tuple["Session", Sequence[Callable[[], None]]]]) -> None:
        """For calls with no host code between their steps: each launch is started before the last one has ended.

        Workers take turns on a GPU, and every wait costs a change of turn, which takes longer than a small kernel.
        """
        started: list[_StartedLaunch] = []
        try:
            for session, steps in calls:
                session._started = started if session.waits and session.device.can_run_ahead else None
                for step in steps:
                    step()
                if session._started and session.memory:
                    with session.running(str(started[0].launch)):
                        session.device.end_numbered(session.memory.start_inspection)
        finally:  # an earlier launch's crash comes before whatever it has led to
            for session, _ in calls:
                session._started = None
            _finish(started)

    def _start(self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes]) -> None:
        assert self._started is not None
        if len(self._started) == MOST_STARTED:
            _finish(self._started)
        with self.running(str(self._started[0].launch if self._started else launch)):
            number = self.device.start_numbered(module, entry, launch, arguments, self.conditions)
        self._started.append(_StartedLaunch(self, number, entry, launch))


class _StartedLaunch(NamedTuple):
    session: Session
    number: int
    entry: Entry
    launch: Launch


def _finish(started: list[_StartedLaunch]) -> None:
    waiting = started.copy()
    started.clear()
    for session, number, entry, launch in waiting:
        session.record.add(entry, launch)
        with session.running(str(launch)):
            session.device.finish_numbered(number, launch, is_last=number == waiting[-1].number)
