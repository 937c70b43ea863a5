"""Runs a worker under compute-sanitizer, which sees on a GPU the stray reads and the races that reach no output."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

from contract.cases.case import SanitizerTool

REPORT_LINES = 7
_OPTIONS = {
    # An error ends the context, so the launch that made it fails and takes the blame.
    SanitizerTool.MEMCHECK: (
        "--tool=memcheck",
        "--destroy-on-device-error=context",
        "--padding=65536",
        "--print-limit=1",
    ),
    SanitizerTool.RACECHECK: ("--tool=racecheck", "--print-limit=0"),
}


@functools.cache
def find_sanitizer() -> str | None:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=f"{toolkit}/bin")


class Sanitizer:
    def __init__(self, tool: SanitizerTool) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-")
        self._log = Path(self._folder.name, "log")
        self.race_log = self._log if tool is SanitizerTool.RACECHECK else None
        """A race does not stop its launch, so the worker looks for it there."""
        self.command = [str(find_sanitizer()), *_OPTIONS[tool]]
        self.command += ["--report-api-errors=no", "--show-backtrace=device", f"--log-file={self._log}"]

    def report(self) -> str:
        """Of the error that ended the worker."""
        text = self._log.read_text(errors="replace") if self._log.exists() and not self.race_log else ""
        lines = [line.lstrip("= ") for line in text.splitlines()[1:]]
        return "".join(f"\n{line}" for line in lines[:REPORT_LINES] if line)

    def close(self) -> None:
        self._folder.cleanup()
