"""One call of a kernel on a device: buffers in, launches, outputs out, with an eye on guards and inputs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

from contract.cases.batch import Tensors
from contract.compile.nvrtc import CompileFailed
from contract.devices.device import Conditions, Device
from contract.devices.dry_run import dry_device
from contract.devices.failures import CannotRun, NeedsRealRun
from contract.devices.memory import Memory
from contract.devices.session import Announce, CallRecord, Session
from contract.errors import NoVerdict
from contract.launchers.kinds import kind_of
from contract.launchers.launcher import StartAgain, Values
from contract.spec.model import Kernel
from contract.spec.targets import NEWEST_TARGETS, base_architecture, runs_on


class Executor:
    def __init__(self, kernel: Kernel, device: Device, announce: Announce, expected: Sequence[Values] = ()) -> None:
        self.kernel, self.device, self.announce = kernel, device, announce
        self.launcher = kind_of(kernel)(kernel.stored, device, announce, expected)
        self._launch_counts: dict[str, int] = {}
        self._needed_target: str | None = ""

    @property
    def on_gpu(self) -> bool:
        return self.device.is_gpu and self.launcher.uses_device

    def require_launchable(self, values: Values, *, is_large: bool) -> None:
        """Saves making inputs that would be refused. Each run still asks the launcher, which may change its mind."""
        if is_large or self.launcher.plans_ahead:
            self.launch_count(values)

    def launch_count(self, values: Values) -> int:
        """As one dry run finds it, which raises if a launch is refused. It is 0 where that needs a real run."""
        key = repr((values, self.launcher.tuning.choice))
        if key not in self._launch_counts:
            try:
                self._launch_counts[key] = len(self.launcher.dry_run(values))
            except NeedsRealRun:
                self._launch_counts[key] = 0
        return self._launch_counts[key]

    def needed_target(self) -> str | None:
        """For a source that does not compile for this device: an architecture that it is written for instead."""
        kernel = self.kernel
        if kernel.is_control or any(runs_on(target, self.device.arch) for target in kernel.targets):
            return None
        if self._needed_target == "":
            try:
                self.launcher.compile()
                self._needed_target = None  # the error was in another build, such as a `same_as` partner's
            except CompileFailed:
                self._needed_target = next(filter(self._compiles_for, kernel.targets or NEWEST_TARGETS), None)
        return self._needed_target

    def _compiles_for(self, target: str) -> bool:
        kernel = replace(self.kernel.stored, targets=(target,))
        try:
            kind_of(kernel)(
                kernel, dry_device(base_architecture(target)), self.announce, self.launcher.expected
            ).compile()
        except (CompileFailed, CannotRun, NoVerdict):
            return False
        return True

    def run(
        self, values: Values, inputs: Tensors, conditions: Conditions, record: CallRecord, *, large: bool
    ) -> Tensors:
        """`record` gains what was seen and launched, also before a launch fails."""
        memory = Memory(self.kernel, values, inputs, conditions, self.device if self.on_gpu else None, large=large)
        try:
            with Session(self.device, self.announce, memory, conditions, record) as session:
                self.launcher.call(session, memory.values)
        except StartAgain:
            return self.run(values, inputs, conditions, record, large=large)
        return {} if conditions.sample else self._outputs(memory, record)

    @property
    def can_run_together(self) -> bool:
        return self.device.can_run_ahead and self.launcher.plans_ahead

    def run_together(
        self, calls: Sequence[tuple[Values, Tensors, Conditions]]
    ) -> list[Callable[[CallRecord], Tensors]]:
        """Small calls, each in buffers of its own, with one wait for all. Each result stands for a call of `run`.

        A launch that fails is raised here. Whatever else stops a call is raised only by its own result.
        """
        results: list[Callable[[CallRecord], Tensors]] = []
        bound = []
        with contextlib.ExitStack() as sessions:
            # A copy between two launches would cost a change of turn too, so all the buffers are filled first.
            for values, inputs, conditions in calls:
                try:
                    memory = Memory(self.kernel, values, inputs, conditions, self.device, large=False)
                    session = sessions.enter_context(Session(self.device, self.announce, memory, conditions))
                    bound.append((session, self.launcher.bind(session, memory.values).in_order))
                    results.append(partial(self._result, memory, session.record))
                except Exception as error:
                    results.append(partial(_raise, error))
            Session.launch_together(bound)
        return results

    def _result(self, memory: Memory, own: CallRecord, record: CallRecord) -> Tensors:
        record.seen, record.launches = own.seen, own.launches
        return self._outputs(memory, record)

    def _outputs(self, memory: Memory, record: CallRecord) -> Tensors:
        record.seen += memory.inspect()
        return {name: memory.output(name, is_lent=self.launcher.lends_arrays) for name in self.kernel.outputs}

    def queue(self, memory: Memory) -> Session:
        """A session whose steps only queue their work on the current stream."""
        return Session(self.device, self.announce, memory, waits=False)

    @contextlib.contextmanager
    def running(self, what: str) -> Iterator[None]:
        self.announce(what)
        try:
            yield
        finally:
            self.announce(None)


def _raise(error: Exception, record: CallRecord) -> NoReturn:
    raise error
