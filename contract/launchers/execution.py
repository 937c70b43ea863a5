"""One call of a kernel on a device: buffers in, launches, outputs out, with an eye on guards and inputs."""

import contextlib
from collections.abc import Iterator, Sequence

from contract.cases.batch import Tensors
from contract.devices.device import Conditions, Device
from contract.devices.failures import NeedsRealRun
from contract.devices.memory import Memory
from contract.devices.session import Announce, CallRecord, Session
from contract.launchers.kinds import kind_of
from contract.launchers.launcher import StartAgain, Values
from contract.spec.model import Kernel


class Executor:
    def __init__(self, kernel: Kernel, device: Device, announce: Announce, expected: Sequence[Values] = ()) -> None:
        self.kernel, self.device, self.announce = kernel, device, announce
        self.launcher = kind_of(kernel)(kernel, device, announce, expected)
        self._launchable: set[str] = set()

    @property
    def on_gpu(self) -> bool:
        return self.device.is_gpu and self.launcher.uses_device

    def require_launchable(self, values: Values, *, is_large: bool) -> None:
        """Saves making inputs that would be refused. Each run still asks the launcher, which may change its mind."""
        if (is_large or self.launcher.plans_ahead) and repr(values) not in self._launchable:
            with contextlib.suppress(NeedsRealRun):
                self.launcher.dry_run(values)
            self._launchable.add(repr(values))

    def run(
        self, values: Values, inputs: Tensors, conditions: Conditions, record: CallRecord, *, large: bool
    ) -> Tensors:
        """`record` gains what was seen and launched, also before a launch fails."""
        memory = Memory(self.kernel, values, inputs, conditions, self.device if self.on_gpu else None, large=large)
        try:
            with Session(self.device, self.announce, memory, conditions, record) as session:
                self.launcher.call(session, values)
        except StartAgain:
            return self.run(values, inputs, conditions, record, large=large)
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
