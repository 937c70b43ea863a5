"""A kernel's crash, hang or compile error costs that kernel alone; the user's own errors end the run clearly."""

import os
import pty
import signal
import subprocess
import time

import psutil
import pytest

from tests.support import BACKENDS, COMMAND, SCALE, SCALE_CU, run, write_project


def with_first(statement):
    return SCALE_CU.replace("const size_t row", f"{statement} const size_t row")


ENDLESS = with_first("for (unsigned long long t = 1; t; t += 2) ((volatile float*)y)[0] = t;")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (with_first("__trap();"), "crashed"),
        (with_first("y[1ull << 36] = 0;"), "scale (grid (3, 1, 1), block (4, 1, 1))"),
        (ENDLESS, "not finish"),
        (with_first("undeclared = 1;"), 'bad.cu(2): error: identifier "undeclared" is undefined'),
    ],
    ids=["trap", "illegal address", "endless loop", "compile error"],
)
def test_the_run_goes_on_after_a_kernel_that_dies(tmp_path, backend, source, words):
    write_project(tmp_path, {"bad": {"source": "bad.cu"}, "good": {}}, files={"bad.cu": source})
    ran = run(tmp_path, "--timeout", 10, checks=["bound", "guards"], backend=backend)
    assert [kernel["status"] for kernel in ran.report["kernels"]] == ["fail", "pass"], ran
    assert ran.code == 1
    assert words in ran.stdout
    assert "Traceback" not in ran.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    ("source", "words"),
    [(with_first("y[1ull << 36] = 0;"), "crashed"), (ENDLESS, "did not finish")],
    ids=["crash", "hang"],
)
def test_of_launches_that_are_started_together_the_failing_one_is_named(tmp_path, source, words, place):
    launches = [SCALE["launch"] | {"entry": "bad" if at == place else "scale"} for at in range(3)]
    files = {"kernel.cu": SCALE_CU + source.replace("void scale", "void bad")}
    write_project(tmp_path, {"three": {"launch": launches}}, files=files)
    ran = run(
        tmp_path, "--timeout", 20 if words == "crashed" else 3, "--reproducers", "", checks=["bound"], backend="cuda"
    )
    assert ran.message("three", "bound").startswith(f"bad (grid (3, 1, 1), block (4, 1, 1)) {words}"), ran


@pytest.mark.parametrize(
    ("body", "words"),
    [("while True: pass", "did not finish"), ("__import__('os').abort()", "crashed"), ("1 / 0", 'launch.py", line 2')],
)
def test_a_launcher_that_dies_fails_its_kernel(tmp_path, body, words):
    files = {"launch.py": f"def launch(module):\n    {body}\n"}
    write_project(tmp_path, {"bad": {"launch": "launch.py:launch"}}, files=files)
    ran = run(tmp_path, "--timeout", 2, checks=["bound"])
    assert ran.code == 1, ran
    assert words in ran.message("bad", "bound")


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("def scale(x, w):\n    return x * w / undefined\n", 'File "reference.py", line 2, in scale'),
        ("import numpy as np\ndef scale(x):\n    return np.fft.fft(x)\n", "tolerance"),
        ("def scale(x, weight):\n    return x\n", "unknown argument 'weight'"),
        ("def scale(x):\n    x + 1\n", "must return y"),
        ("def scale(x):\n    return x[:, :1]\n", "does not fit the output"),
        ("import absent\ndef scale(x):\n    return x\n", "No module named 'absent'"),
        ("def scale(x):\n    raise SystemExit(0)\n", "SystemExit"),
        ("def scale(x:\n", "reference.py:1: not valid Python"),
    ],
)
def test_a_broken_reference_gives_no_verdict_and_only_the_users_frames(tmp_path, reference, words):
    ran = run(write_project(tmp_path, files={"reference.py": reference}))
    assert ran.code == 2, ran
    assert words in ran.stderr
    assert "Traceback" not in ran.stderr
    assert "contract/" not in ran.stderr
    assert "SUMMARY" not in ran.stdout


def test_what_a_function_prints_stays_out_of_stdout(tmp_path):
    write_project(tmp_path, files={"reference.py": "def scale(x, w):\n    print('noise')\n    return x * w\n"})
    ran = run(tmp_path, checks=["bound"])
    assert ran.code == 0 and "noise" in ran.stderr and "noise" not in ran.stdout, ran


def wait_until(is_true):
    for _ in range(1200):
        if is_true():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_stopping_the_run_leaves_no_process(tmp_path, backend, stop, code):
    launcher = """
        def launch(module, x, w, y, n):
            open("started", "w").close()
            module.launch("scale", grid=1, block=4, args=(x, w, y, n))
    """
    files = {"kernel.cu": ENDLESS, "launch.py": launcher}
    write_project(tmp_path, {name: {"launch": "launch.py:launch"} for name in "abcd"}, files=files)
    command = [*COMMAND, "run", "--backend", backend, "--jobs", "2", "--timeout", "3600", "--check", "bound"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "started").exists)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        stdout, stderr = process.communicate()
    assert (len(workers), process.returncode) == (2 + (backend == "cuda"), code)  # one has asked for the GPU
    assert "SUMMARY" not in stdout
    assert "Traceback" not in stderr
    wait_until(lambda: not any(map(is_running, workers)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_forked_worker_is_as_fresh_as_a_new_one(tmp_path):
    reference = """
        import os, signal, sys
        def scale(x, w):
            assert "typer" in sys.modules, "it was not forked"
            assert os.getsid(0) == os.getpid() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
            links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
            assert [sum(kind in link for link in links) for kind in ("socket:", "pipe:")] == [1, 2], links
            print("::warning::from the reference")
            return x * w
    """
    write_project(tmp_path, {"a": {}, "b": {}}, files={"reference.py": reference})
    ran = run(tmp_path, "--jobs", 2, checks=["exact"])
    assert ran.code == 0, ran
    assert "from the reference" not in ran.stdout
    assert set(ran.stderr.splitlines()) == {"\\::warning::from the reference"}


def test_cuda_without_a_gpu_is_an_error_and_auto_takes_the_cpu(tmp_path):
    write_project(tmp_path)
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ran = run(tmp_path, backend="cuda", env=hidden)
    assert (ran.code, ran.stdout) == (2, "")
    assert "needs a GPU" in ran.stderr
    assert run(tmp_path, backend="auto", checks=["inputs"], env=hidden).report["backend"] == "cpu"


def test_a_terminal_gets_a_table_and_a_plain_unwrapped_summary(tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", "--backend", "cpu", "--jobs", "1"]
    environment = os.environ | {"COLUMNS": "90", "TERM": "xterm"}
    with (
        subprocess.Popen(command, cwd=write_project(tmp_path), stdout=theirs, env=environment),
        os.fdopen(ours, "rb") as screen,
    ):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += screen.read1()
    assert b"2 identity" in shown
    assert shown.splitlines()[-1].startswith(b"SUMMARY demo: 1 kernels, 1 pass")
    assert shown.splitlines()[-1].endswith(b"cases not run")
