import json

import pytest

from contract.bench.arms import Comparison, Contrast
from contract.bench.campaign import AtShape, Checked, Compared, Settings
from contract.bench.figures import difference, exit_code, report_figures, spread
from contract.bench.markdown import figures_markdown
from contract.bench.quiet import GpuUse, gpu_objections, host_objections
from contract.bench.timing import Measurements, Timing
from contract.devices.machine import Machine
from contract.launchers.launcher import Build

SETTINGS = Settings(Machine("cuda", "A GPU", "sm_90"), rounds=5)
BUILD = Build("ab" * 32)
COMPARISON = Comparison("demo/new", {}, [], [Contrast("new against old", "old", "new")])
PASSED = Checked(BUILD, {"bound": "pass"})


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([99, 100, 100, 101, 900], [89, 90, 90, 91, 91], "faster"),
        ([89, 90, 90, 91, 91], [99, 100, 100, 101, 101], "slower"),
        ([80, 90, 100, 110, 120], [70, 80, 90, 100, 110], "noise"),
        ([1000] * 5, [995] * 5, "noise"),
        ([4.0] * 5, [3.6] * 5, "noise"),
    ],
)
def test_a_difference_inside_the_noise_is_called_noise(before, after, verdict):
    assert difference(before, after).verdict == verdict


def test_the_spread_is_the_interquartile_range():
    assert spread([1, 2, 4, 7, 100]) == 5


def test_the_report_holds_every_run_and_what_follows_from_them():
    old = Timing(BUILD, [99, 100, 100, 100, 103], 7.0, [("plan", 2), ("plan", 3), ("gemm", 96)], False, 10**8, "f")
    new = Timing(BUILD, [50] * 5, None, [], True, 10**8, "f")
    shape = AtShape({"rows": 4}, ["old", "new"], Measurements([old, new], 4000.0, 2.0))
    results = [Compared(COMPARISON, {"old": PASSED, "new": PASSED}, [shape])]
    figures = json.loads(json.dumps(report_figures(results, ["the GPU is 40% busy"], SETTINGS, {"arch": "sm_90"})))
    assert (figures["version"], exit_code(results)) == (1, 0)
    assert figures["comparisons"][0]["arms"][0]["binary"] == BUILD.hash
    page = figures_markdown(figures)
    assert "| `old` | 100.0 | 0.0 | 1,000 | 25.0% | 7.0 | 99.0 100.0 100.0 100.0 103.0 |" in page
    assert "| `new against old` | 50.0 | 1.0 | 2.00x faster | yes |" in page
    assert "`plan` 5.0 in 2 launches; `gemm` 96.0" in page
    assert "`new` includes host time" in page and "`old` includes" not in page
    assert "may be off:** the GPU is 40% busy" in page


def test_a_failing_arm_gets_its_reason_and_no_figures():
    results = [Compared(COMPARISON, {"old": PASSED, "new": Checked(BUILD, {"bound": "fail"}, "y[0] is wrong")})]
    page = figures_markdown(report_figures(results, [], SETTINGS, {}))
    assert exit_code(results) == 1
    assert "`demo/new`: FAIL" in page and "    y[0] is wrong" in page and "median" not in page


def test_nothing_timed_is_no_verdict():
    results = [Compared(COMPARISON, {"old": PASSED}, [AtShape({"rows": 4}, ["old"], None, "no room")])]
    assert exit_code(results) == 2
    assert "Not timed:\n\n    no room" in figures_markdown(report_figures(results, [], SETTINGS, {}))


def test_a_busy_machine_is_named():
    assert host_objections(3.0, 16) == gpu_objections(GpuUse(0, 0), has_worker=False) == []
    assert gpu_objections(GpuUse(1, 100), has_worker=True) == []
    assert host_objections(9.0, 16) == ["the host's load average is 9.0, on 16 cores"]
    assert gpu_objections(GpuUse(2, 40), has_worker=False) == ["the GPU has 2 other processes", "the GPU is 40% busy"]
    assert gpu_objections(GpuUse(2, 100), has_worker=True) == ["the GPU has 1 other process"]
    assert "Not Supported" in gpu_objections("Not Supported", has_worker=False)[0]
