"""Runs a project in this process, and asks what `--changed` would check again without starting a worker."""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from contract.checking import Run, check, open_history
from contract.dependencies.states import file_clock
from contract.devices.machine import CPU
from contract.report.display import Silent
from contract.reuse.history import Reuse
from contract.runner.selection import Selection
from contract.spec.load import load_contract

BOUND = Selection(checks=("bound",))
ON_THE_HOST = {"source": None, "dims": None, "arrays": "numpy", "launch": "launch.py:scale"}
LAUNCH_PY = "def scale(x, w, y):\n    y[...] = x * w\n"


def after_all_writes():
    now = time.time_ns()
    while (since := file_clock()) <= now:  # it can lag a file's stamp by over a tick, which counts as saved in the run
        time.sleep(0.001)
    return since


@contextlib.contextmanager
def a_run(folder, *, is_wanted=True, is_watched=False, **options):
    since = after_all_writes()
    with tempfile.NamedTemporaryFile() as log:
        reuse = Reuse(Path(log.name), since, is_wanted, is_watched)
        yield replace(Run(load_contract(folder / "contract.yaml"), CPU, BOUND, jobs=1, reuse=reuse), **options)


def checked(folder, display=None, **options):
    with a_run(folder, **options) as run:
        return check(run, display or Silent())


def stale(folder, **options):
    with a_run(folder, **options) as run:
        history = open_history(run)
        return {kernel.name for kernel in history.plan.counted if kernel not in history.reused}


@contextlib.contextmanager
def edited(file, change):
    """The change is the new content, or a text and what takes its place."""
    old = file.read_bytes() if file.exists() else None
    if isinstance(change, tuple):
        assert change[0] in old.decode()
        change = old.decode().replace(*change)
    file.write_bytes(change.encode() if isinstance(change, str) else change)
    try:
        yield
    finally:
        file.unlink() if old is None else file.write_bytes(old)
