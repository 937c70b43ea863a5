"""A worker process: examines one case at a time, so that a crash or a hang costs only that case."""

import contextlib
import ctypes
import fcntl
import gc
import os
import signal
import sys
import traceback
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import contract.emulator.program  # noqa: F401 (imported before the fork, and so once for all workers)
from contract.activity import own_board
from contract.compile import nvrtc
from contract.compile.cache import cached
from contract.dependencies.tracking import Account, tracking
from contract.devices.device import Device
from contract.devices.machine import Machine
from contract.errors import NoVerdict
from contract.gates.harness import WorkerState
from contract.gates.jobs import examine
from contract.numerics import host_loops
from contract.processes import connection_to_parent
from contract.runner.channel import Channel
from contract.runner.isolation import Isolation, users_python
from contract.spec.model import Kernel

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve() -> None:
    _die_with_parent()
    _keep_freed_memory()
    host_loops.keep_code_in(cached)
    connection, board = Channel(connection_to_parent()), own_board()
    assert board is not None
    isolation = None
    try:
        state = WorkerState(open_device(*connection.receive()), board.announce)
        isolation = Isolation()
        gc.freeze()
        kernels: dict[int, Kernel] = {}
        while not state.is_spent:
            place, new_kernel, job, gpu_bytes = connection.receive()
            kernel = kernels[place] = new_kernel or kernels[place]
            kernel.edits.apply()
            if not isolation.admits(users_python(kernel)):
                _ask_for_a_fresh_worker(connection)
            board.refresh()
            state.clear_for(job.case, gpu_bytes)
            with tracking(Account(kernel.dependency_log, kernel.label) if kernel.dependency_log else None):
                outcome = examine(state, _built_for(kernel, job.case.target) if job.case.target else kernel, job)
            sys.stdout.flush()
            if not isolation.is_sound():
                _ask_for_a_fresh_worker(connection)
            connection.send(("last" if state.is_spent else "outcome", outcome))
        os._exit(0)  # with the context lost, every object's clean-up would print an error
    except (EOFError, ConnectionError):
        pass
    except NoVerdict as error:
        if isolation and isolation.is_shared:  # such as two files that register the same operator
            _ask_for_a_fresh_worker(connection)
        connection.send(("error", str(error)))
    except Exception:
        connection.send(("error", f"Kernelgate itself failed; please report this.\n{traceback.format_exc()}"))


def _ask_for_a_fresh_worker(connection: Channel) -> NoReturn:
    connection.send(("again", None))
    os._exit(0)


def _built_for(kernel: Kernel, target: str) -> Kernel:
    """Otherwise sm_90 would be built as sm_90a wherever `targets` lists both."""
    partner = kernel.same_as and _built_for(kernel.same_as, target)
    return replace(kernel, targets=(target,), same_as=partner, identity=uuid.uuid5(kernel.identity, target))


def open_device(machine: Machine, launches: bool, is_sanitized: bool = False, race_log: Path | None = None) -> Device:
    if machine.backend == "cpu" or not launches:  # compiling needs no context on the GPU
        from contract.devices.cpu import CpuDevice

        return CpuDevice(machine.arch)
    nvrtc.version()  # before CuPy can load another release of it
    try:
        from contract.devices.cuda.gpu import CudaDevice
    except ImportError as error:
        raise NoVerdict(f"CuPy is installed but cannot be imported: {error}") from None
    with _one_at_a_time():
        return CudaDevice(machine.arch, is_sanitized=is_sanitized, race_log=race_log)


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Among this run's workers. Contexts that are made together all take as long as the last would."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            parent = os.open(f"/proc/{os.getppid()}", os.O_RDONLY)
            stack.callback(os.close, parent)
            fcntl.flock(parent, fcntl.LOCK_EX)
        yield


def _keep_freed_memory() -> None:
    """Otherwise glibc returns NumPy's temporaries to the system, and the next ones fault in page by page."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def _die_with_parent() -> None:
    """A worker in an endless kernel would never notice that its parent was killed."""
    prctl: Any = getattr(ctypes.CDLL(None), "prctl", None)
    if prctl:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
