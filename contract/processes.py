"""Starts a Python process that serves requests over a socket, and says why one has ended."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from contract.activity import ActivityBoard, own_board, write_to
from contract.forking import ForkedProcess


def start_server(
    module: str, wrapper: Sequence[str] = (), board: ActivityBoard | None = None, **options: Any
) -> tuple[subprocess.Popen, Connection]:
    """Runs the module's `serve`. The socket goes as stdin, which even a wrapper such as compute-sanitizer passes on.

    With no board of its own, it writes to this process's, since this one will be waiting for it.
    """
    boot = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve; serve()"
    ours, theirs = _sockets(board or own_board() or ActivityBoard())
    with theirs:
        command = [*wrapper, sys.executable, "-P", "-c", boot, *map(os.path.abspath, sys.path)]
        return subprocess.Popen(command, stdin=theirs.fileno(), **options), Connection(ours.detach())


def fork_server(module: str, board: ActivityBoard, env: Mapping[str, str]) -> tuple[ForkedProcess, Connection]:
    """The same, where `can_fork`."""
    ours, theirs = _sockets(board)
    with theirs:
        return ForkedProcess(module, theirs.fileno(), env), Connection(ours.detach())


def _sockets(board: ActivityBoard) -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    socket.send_fds(ours, [b"."], [board.file.fileno()])
    return ours, theirs


def connection_to_parent() -> Connection:
    ours = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _, (board,), _, _ = socket.recv_fds(ours, 1, 1)
    write_to(ActivityBoard(os.fdopen(board, "r+b")))
    return Connection(ours.detach())


class Descendant(NamedTuple):
    program: str
    is_stopped: bool
    """By a signal such as SIGSTOP."""
    session: int


def in_sessions_of_children() -> list[Descendant]:
    """The children that lead a session of their own, and all that they have started."""
    found, children = [], set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            program, _, rest = (folder / "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
            state, parent, _, session = rest.split()[:4]
            found.append(Descendant(program, state == "T", int(session)))
            if int(parent) == os.getpid():
                children.add(int(folder.name))
    return [each for each in found if each.session in children]


def exit_reason(code: int | None) -> str:
    if code is not None and -code in signal.valid_signals():
        return signal.strsignal(-code) or f"signal {-code}"
    return f"exit status {code}"
