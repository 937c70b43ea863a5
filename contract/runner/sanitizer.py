"""Runs a worker under compute-sanitizer, which sees on a GPU the stray reads that reach no output."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

SANITIZED = "under compute-sanitizer"
REPORT_LINES = 7


@functools.cache
def find_sanitizer() -> str | None:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=f"{toolkit}/bin")


class Sanitizer:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelgate-")
        self._log = Path(self._folder.name, "log")
        # An error ends the context, so the launch that made it fails and takes the blame.
        self.command = [
            str(find_sanitizer()),
            "--tool=memcheck",
            "--destroy-on-device-error=context",
            "--padding=65536",
        ]
        self.command += [
            "--report-api-errors=no",
            "--show-backtrace=device",
            "--print-limit=1",
            f"--log-file={self._log}",
        ]

    def report(self) -> str:
        text = self._log.read_text(errors="replace") if self._log.exists() else ""
        lines = [line.lstrip("= ") for line in text.splitlines()[1:]]
        return "".join(f"\n{line}" for line in lines[:REPORT_LINES] if line)

    def close(self) -> None:
        self._folder.cleanup()
