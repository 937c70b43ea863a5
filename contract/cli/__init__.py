"""The `kernelgate` command, and how it ends.

Each command imports the checker only once it needs it, so that help and a contract's error come at once.
"""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import traceback

from contract.errors import NoVerdict, printable
from contract.forking import allow_forking
from contract.logs import LogStream


def main() -> None:
    _start("main")


def run_contract() -> None:
    _start("run_contract")


def _start(program: str) -> None:
    # Start-up and exit make little garbage, and looking for it takes a fifth of their time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as in the workers; NumPy's import would start a thread a core
    allow_forking()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = (stream and LogStream(stream) for stream in (sys.stdout, sys.stderr))
    # Both unwind the stack, which stops the workers.
    signal.signal(signal.SIGINT, lambda *_: _exit(128 + signal.SIGINT, "interrupted"))
    signal.signal(signal.SIGTERM, lambda *_: _exit(128 + signal.SIGTERM, "terminated"))
    # Left alone, Python exits 1 on any error, a failed import included; and 1 says that a kernel fails.
    try:
        getattr(importlib.import_module("contract.cli.app"), program)()
    except NoVerdict as error:
        _exit(2, f"error: {printable(str(error))}")
    except ModuleNotFoundError as error:
        _exit(2, f"error: {error}; install Kernelgate and what it needs with `pip install .`")
    except Exception:
        _require_working_folder()
        _exit(2, f"error: Kernelgate itself failed; please report this.\n{traceback.format_exc()}")


def _require_working_folder() -> None:
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        _exit(2, "error: the working folder has been deleted")


def _exit(code: int, message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    raise SystemExit(code)
