import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.runner.test_workers import wait_until
from tests.support import COMMAND, SCALE_CU, kernelgate, run, write_project

CHECKS = ["bound", "same_as", "wide"]
KERNELS = {
    "a": {},
    "bad": {"source": "bad.cu"},
    "b": {"same_as": "a", "flags": "--fmad=false"},
    "c": {"waive": {"wide": "small"}, "reference": "slow.py:scale"},
}
CONTROLS = {"wrong": {"of": "b", "expect": "bound", "replace": {"* w[i]": "* w[0]"}}}
# The first worker to get here says who it is, and waits to be killed.
SLOW = """
import os, time

def scale(x, w):
    mark = os.environ.get("KILL_MARK")
    if mark and not os.path.exists(mark):
        with open(mark, "w") as file:
            print(os.getppid(), file=file)
        time.sleep(600)
    return x * w
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"bad.cu": SCALE_CU.replace("w[i]", "w[i % 8]"), "slow.py": SLOW}
    folder = write_project(tmp_path_factory.mktemp("project"), KERNELS, CONTROLS, files)
    whole = run(folder, checks=CHECKS)
    for index in range(1, 5):
        run(folder, "--shard", f"{index}/4", checks=CHECKS)
        (folder / "report.json").rename(folder / f"{index}.json")
    return folder, whole


def test_merged_shards_give_the_report_of_one_run(project):
    folder, whole = project
    merged = kernelgate(folder, "merge", "4.json", "2.json", "1.json", "3.json", "--json", "merged.json")
    assert (merged.code, merged.summary) == (1, whole.summary)
    assert json.loads((folder / "merged.json").read_text()) == whole.report
    assert json.loads((folder / "1.json").read_text())["summary"].endswith("--shard 1/4")


@pytest.mark.parametrize(
    ("files", "words"),
    [("1 2 3", "shard 4/4 is missing"), ("1 1 2 3 4", "given twice"), ("1 2 3 4 absent", "cannot read")],
)
def test_an_incomplete_merge_gives_no_verdict(project, files, words):
    ran = kernelgate(project[0], "merge", *(f"{name}.json" for name in files.split()))
    assert (ran.code, ran.stdout) == (2, "")
    assert words in ran.stderr


@pytest.mark.parametrize("difference", ["", "seed", "sources", "selection"])
def test_a_shard_from_elsewhere_must_be_of_the_same_run(project, tmp_path, difference):
    copy = shutil.copytree(project[0], tmp_path / "elsewhere")
    if difference == "sources":
        (copy / "bad.cu").write_text(SCALE_CU)
    run(copy, "--shard", "4/4", "--seed", int(difference == "seed"), checks=CHECKS[difference == "selection" :])
    ran = kernelgate(copy, "merge", "1.json", "2.json", "3.json", "report.json")
    assert ran.code == (2 if difference else 1)
    assert difference in ran.stderr


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    import distributed

    monkeypatch.setenv("KILL_MARK", str(tmp_path / "mark"))
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        yield local.scheduler_address


@pytest.mark.long
def test_a_cluster_gives_the_same_verdicts_though_a_worker_is_killed(project, cluster, tmp_path):
    folder, whole = project
    mark, selected = tmp_path / "mark", [word for check in CHECKS for word in ("--check", check)]
    shutil.rmtree(folder / ".kernelgate")
    remote = ["--backend", "cpu", "--jobs", "1", "--scheduler", cluster]
    with subprocess.Popen([*COMMAND, "run", *remote, *selected, "--json", "remote.json"], cwd=folder) as process:
        wait_until(lambda: mark.exists() and mark.read_text().endswith("\n"))
        os.kill(int(mark.read_text()), signal.SIGKILL)
    report = json.loads((folder / "remote.json").read_text())
    assert (process.returncode, report["summary"], report["controls"]) == (1, whole.summary, whole.report["controls"])
    for key in ("name", "digest", "checks", "cases_run"):
        assert [kernel[key] for kernel in report["kernels"]] == [kernel[key] for kernel in whole.report["kernels"]]
    assert kernelgate(folder, "replay", report["kernels"][1]["failures"][0]["reproducer"], "--backend", "cpu").code == 1

    mutate = ["mutate", "--only", "c", "--check", "bound", "--sample", 5, "--json"]
    kernelgate(folder, *mutate, "near.json", *remote[:4])
    kernelgate(folder, *mutate, "far.json", *remote)
    assert json.loads((folder / "far.json").read_text()) == json.loads((folder / "near.json").read_text())
