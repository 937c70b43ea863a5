"""Runs a worker under compute-sanitizer, which sees on a GPU the stray reads and the races that reach no output."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from contract.cases.case import MEMCHECKED, RACECHECKED, Case
from contract.launchers.kinds import kind_of
from contract.spec.model import Kernel

REPORT_LINES = 7
_OPTIONS = {
    # An error ends the context, so the launch that made it fails and takes the blame.
    MEMCHECKED: ("--tool=memcheck", "--destroy-on-device-error=context", "--padding=65536", "--print-limit=1"),
    RACECHECKED: ("--tool=racecheck", "--print-limit=0"),
}


@functools.cache
def find_sanitizer() -> str | None:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=f"{toolkit}/bin")


def sanitized(kernel: Kernel, cases: Iterable[tuple[str, Case]]) -> list[tuple[str, Case]]:
    """The cases that `--sanitize` adds to these. A library's races are not the launcher's to mend."""
    kind = kind_of(kernel)
    twists = {"guards": kind.uses_device and MEMCHECKED, "repeat": kind.sees_launches and RACECHECKED}
    small = [(check, case) for check, case in cases if not case.is_large and not case.twist]
    return [(check, case.but(twist=twist)) for check, case in small if (twist := twists.get(check))]


class Sanitizer:
    def __init__(self, twist: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-")
        self._log = Path(self._folder.name, "log")
        self.race_log = self._log if twist == RACECHECKED else None
        """A race does not stop its launch, so the worker looks for it there."""
        self.command = [str(find_sanitizer()), *_OPTIONS[twist]]
        self.command += ["--report-api-errors=no", "--show-backtrace=device", f"--log-file={self._log}"]

    def report(self) -> str:
        """Of the error that ended the worker."""
        text = self._log.read_text(errors="replace") if self._log.exists() and not self.race_log else ""
        lines = [line.lstrip("= ") for line in text.splitlines()[1:]]
        return "".join(f"\n{line}" for line in lines[:REPORT_LINES] if line)

    def close(self) -> None:
        self._folder.cleanup()
