"""Runs the command in a copy of a process that has done its imports, which take most of a small run.

The copies share one hash seed and one environment. A test that needs others, or is about start-up, takes a new process.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

_SERVER = """
import gc, json, os, sys
sys.path.append(sys.argv[1])
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
import contract.cli.app, contract.checking, contract.runner.worker
gc.freeze()
for line in sys.stdin:
    folder, arguments, outputs = json.loads(line)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    os.chdir(folder)
    for number, name in enumerate([os.devnull, *outputs]):
        with open(name, "r+") as file:
            os.dup2(file.fileno(), number)
    sys.argv[1:] = arguments
    contract.cli.main()
    break
"""


def _environment():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class ForkServer:
    def __init__(self):
        self._environment, self._process = None, None

    @contextlib.contextmanager
    def serving(self):
        """For commands in the present environment. The process starts with the first."""
        self._environment = _environment()
        with contextlib.ExitStack() as self._stack:
            yield

    def can_run(self):
        return self._environment == _environment()

    def run(self, folder, arguments):
        """The exit code, stdout and stderr."""
        if not self._process:
            command = [sys.executable, "-P", "-c", _SERVER, ROOT]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self._process = self._stack.enter_context(server)
        with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
            request = [str(Path(folder).absolute()), arguments, [stdout.name, stderr.name]]
            print(json.dumps(request), file=self._process.stdin, flush=True)
            return int(self._process.stdout.readline()), stdout.read(), stderr.read()


FORK_SERVER = ForkServer()
