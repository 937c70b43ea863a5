import signal
import subprocess

import psutil
import pytest

from tests.reuse.tools import LAUNCH_PY, ON_THE_HOST
from tests.support import COMMAND, write_project


@pytest.fixture
def watcher(tmp_path):
    files = {"launch.py": "import helpers.factor as f\n" + LAUNCH_PY.replace("x * w", "x * w * f.ONE")}
    write_project(tmp_path, {"scale": ON_THE_HOST | {"reference": "formulas/later.py:scale"}}, files=files)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/factor.py").write_text("ONE = 1")
    options = ["--watch", "--backend", "cpu", "--check", "bound", "--jobs", "1", "--reproducers", ""]
    process = psutil.Popen(
        ["timeout", "120", *COMMAND, "run", *options],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    yield process
    if process.poll() is None:
        process.terminate()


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
