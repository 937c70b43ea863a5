"""Runs host code with no memory and no kernels, to learn its launches at any size and on any target.

That happens in a process of its own for each architecture: what the code keeps between calls, in a static variable or
in Python, must never reach a real run.
"""

import contextlib
import os
import subprocess
import traceback
import weakref
from multiprocessing.connection import Connection
from typing import Any

from contract.compile.nvrtc import CompileFailed
from contract.dependencies.tracking import current_account, tracking
from contract.devices.dry_run import dry_device
from contract.devices.failures import CannotRun, Crashed, LaunchFailed, NeedsRealRun
from contract.devices.launch_limits import Launch
from contract.devices.session import Session
from contract.devices.trace import Trace
from contract.errors import NoVerdict, Refused
from contract.launchers.launcher import Launcher, Values, noting_the_ending
from contract.launchers.python_lines import PythonLines
from contract.launchers.tuning import Tuning
from contract.memo import Memo
from contract.processes import connection_to_parent, exit_reason, start_server

_processes: dict[str, tuple[subprocess.Popen, Connection]] = {}
_last_served: dict[str, weakref.ref[Launcher]] = {}
"""A kernel holds all its sources, and sending it takes longer than a dry run."""


def dry_run_apart(launcher: Launcher, values: Values, target: str | None) -> list[Launch]:
    return _ask(launcher, values, target, is_traced=False)


def trace_apart(launcher: Launcher, values: Values) -> Trace:
    failed = Trace()
    with noting_the_ending(failed):
        return _ask(launcher, values, None, is_traced=True)
    return failed


def lines_apart(launcher: Launcher, values: Values) -> PythonLines:
    return _ask(launcher, values, None, is_traced=False, wants_lines=True)


def end_dry_runs(arch: str) -> None:
    """The next one gets a new process."""
    if arch in _processes:
        process, connection = _processes.pop(arch)
        connection.close()
        process.wait()


def _ask(launcher: Launcher, values: Values, target: str | None, *, is_traced: bool, wants_lines: bool = False) -> Any:
    arch, running = target or launcher.own_arch, None
    if arch not in _processes:
        _last_served.pop(arch, None)
        _processes[arch] = start_server(
            __name__, stdout=subprocess.DEVNULL, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        )
    process, connection = _processes[arch]
    is_known = arch in _last_served and _last_served[arch]() is launcher
    subject = None if is_known else (type(launcher), launcher.kernel, launcher.expected)
    try:
        request = (subject, dict(values), arch, target, is_traced, wants_lines, launcher.tuning.choice)
        connection.send((current_account(), *request))
        _last_served[arch] = weakref.ref(launcher)
        while (message := connection.recv())[0] == "running":
            _, running, restarts_clock = message
            launcher.announce(running, restarts_clock=restarts_clock)
    except (EOFError, ConnectionError):
        del _processes[arch]
        reason = exit_reason(process.wait())
        if running is None:
            raise NoVerdict(f"the process for the dry runs of {launcher.kernel.label} ended ({reason})") from None
        raise Crashed(f"{running} crashed its process ({reason}), with no memory behind its device pointers") from None
    finally:
        launcher.announce(None)
    kind, answer, picks = message
    launcher.tuning.picks += picks
    if kind == "failed":
        raise answer
    return answer


def serve() -> None:
    connection = connection_to_parent()
    launchers: Memo[Launcher] = Memo(16, lambda launcher: 1)

    def announce(what: str | None, /, *, restarts_clock: bool = True) -> None:
        connection.send(("running", what, restarts_clock))

    def dry_run(subject: Any, tuning: Tuning, values: Values, arch: str, target: str | None, is_traced: bool) -> Any:
        (kind, kernel, expected), device, trace = subject, dry_device(arch), Trace() if is_traced else None
        kernel.edits.apply()  # this process ends with its worker, which has only these
        key = kernel, is_traced  # a search has a copy of its own, so that its sizes leave nothing for a check to meet
        launcher = launchers.get(key) or launchers.put(key, kind(kernel, device, announce, expected))
        launcher.tuning = tuning
        with Session(device, announce, target=target, trace=trace) as session:
            with noting_the_ending(trace) if trace else contextlib.nullcontext():
                launcher.call(session, values)
            return trace or session.record.launches

    subject = None
    while True:
        try:
            account, new_subject, *request, wants_lines, choice = connection.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        subject, tuning = new_subject or subject, Tuning(choice)
        try:
            lines = PythonLines()
            with tracking(account), lines.tracing() if wants_lines else contextlib.nullcontext():
                reply = "launches", dry_run(subject, tuning, *request)
            reply = ("lines", lines) if wants_lines else reply
        except CannotRun as error:
            reply = "failed", NeedsRealRun(str(error))
        except (LaunchFailed, Refused, NoVerdict, CompileFailed, NeedsRealRun, MemoryError) as error:
            reply = "failed", error
        except Exception:
            reply = "failed", NoVerdict(f"Kernelgate itself failed; please report this.\n{traceback.format_exc()}")
        connection.send((*reply, [] if isinstance(reply[1], Trace) else tuning.picks))
        del reply  # an error's frames hold the launcher's tensors
