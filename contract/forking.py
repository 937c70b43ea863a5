"""Starts a server as a copy of this process, which has done the imports that would take a new one most of a second."""

import contextlib
import gc
import importlib
import io
import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Mapping
from typing import NoReturn

_NOT_SHARED = ("torch", "triton", "cupy", "distributed")
"""They have threads or a device, or are users' code that a control may edit."""
_POLL_SECONDS = 0.002

_is_allowed = False


def allow_forking(is_allowed: bool = True) -> None:
    """For a process that is the checker's own, and runs none of the user's code."""
    global _is_allowed
    _is_allowed = is_allowed


def can_fork() -> bool:
    return _is_allowed and sys.platform == "linux" and not any(name in sys.modules for name in _NOT_SHARED)


class ForkedProcess:
    """As much of a Popen as a worker needs. It leads a session of its own, and `stdout` has its stderr too."""

    def __init__(self, module: str, stdin: int, env: Mapping[str, str]) -> None:
        serve = importlib.import_module(module).serve
        (output, its_output), (ready, until_ready) = os.pipe(), os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # our threads only pass on text
            self.pid = os.fork()
        if not self.pid:
            code = 1
            try:
                _start_afresh(stdin, its_output, env)
                serve()
                code = 0
            except BaseException:
                traceback.print_exc()
            finally:
                _leave(code)
        self.returncode: int | None = None
        self.stdout = os.fdopen(output, "rb")
        os.close(its_output)
        os.close(until_ready)
        with os.fdopen(ready, "rb") as pipe:
            pipe.read()  # from now on, it can be stopped through its session

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while self.returncode is None:
            pid, status = os.waitpid(self.pid, 0 if timeout is None else os.WNOHANG)
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif timeout is not None and time.monotonic() > started + timeout:
                raise subprocess.TimeoutExpired(f"worker {self.pid}", timeout)
            else:
                time.sleep(_POLL_SECONDS)
        return self.returncode


def _start_afresh(stdin: int, output: int, env: Mapping[str, str]) -> None:
    allow_forking(False)
    gc.freeze()  # the parent's garbage must not be cleaned up here: that would delete its temporary files
    gc.set_threshold(5_000)
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for theirs, ours in ((stdin, 0), (output, 1), (output, 2)):
        os.dup2(theirs, ours)
    # The numbers stay taken, since objects of the parent's still hold them.
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, nothing}:  # noqa: PTH208
        os.dup2(nothing, number, inheritable=False)
    # New streams, since the old ones may hold the parent's text, or a lock that one of its threads had.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), errors="backslashreplace", line_buffering=True)
        for number in (1, 2)
    )
    sys.path[:] = map(os.path.abspath, sys.path)
    os.environ.update(env)


def _leave(code: int) -> NoReturn:
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    os._exit(code)
