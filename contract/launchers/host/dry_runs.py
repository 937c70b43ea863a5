"""Runs host code with no memory and no kernels, to learn its launches at any size and on any target.

That happens in a process of its own for each architecture: what the code keeps between calls, in a static variable or
in Python, must never reach a real run.
"""

import os
import subprocess
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from contract.compile.nvrtc import CompileFailed
from contract.devices.dry_run import dry_device
from contract.devices.failures import CannotRun, Crashed, LaunchFailed, NeedsRealRun
from contract.devices.launch_limits import Launch
from contract.devices.session import Session
from contract.errors import NoVerdict, Refused
from contract.launchers.launcher import Launcher, Values
from contract.memo import Memo
from contract.processes import connection_to_parent, exit_reason, start_server

_processes: dict[str, tuple[subprocess.Popen, Connection]] = {}


def dry_run_apart(launcher: Launcher, values: Values, target: str | None) -> list[Launch]:
    arch, running = target or launcher.own_arch, None
    if arch not in _processes:
        _processes[arch] = start_server(
            __name__, stdout=subprocess.DEVNULL, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        )
    process, connection = _processes[arch]
    try:
        connection.send((type(launcher), launcher.kernel, launcher.expected, dict(values), arch, target))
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
    if message[0] == "failed":
        raise message[1]
    return message[1]


def serve() -> None:
    connection = connection_to_parent()
    launchers: Memo[Launcher] = Memo(16, lambda launcher: 1)

    def announce(what: str | None, /, *, restarts_clock: bool = True) -> None:
        connection.send(("running", what, restarts_clock))

    def dry_run(kind: Any, kernel: Any, expected: Sequence[Values], values: Values, arch: str, target: Any) -> Any:
        device = dry_device(arch)
        launcher = launchers.get(kernel) or launchers.put(kernel, kind(kernel, device, announce, expected))
        with Session(device, announce, target=target) as session:
            launcher.call(session, values)
            return session.record.launches

    while True:
        try:
            request = connection.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        try:
            connection.send(("launches", dry_run(*request)))
        except CannotRun as error:
            connection.send(("failed", NeedsRealRun(str(error))))
        except (LaunchFailed, Refused, NoVerdict, CompileFailed, NeedsRealRun, MemoryError) as error:
            connection.send(("failed", error))
        except Exception:
            failure = NoVerdict(f"Kernelgate itself failed; please report this.\n{traceback.format_exc()}")
            connection.send(("failed", failure))
