"""Which results are kept, and that a reused one is the one that a run gives."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import pytest

from contract.errors import NoVerdict
from contract.report.display import Silent
from contract.report.json_report import report_json
from contract.report.junit import report_junit
from contract.report.markdown import report_markdown
from contract.report.summary import summary_line
from contract.runner import worker_pool
from tests.reuse.tools import LAUNCH_PY, ON_THE_HOST, checked, edited, stale
from tests.support import BACKENDS, SCALE_CU, run, write_project

WRONG = LAUNCH_PY.replace("x * w", "x + w")
HERE = "import os\nHERE = os.path.dirname(__file__)\n"


def host_project(folder, launchers, controls=None, files=()):
    kernels = {name: ON_THE_HOST | {"launch": f"{name}.py:scale"} for name in launchers}
    return write_project(folder, kernels, controls, {f"{n}.py": text for n, text in launchers.items()} | dict(files))


class Transcript(Silent):
    def __init__(self):
        self.lines = []

    def say(self, line):
        self.lines.append(line)


def test_reused_results_make_the_same_reports_with_no_worker(tmp_path, monkeypatch):
    controls = {"planted": {"of": "right", "expect": "bound", "replace": {"x * w": "x - w"}}}
    folder = host_project(tmp_path, {"right": LAUNCH_PY, "wrong": WRONG}, controls)
    options = {"reproducers": tmp_path / "saved"}
    fresh = checked(folder, **options)
    with monkeypatch.context() as patch:
        patch.setattr(worker_pool, "Worker", None)
        reused = checked(folder, **options)
    assert (fresh.exit_code, reused.exit_code) == (1, 1) and "reused" not in json.loads(report_json(fresh))
    assert json.loads(report_json(reused))["reused"] == ["demo/right", "demo/wrong", "demo/planted"]
    assert summary_line(reused).replace("; 2 kernels reused; 1 controls reused", "") == summary_line(fresh)
    for render in (report_json, report_junit, report_markdown):
        assert render(dataclasses.replace(reused, reused=[])) == render(fresh)

    assert stale(folder, program="python run_contract.py", **options) == {"wrong"}
    Path(fresh.kernels[1].failures[0].reproducer).unlink()
    assert stale(folder, **options) == {"wrong"}

    with edited(folder / "contract.yaml", ("x - w", "x / w")), edited(folder / "wrong.py", LAUNCH_PY):
        mended = checked(folder, **options)
    assert (mended.exit_code, mended.reused, mended.controls[0].status) == (0, ["demo/right"], "red")


def test_what_may_not_happen_again_is_not_kept(tmp_path):
    launchers = {
        "right": LAUNCH_PY,
        "crashes": HERE + LAUNCH_PY + "    os.abort()\n",
        "hangs": LAUNCH_PY + "    __import__('time').sleep(60)\n",
        "saved": HERE + "import part\n" + LAUNCH_PY + "    open(HERE + '/part.py', 'w').write('# two')\n",
        "undone": HERE + LAUNCH_PY + "    open(HERE + '/a.txt', 'w').write('two')\n    open(HERE + '/a.txt').read()\n"
        "    open(HERE + '/a.txt', 'w').write('one')\n",
        "starts": HERE + LAUNCH_PY + "    os.system('true')\n",
        "reads": "import safetensors\n" + LAUNCH_PY,
    }
    folder = host_project(tmp_path, launchers, files={"part.py": "# one", "a.txt": "one"})
    options = {"timeout": 0.25}
    report = checked(folder, display := Transcript(), **options)
    assert {kernel.name for kernel in report.kernels if kernel.status != "pass"} == {"crashes", "hangs"}
    assert stale(folder, **options) == launchers.keys() - {"right"}
    assert "demo/starts is never reused, because its Python starts another program" in display.lines


def test_a_run_with_no_verdict_keeps_only_what_it_has_decided(tmp_path):
    trouble = HERE + "if __import__('posix').access(HERE + '/trouble', 0): raise OSError\n"  # this is not followed
    folder = host_project(tmp_path, {"first": LAUNCH_PY, "second": trouble + LAUNCH_PY})
    assert checked(folder).exit_code == 0 and stale(folder) == set()
    with edited(folder / "trouble", ""), pytest.raises(NoVerdict):
        checked(folder, is_wanted=False)
    assert stale(folder) == {"second"}


def test_an_edit_that_pythons_bytecode_cache_misses_is_run(tmp_path):
    launcher = "import factor\n" + LAUNCH_PY.replace("x * w", "x * w * factor.ONE")
    folder = host_project(tmp_path, {"scale": launcher}, files={"factor.py": "ONE = 1"})
    __import__("py_compile").compile(folder / "factor.py")
    before = (folder / "factor.py").stat()
    (folder / "factor.py").write_text("ONE = 2")
    os.utime(folder / "factor.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checked(folder).exit_code == 1


def test_the_case_that_last_failed_is_tried_and_shown_first(tmp_path):
    logs = HERE + LAUNCH_PY + "    print(len(x), file=open(HERE + '/rows.log', 'a'))\n"
    folder = host_project(tmp_path, {"right": logs, "wrong": logs + "    y += len(x) == 5\n"})
    with edited(folder / "contract.yaml", ("  n: 6\n", "  n: 6\n        - {rows: 5, n: 6}\n")):
        first = checked(folder)
        (folder / "rows.log").unlink()
        second = checked(folder, display := Transcript(), is_wanted=False, is_watched=True)
    assert (folder / "rows.log").read_text().split()[0] == "5"
    assert display.lines[0].startswith("\nFAIL demo/wrong: bound (gate 1)\n  case: rows=5")
    assert second.kernels == first.kernels


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_command(tmp_path, backend):
    folder = write_project(tmp_path)
    plain, again = (run(folder, *flags, backend=backend, checks=["bound"]) for flags in ([], ["--changed"]))
    assert "reused" not in plain.stdout and "; 1 kernels reused" in again.summary
    assert (again.code, again.report["kernels"]) == (0, plain.report["kernels"])
    with edited(folder / "kernel.cu", SCALE_CU.replace("* w[i]", "+ w[i]")):
        assert run(folder, "--changed", "--reproducers", "", backend=backend, checks=["bound"]).code == 1


def test_a_link_that_is_led_to_a_module_as_old_and_as_long(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    launcher = "from gain import GAIN\n" + LAUNCH_PY.replace("x * w", "x * w * GAIN")
    folder = host_project(tmp_path, {"scale": launcher}, files={"v1.py": "GAIN = 1", "v2.py": "GAIN = 2"})
    shutil.copystat(folder / "v1.py", folder / "v2.py")
    for target, code in (("v1.py", 0), ("v2.py", 1)):
        (folder / "gain.py").unlink(missing_ok=True)
        (folder / "gain.py").symlink_to(target)
        assert checked(folder).exit_code == code
