"""Writes small projects and runs the command on them."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from contract.compile import nvcc
from tests.fork_server import FORK_SERVER

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [
    sys.executable,
    "-P",
    "-c",
    f"import sys; sys.path.append({str(ROOT)!r}); import contract.cli as c; c.main()",
]
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
needs_nvcc = pytest.mark.skipif(not nvcc.is_installed(), reason="needs nvcc and g++")

SCALE_CU = """\
extern "C" __global__ void scale(const float* x, const float* w, float* y, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] * w[i];
}
"""
SCALE_PY = "def scale(x, w):\n    return x * w\n"
SCALE = {
    "source": "kernel.cu",
    "reference": "reference.py:scale",
    "inputs": {"x": "f32[rows, n]", "w": "f32[n]"},
    "outputs": {"y": "f32[rows, n]"},
    "launch": {"entry": "scale", "grid": "rows", "block": 4, "args": "x, w, y, n"},
    "shapes": [{"rows": 3, "n": 6}],
    "dims": {"n": {"tile": 4}},
}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def write_project(folder, kernels=None, controls=None, files=None, **top):
    """One set, `demo`. Each kernel is SCALE with the given fields laid over it; a field set to None is removed."""
    kernels = {
        name: {key: value for key, value in (SCALE | fields).items() if value is not None}
        for name, fields in (kernels or {"scale": {}}).items()
    }
    demo = {"kernels": kernels} | ({"controls": controls} if controls else {})
    write_files(folder, {"kernel.cu": SCALE_CU, "reference.py": SCALE_PY, **(files or {})})
    (folder / "contract.yaml").write_text(
        yaml.safe_dump({"version": 1, **top, "sets": {"demo": demo}}, sort_keys=False)
    )
    return folder


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str
    report: dict | None = None

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout}\n{self.stderr}"

    @property
    def summary(self):
        return self.stdout.splitlines()[-1]

    def kernel(self, name):
        """By `name` or `set/name`."""
        return next(k for k in self.report["kernels"] if name in (k["name"], f"{k['set']}/{k['name']}"))

    def control(self, name):
        return next(control for control in self.report["controls"] if control["name"] == name)

    def failed(self, name):
        return {check for check, status in self.kernel(name)["checks"].items() if status == "fail"}

    def message(self, name, check):
        return next(failure["message"] for failure in self.kernel(name)["failures"] if failure["check"] == check)


def kernelgate(folder, *arguments, env=None, may_fork=False):
    words = list(map(str, arguments))
    if may_fork and env is None and FORK_SERVER.can_run():
        ran = Ran(*FORK_SERVER.run(folder, words))
    else:
        done = subprocess.run([*COMMAND, *words], cwd=folder, capture_output=True, text=True, env=env)
        ran = Ran(done.returncode, done.stdout, done.stderr)
    print(ran.stdout, ran.stderr)  # pytest shows it whole when the test fails
    return ran


def run(folder, *arguments, backend="cpu", checks=(), env=None):
    """`kernelgate run` with one worker, and its JSON report."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    selected = [word for check in checks for word in ("--check", check)]
    arguments = ("--backend", backend, "--jobs", 1, "--json", report, *selected, *arguments)
    # A stored result must be found by a process with another hash seed.
    ran = kernelgate(folder, "run", *arguments, env=env, may_fork=backend == "cpu" and "--changed" not in arguments)
    ran.report = json.loads(report.read_text()) if report.exists() else None
    return ran
