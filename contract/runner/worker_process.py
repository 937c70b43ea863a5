"""The parent's end of a worker: sends it a job, and turns its death or its silence into an outcome."""

import contextlib
import math
import mmap
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from multiprocessing import reduction
from multiprocessing.connection import Connection

from contract.cases.case import SanitizerTool
from contract.devices.failures import Cause
from contract.devices.machine import Machine
from contract.devices.sanitizer import Sanitizer
from contract.gates.findings import Finding, Outcome, Status
from contract.gates.jobs import Job
from contract.launchers.kinds import kind_of
from contract.processes import exit_reason, start_server
from contract.spec.model import Kernel

_HEAD, _SIZE = 16, 1 << 14
SLOW_LAUNCH_FACTOR = 4
"""Large cases take longer, and a library may compile in its first launch."""
OTHER_WORK_SECONDS = 1800
"""For a compile or a reference, which are not the kernel's fault."""
# The workers already use every core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class CurrentLaunch:
    """Which launch a worker is in, and since when. It is shared memory, because a message for each launch is slow.

    The worker sets it, and its parent reads it. The text can be trusted once the worker is stuck or gone.
    """

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)
        # When the last launch began or ended, in nanoseconds, and the length of its text: 0 once it has ended.
        self._head = memoryview(self._memory)[:_HEAD].cast("q")

    @classmethod
    def sent_over(cls, connection: Connection, pid: int) -> "CurrentLaunch":
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_SIZE))
            file.flush()
            with contextlib.suppress(ConnectionError):  # the first poll finds out why it died
                reduction.send_handle(connection, file.fileno(), pid)
            return cls(file.fileno())

    @classmethod
    def received_over(cls, connection: Connection) -> "CurrentLaunch":
        descriptor = reduction.recv_handle(connection)
        try:
            return cls(descriptor)
        finally:
            os.close(descriptor)

    def set(self, launch: str | None, /, *, restarts_clock: bool = True) -> None:
        text = (launch or "").encode(errors="replace")[: _SIZE - _HEAD]
        # The time goes first, so that a new launch is never seen with an old time.
        if restarts_clock:
            self._head[0] = time.monotonic_ns()
        self._memory[_HEAD : _HEAD + len(text)] = text
        self._head[1] = len(text)

    def read(self) -> tuple[str | None, float]:
        """The launch, if one is running, and when that last changed, by `time.monotonic`."""
        text = self._memory[_HEAD : _HEAD + self._head[1]]
        return text.decode(errors="replace") or None, self._head[0] / 1e9


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker is started for."""

    gpu: str | None
    """As CUDA_VISIBLE_DEVICES names it."""
    launches: bool
    sanitizer: SanitizerTool | None


class Worker:
    def __init__(self, machine: Machine, timeout: float, setup: WorkerSetup) -> None:
        self._timeout, self.setup = timeout, setup
        self.sanitizer = Sanitizer(setup.sanitizer) if setup.sanitizer else None
        wrapper = self.sanitizer.command if self.sanitizer else []
        # In its own session, so that Ctrl-C reaches only the parent. Whatever it prints goes to stderr,
        # which keeps SUMMARY the last line of stdout.
        env = {**_ONE_THREAD, **os.environ, **({"CUDA_VISIBLE_DEVICES": setup.gpu} if setup.gpu else {})}
        self._process, self.connection = start_server(
            "contract.runner.worker", wrapper, stdout=2, env=env, start_new_session=True
        )
        self._current = CurrentLaunch.sent_over(self.connection, self._process.pid)
        self._send((machine, setup.launches, bool(self.sanitizer), self.sanitizer and self.sanitizer.race_log))
        self.kernel: Kernel | None = None
        self.job: Job | None = None
        self.next_look = math.inf
        """The soonest that its time can be up."""
        self.is_alive = True

    def start(self, kernel: Kernel, job: Job, gpu_bytes: float) -> None:
        self._current.set(None)
        self._send((None if kernel is self.kernel else kernel, job, gpu_bytes))
        self.kernel, self.job = kernel, job
        self.next_look = time.monotonic() + self._launch_seconds()

    def poll(self) -> Outcome | None:
        """The job's outcome, if it has one by now."""
        try:
            if self.connection.poll():
                kind, content = self.connection.recv()
                if kind == "error":
                    return Outcome(Status.ERROR, content + self._last_words())
                if kind == "last":
                    more = self._last_words()
                    cause = Cause.RESULT if "Invalid" in more else None  # the sanitizer stopped it at a stray access
                    findings = tuple(
                        replace(f, message=f.message + more, cause=cause or f.cause) for f in content.findings
                    )
                    return replace(content, findings=findings)
                return content
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            how = f"crashed its process ({exit_reason(self._process.returncode)})"
            return self._ended(self._current.read()[0], Cause.CRASH, how)
        now = time.monotonic()
        launch, since = self._current.read()
        allowed = self._launch_seconds() if launch else max(OTHER_WORK_SECONDS, self._timeout)
        if now > since + allowed:
            return self._ended(launch, Cause.TIMEOUT, f"did not finish in {allowed:g} s (see --timeout)")
        self.next_look = min(since + allowed, now + self._launch_seconds())
        return None

    def stop(self) -> None:
        if self.is_alive:
            self.is_alive = False
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> None:
        self._process.wait()
        self.connection.close()
        if self.sanitizer:
            self.sanitizer.close()

    def _last_words(self) -> str:
        """Stops a worker that is leaving anyway. The sanitizer's report is whole only once it has."""
        if self.sanitizer:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(20)
        self.stop()
        return self.sanitizer.report() if self.sanitizer else ""

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # the next poll finds out why it died
            self.connection.send(message)

    def _launch_seconds(self) -> float:
        assert self.kernel and self.job
        return self._timeout * (
            SLOW_LAUNCH_FACTOR if self.job.case.is_large or kind_of(self.kernel).allocates or self.sanitizer else 1
        )

    def _ended(self, launch: str | None, cause: Cause, what_happened: str) -> Outcome:
        assert self.kernel and self.job
        self.stop()
        check, case = self.job.check, self.job.case
        if launch is None:
            return Outcome(
                Status.ERROR,
                f"the worker checking `{check}` of {self.kernel.label} {what_happened}, outside any launch: "
                f"in the reference, in the compiler, or for lack of memory. The case: {case.describe(self.kernel)}",
            )
        return Outcome(Status.FAILED, findings=(Finding(check, case, f"{launch} {what_happened}", check, cause),))
