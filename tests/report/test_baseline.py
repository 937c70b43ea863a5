import json

import pytest

from contract.devices.machine import CPU
from contract.errors import NoVerdict
from contract.gates.results import KernelResult, Report
from contract.report.baseline import baseline_lines, compare_with_baseline, read_baseline
from contract.report.json_report import report_json
from tests.support import SCALE_CU, run, write_project


def report_of(digest="a", repeat="pass", compiler="NVRTC 13.0"):
    kernel = KernelResult("s", "k", "pass", digest, {"repeat": repeat}, "inputs")
    return Report("cpu", str(CPU), 0, [], [kernel], [], {"arch": CPU.arch, "compiler": compiler})


def compared(tmp_path, before, after):
    (tmp_path / "before.json").write_text(report_json(before))
    after.baseline = compare_with_baseline(after, read_baseline(tmp_path / "before.json", CPU, 0))
    return after


def test_it_says_which_kernels_bits_changed(tmp_path):
    kernels = {"refactored": {}, "rounded": {"source": "other.cu"}, "resized": {}}
    write_project(tmp_path, kernels | {"removed": {}}, files={"other.cu": SCALE_CU})
    assert run(tmp_path, checks=["repeat"]).code == 0
    (tmp_path / "report.json").rename(tmp_path / "before.json")

    files = {
        "kernel.cu": SCALE_CU.replace("x[row * n + i] * w[i]", "w[i] * x[i + row * n]"),
        "other.cu": SCALE_CU.replace("x[row * n + i] * w[i]", "__fmul_rz(x[row * n + i], w[i])"),
    }
    write_project(tmp_path, kernels | {"resized": {"shapes": [{"rows": 3, "n": 7}]}, "added": {}}, files=files)
    ran = run(tmp_path, "--baseline", "before.json", "--markdown", "receipt.md", checks=["repeat"])
    assert ran.code == 0, ran
    groups = ("identical", "changed", "not_comparable", "new", "not_in_this_run")
    names = ("refactored", "rounded", "resized", "added", "removed")
    assert [ran.report["baseline"][group] for group in groups] == [[f"demo/{name}"] for name in names]
    assert not ran.report["baseline"]["all_identical"]
    for text in (ran.stdout, (tmp_path / "receipt.md").read_text()):
        assert "1 bit-identical, 1 changed, 1 new, 1 not comparable, 1 not in this run" in text
        assert "bits changed: demo/rounded" in text and "demo/resized, because its inputs differ" in text
    assert ran.summary.startswith("SUMMARY")


def test_equal_digests_are_identical_and_another_compiler_is_pointed_out(tmp_path):
    report = compared(tmp_path, report_of(compiler="NVRTC 12.6"), report_of())
    assert report.baseline["all_identical"]
    assert "another compiler" in baseline_lines(report)[-1] and "12.6" in baseline_lines(report)[-1]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (report_of(digest=None), report_of(digest=None), "no digest in this run"),
        (report_of(digest=None), report_of(), "no digest in the baseline"),
        (report_of(repeat="known"), report_of(), "`repeat` does not hold in the baseline"),
        (report_of(), report_of(repeat="fail"), "`repeat` does not hold in this run"),
    ],
)
def test_what_proves_nothing_is_never_identical(tmp_path, before, after, reason):
    baseline = compared(tmp_path, before, after).baseline
    assert (baseline["identical"], baseline["all_identical"]) == ([], False)
    assert reason in baseline["reasons"]["s/k"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3}, "pass --seed 3"),
        ({"backend": "cuda", "device": "NVIDIA H100 (sm_90)"}, "made on NVIDIA H100"),
        ({"environment": {"arch": "sm_80"}}, "the same kind of device"),
        ({"environment": None}, "not a report written by --json"),
        ({"kernels": [{"set": "s", "name": "k", "checks": 1}]}, "not a report written by --json"),
        ({"version": 2}, "upgrade Kernelgate"),
    ],
)
def test_an_unfit_baseline_is_refused(tmp_path, changes, message):
    (tmp_path / "before.json").write_text(json.dumps(json.loads(report_json(report_of())) | changes))
    with pytest.raises(NoVerdict, match=message):
        read_baseline(tmp_path / "before.json", CPU, 0)
