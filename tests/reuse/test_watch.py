import contextlib
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.reuse.tools import LAUNCH_PY, ON_THE_HOST
from tests.support import COMMAND, SCALE_CU, needs_nvcc, run, write_project


@contextlib.contextmanager
def watching(folder, *more):
    options = ["--watch", "--backend", "cpu", "--check", "bound", "--jobs", "1", "--reproducers", ""]
    process = psutil.Popen(
        ["timeout", "120", *COMMAND, "run", *options, *more],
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
def test_it_follows_a_header_that_only_nvcc_finds(tmp_path):
    launcher = "void run(const float* x, const float* w, float* y, int rows, int n) { scale<<<rows, 4>>>(x, w, y, n); }"
    source = f"#include <far.h>\n{SCALE_CU.replace('w[i]', 'same(w[i])')}{launcher}"
    kernel = {
        "flags": [f"-Xcompiler=-idirafter,{tmp_path}/elsewhere"],
        "launch": {"call": "run", "args": "x, w, y, rows, n"},
    }
    write_project(tmp_path, {"scale": kernel}, files={"kernel.cu": source, "elsewhere/far.h": "#error unfinished"})
    header, text = tmp_path / "elsewhere/far.h", "__device__ float same(float x) { return x * (x == x); }"
    with watching(tmp_path) as watcher:
        assert "unfinished" in next_run(watcher)
        # Undoing the edit gives an object with the first one's key, and other bytes.
        for each, passes in ((text, 1), (text.replace("==", "!="), 0), (None, 0), (text, 1)):
            header.write_text(each) if each else header.unlink()
            assert f"1 kernels, {passes} pass gates 1-4" in next_run(watcher)


def host_project(folder, head):
    launcher = f"import glob, os, sqlite3, subprocess, time, numpy\nGAIN = 1\n{head}\n{LAUNCH_PY}"
    files = {"launch.py": launcher.replace("x * w", "x * w * GAIN"), "gains/notes": "", "table.bin": "\x01"}
    return write_project(folder, {"scale": ON_THE_HOST}, files=files)


@pytest.mark.parametrize(
    ("gain", "saved"),
    [
        ("1 + os.path.exists('override.txt')", "override.txt"),
        ("1 + len(glob.glob('gains/*.txt'))", "gains/a.txt"),
        ("int(numpy.memmap('table.bin')[0])", "table.bin"),
    ],
)
def test_a_save_during_a_run_that_could_be_the_runs_own_write(tmp_path, gain, saved):
    waits = "print('read', flush=True)\nwhile not os.path.exists('/proc/self/cwd/go'): time.sleep(0.01)"
    with watching(host_project(tmp_path, f"GAIN = {gain}\n{waits}")) as watcher:
        assert "read\n" in watcher.stdout
        (tmp_path / saved).write_text("\x02")
        (tmp_path / "go").touch()
        assert "0 pass gates 1-4, 1 fail" in next_run(watcher)


@pytest.mark.parametrize(
    "writes",
    [
        "sqlite3.connect('table.db').executescript(f'create table t{os.getpid()} (a)')",
        "open('table.bin').read(), subprocess.run('echo $$ > table.bin', shell=True)",
        "os.path.exists(name := f'{os.getpid()}.log'), open(name, 'w').close()",
    ],
)
def test_a_run_that_changes_what_it_reads_comes_to_rest(tmp_path, writes):
    with watching(host_project(tmp_path, f"{writes}\ntime.sleep(0.3)")) as watcher:
        assert "1 pass gates 1-4, 0 fail" in next_run(watcher)


def test_it_waits_for_a_baseline_a_contract_and_a_whole_project(tmp_path):
    folder = host_project(tmp_path / "project", "")
    run(folder, checks=["bound"])
    with watching(folder, "--baseline", "old.json") as watcher:
        assert "old.json" in next_run(watcher)
        (folder / "report.json").rename(folder / "old.json")
        assert "1 pass gates 1-4" in next_run(watcher)
        shutil.copytree(folder, tmp_path / "copy")
        (folder / "contract.yaml").unlink()
        assert "error: " in (text := next_run(watcher)) and "bundled" not in text
        shutil.copy(tmp_path / "copy/contract.yaml", folder)
        assert "1 pass gates 1-4" in next_run(watcher)
        shutil.rmtree(folder)
        assert "error: the working folder has been deleted" in next_run(watcher)
        (tmp_path / "copy").rename(folder)
        assert "1 pass gates 1-4" in next_run(watcher)
