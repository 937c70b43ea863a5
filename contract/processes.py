"""Starts a Python process that serves requests over a socket, and says why one has ended."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any


def start_server(module: str, wrapper: Sequence[str] = (), **options: Any) -> tuple[subprocess.Popen, Connection]:
    """Runs the module's `serve`. The socket goes as stdin, which even a wrapper such as compute-sanitizer passes on."""
    boot = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve; serve()"
    ours, theirs = socket.socketpair()
    with theirs:
        command = [*wrapper, sys.executable, "-P", "-c", boot, *map(os.path.abspath, sys.path)]
        return subprocess.Popen(command, stdin=theirs.fileno(), **options), Connection(ours.detach())


def connection_to_parent() -> Connection:
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection


def exit_reason(code: int | None) -> str:
    if code is not None and -code in signal.valid_signals():
        return signal.strsignal(-code) or f"signal {-code}"
    return f"exit status {code}"
