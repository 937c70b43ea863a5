"""Runs a checkout's `kernelgate` command, and says what that cost."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_MEASURED = """
import atexit, json, resource, sys
file = sys.argv.pop(1)
def note():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    with open(file, "w") as stream:
        json.dump([[each.ru_utime + each.ru_stime, each.ru_maxrss / 1000] for each in usages], stream)
atexit.register(note)
from contract.cli import main
main()
"""


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mb: float


class Ended(NamedTuple):
    seconds: float
    parent: Usage
    workers: Usage
    """Their time together, and the largest one's memory."""
    output: str

    @property
    def cpu_seconds(self) -> float:
        return self.parent.cpu_seconds + self.workers.cpu_seconds


def kernelgate(checkout: Path, folder: Path, cache: Path, *arguments: str, code: int = 0) -> Ended:
    environment = os.environ | {"PYTHONPATH": str(checkout), "KERNELGATE_CACHE_DIR": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.NamedTemporaryFile() as usages:
        command, start = [sys.executable, "-P", "-c", _MEASURED, usages.name, *arguments], time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != code:
            raise SystemExit(f"{done.stdout}{done.stderr}\nIt exited {done.returncode}, so its time means nothing.")
        return Ended(seconds, *(Usage(*each) for each in json.load(usages)), done.stdout)


def checkout_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=lambda text: Path(text).resolve(), metavar="CHECKOUT", help="measure it too")
    return parser
