import contextlib
import signal
import subprocess

import psutil
import pytest

from tests.reuse.tools import LAUNCH_PY, ON_THE_HOST
from tests.support import COMMAND, SCALE_CU, needs_nvcc, write_project


@contextlib.contextmanager
def watching(folder):
    options = ["--watch", "--backend", "cpu", "--check", "bound", "--jobs", "1", "--reproducers", ""]
    process = psutil.Popen(
        ["timeout", "120", *COMMAND, "run", *options],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()


@pytest.fixture
def watcher(tmp_path):
    files = {"launch.py": "import helpers.factor as f\n" + LAUNCH_PY.replace("x * w", "x * w * f.ONE")}
    write_project(tmp_path, {"scale": ON_THE_HOST | {"reference": "formulas/later.py:scale"}}, files=files)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/factor.py").write_text("ONE = 1")
    with watching(tmp_path) as process:
        yield process


def next_run(watcher):
    lines = []
    for line in watcher.stdout:
        if line.startswith("Watching"):
            return "".join(lines)
        lines.append(line)
    raise AssertionError("".join(lines))


def test_it_goes_on_through_a_broken_contract_a_failure_and_a_fix(tmp_path, watcher):
    assert "there is no file formulas/later.py" in next_run(watcher)
    (tmp_path / "formulas").mkdir()
    (tmp_path / "reference.py").rename(tmp_path / "formulas/later.py")
    assert "1 pass gates 1-4, 0 fail" in next_run(watcher)

    (tmp_path / "helpers/.factor.swap").write_text("ONE = 2")
    (tmp_path / "helpers/.factor.swap").rename(tmp_path / "helpers/factor.py")
    text = next_run(watcher)
    assert "helpers/factor.py has changed" in text and "0 pass gates 1-4, 1 fail" in text
    assert text.index("FAIL demo/scale: bound") < text.index("FAIL    demo/scale")

    with (tmp_path / "contract.yaml").open("a") as contract:
        contract.write("# a comment\n")
    assert "1 fail" in (text := next_run(watcher)) and "1 kernels reused" in text

    (command,) = watcher.children()
    command.send_signal(signal.SIGINT)
    assert (watcher.stdout.read(), watcher.wait()) == ("interrupted\n", 130)


@needs_nvcc
def test_it_sees_a_header_that_only_nvcc_finds_go_and_come_back(tmp_path):
    launcher = "void run(const float* x, const float* w, float* y, int rows, int n) { scale<<<rows, 4>>>(x, w, y, n); }"
    files = {"kernel.cu": f"#include <far.h>\n{SCALE_CU}{launcher}", "elsewhere/far.h": ""}
    kernel = {"flags": [f"-isystem={tmp_path}/elsewhere"], "launch": {"call": "run", "args": "x, w, y, rows, n"}}
    with watching(write_project(tmp_path, {"scale": kernel}, files=files)) as watcher:
        assert "1 pass gates 1-4, 0 fail" in next_run(watcher)
        (tmp_path / "elsewhere/far.h").unlink()
        assert "far.h: No such file" in next_run(watcher)
        (tmp_path / "elsewhere/far.h").touch()
        assert "1 pass gates 1-4, 0 fail" in next_run(watcher)
