"""The parent's end of a worker: sends it a job, and turns its death or its silence into an outcome."""

import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace

from contract.activity import USERS_PYTHON, Activity, ActivityBoard, Work
from contract.cases.case import SanitizerTool
from contract.devices.failures import Cause
from contract.devices.machine import Machine, has_started_the_driver
from contract.devices.sanitizer import Sanitizer
from contract.errors import printable
from contract.forking import ForkedProcess, can_fork
from contract.gates.findings import Finding, Outcome, Status
from contract.gates.jobs import Job
from contract.logs import relay_to_stderr, without_commands
from contract.processes import exit_reason, fork_server, in_sessions_of_children, start_server
from contract.runner.channel import Channel
from contract.runner.waiting import LONG, SHORT, Patience, describe_activity, patience_for
from contract.spec.model import Kernel

LOOK_SECONDS = 1.0
"""How often a silent worker is looked at."""
RESEND_SECONDS = 0.05
REPEAT_SECONDS = 60
"""Between two lines about the same wait."""
KERNELS_HELD = 16
"""By a worker, so that one which goes back and forth between kernels is not sent their sources each time."""
_SERVER = "contract.runner.worker"
# The workers already use every core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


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
        self._board = ActivityBoard()
        self._process: subprocess.Popen | ForkedProcess
        if can_fork() and not wrapper and (machine.backend == "cpu" or not has_started_the_driver()):
            self._process, connection = fork_server(_SERVER, self._board, env)
        else:
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._process, connection = start_server(
                _SERVER, wrapper, self._board, env=env, start_new_session=True, **output
            )
        assert self._process.stdout
        self._relay, self._channel = relay_to_stderr(self._process.stdout), Channel(connection)
        self.connection = self._channel.fileno()
        """Readable when the worker has something to say."""
        race_log = self.sanitizer and self.sanitizer.race_log
        self._channel.post((machine, setup.launches, bool(self.sanitizer), race_log))
        self.kernel: Kernel | None = None
        self._held: dict[int, Kernel] = {}
        self._places = itertools.cycle(range(KERNELS_HELD))
        self.job: Job | None = None
        self.next_look = math.inf
        """When to poll it, even if it has said nothing."""
        self.is_alive = True
        self._stopped_since: float | None = None
        self._next_check = self._last_excused = self._last_told = -math.inf

    def start(self, kernel: Kernel, job: Job, gpu_bytes: float) -> None:
        self._board.announce(None)
        place = next((at for at, held in self._held.items() if held is kernel), None)
        if is_new := place is None:
            place = next(self._places)
            self._held[place] = kernel
        self._channel.post((place, kernel if is_new else None, job, gpu_bytes))
        self.kernel, self.job, self._stopped_since = kernel, job, None
        self._next_check = time.monotonic() + min(LOOK_SECONDS, self._timeout)
        self._plan_next_look()

    def poll(self) -> Outcome | None:
        """The job's outcome, if it has one by now."""
        self._channel.push()
        try:
            if self._channel.has_message():
                kind, content = self._channel.take()
                if kind == "again":
                    self.stop()
                    return Outcome(Status.NOT_RUN, needs_a_fresh_worker=True)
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
            return self._crashed()
        outcome = self._wait_longer() if time.monotonic() >= self._next_check else None
        self._plan_next_look()
        return outcome

    def stop(self) -> None:
        if self.is_alive:
            self.is_alive = False
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> None:
        self._process.wait()
        self._relay.join(2)  # a process that has left the worker's group may still hold the pipe
        self._channel.close()
        if self.sanitizer:
            self.sanitizer.close()

    def _last_words(self) -> str:
        """Stops a worker that is leaving anyway. The sanitizer's report is whole only once it has."""
        if self.sanitizer:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(20)
        self.stop()
        return self.sanitizer.report() if self.sanitizer else ""

    def _plan_next_look(self) -> None:
        """Nothing wakes the parent when the socket has room again."""
        self.next_look = min(
            self._next_check, time.monotonic() + (RESEND_SECONDS if self._channel.unsent else math.inf)
        )

    def _patience(self, work: Work) -> Patience:
        assert self.kernel and self.job
        is_on_gpu, is_sanitized = self.setup.gpu is not None, bool(self.sanitizer)
        return patience_for(work, self.kernel, self.job, is_on_gpu=is_on_gpu, is_sanitized=is_sanitized)

    def _awaited(self, activity: Activity, now: float) -> tuple[str, float, Patience]:
        """What the run is waiting for, since when, and with what patience."""
        assert self.kernel
        what, pid, patience = describe_activity(activity, self.kernel), self._process.pid, self._patience(activity.work)
        is_recent = now < activity.since + min(LOOK_SECONDS, patience.limit(self._timeout))
        processes = [] if is_recent else in_sessions_of_children()
        if any(each.is_stopped and each.session == pid for each in processes):
            # That is not the kernel's fault, even in a launch.
            self._stopped_since, self._last_excused = self._stopped_since or now, now
            return f"worker {pid}, which a signal stopped in {what}", self._stopped_since, SHORT
        self._stopped_since = None
        # Where PyTorch builds an extension itself, one worker runs ninja and the others wait for it.
        builds = (each.program == "ninja" or (each.program == "nvcc" and each.session == pid) for each in processes)
        if activity.work in USERS_PYTHON and any(builds):
            self._last_excused = now
            return f"a build during {what}", activity.since, LONG
        return what, max(activity.since, self._last_excused), patience

    def _wait_longer(self) -> Outcome | None:
        """Says now and then what the silent worker is doing, and ends it when its time is up."""
        now, activity = time.monotonic(), self._board.read()
        what, since, patience = self._awaited(activity, now)
        limit = patience.limit(self._timeout)
        if now > since + limit:
            if activity.work is Work.LAUNCH and self._stopped_since is None:
                return self._launch_failed(what, Cause.TIMEOUT, f"did not finish in {limit:g} s (see --timeout)")
            return self._no_verdict(f"gave up after {limit:g} s (see --timeout) of waiting for {what}")
        if now > since + patience.quiet and (self._last_told < since or now > self._last_told + REPEAT_SECONDS):
            self._last_told = now
            line = f"waiting for {what} ({now - since:.0f} s of at most {limit:g}), {self._describe_job()}"
            print(without_commands(printable(line)), file=sys.stderr, flush=True)
        self._next_check = min(since + limit, now + LOOK_SECONDS)
        return None

    def _crashed(self) -> Outcome:
        assert self.kernel
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        activity, how = self._board.read(), f"crashed its process ({exit_reason(self._process.returncode)})"
        if activity.work is Work.LAUNCH:
            return self._launch_failed(activity.text, Cause.CRASH, how)
        during = describe_activity(activity, self.kernel)
        return self._no_verdict(f"a worker {how} outside any launch, perhaps for lack of memory, in {during}")

    def _launch_failed(self, launch: str, cause: Cause, what_happened: str) -> Outcome:
        assert self.job
        self.stop()
        check, case = self.job.check, self.job.case
        return Outcome(Status.FAILED, findings=(Finding(check, case, f"{launch} {what_happened}", check, cause),))

    def _no_verdict(self, what_happened: str) -> Outcome:
        self.stop()
        return Outcome(Status.ERROR, f"{what_happened}, {self._describe_job()}")

    def _describe_job(self) -> str:
        assert self.kernel and self.job
        return f"while checking `{self.job.check}` of {self.kernel.label} at {self.job.case.describe(self.kernel)}"
