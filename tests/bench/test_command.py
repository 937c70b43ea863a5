import json
import os
import statistics

import pytest

from contract.bench import campaign, quiet
from contract.bench.arms import Request, parse_change, plan_comparisons
from contract.bench.campaign import check_arm
from contract.devices.machine import CPU
from contract.errors import NoVerdict
from contract.runner.scheduler import Runner
from contract.spec.load import load_contract
from tests.support import SCALE_CU, kernelgate, write_project

KERNEL = """\
extern "C" __global__ void scale(float* x, const float* w, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[row * n + i] *= w[i] * GAIN;
}
"""
IN_PLACE = {
    "defines": {"GAIN": 1},
    "params": {"threads": 4},
    "outputs": {"x": "f32[rows, n]"},
    "launch": {"entry": "scale", "grid": "rows", "block": "threads", "args": "x, w, n"},
    "served": [{"rows": 512, "n": 1024}],
}
WAITING = "def scale(x, w):\n    y = x * w\n    y.get()\n    return y\n"


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, {"scale": IN_PLACE}, files={"kernel.cu": KERNEL})


def bench(folder, *arguments):
    """Other tests may be using the GPU."""
    ran = kernelgate(folder, "bench", "--allow-busy", "--rounds", 5, "--json", "bench.json", *arguments)
    return ran, json.loads((folder / "bench.json").read_text())["comparisons"][0]


def test_without_a_gpu_it_refuses(project):
    ran = kernelgate(project, "bench", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (ran.code, ran.stdout) == (2, "")
    assert "bench needs a GPU" in ran.stderr


def test_on_a_busy_gpu_it_refuses(monkeypatch):
    monkeypatch.setattr(quiet, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(quiet, "_gpu_use", lambda: quiet.GpuUse(processes=1, percent=0))
    with pytest.raises(NoVerdict, match=r"the GPU has 1 other process\. Wait, or pass --allow-busy"):
        campaign.bench([], campaign.Settings(CPU, rounds=5), print)


def test_each_arm_is_checked_on_its_own_binary(project):
    variants = [parse_change("--variant", text) for text in ("wrong:-DGAIN=2", "broken:-DGAIN=+")]
    request = Request(variants=variants, shapes=[{"rows": 2, "n": 8}])
    (comparison,) = plan_comparisons(load_contract(project / "contract.yaml"), request)
    with Runner(CPU, 1) as pool:
        checked = dict(pool.drive((name, check_arm(kernel, 0)) for name, kernel in comparison.arms.items()))
    assert list(checked["scale"].statuses.values()) == ["pass"] * 4 + ["n/a"]
    assert checked["wrong"].statuses == {"bound": "fail"}
    assert checked["wrong"].build.hash != checked["scale"].build.hash
    assert "does not compile" in checked["broken"].failure


@pytest.mark.gpu
def test_an_in_place_kernel_is_timed_against_a_variant(project):
    ran, comparison = bench(project, "--variant", "wide:threads=256")
    (shape,) = comparison["shapes"]
    assert (ran.code, [arm["name"] for arm in shape["arms"]]) == (0, ["scale", "wide"])
    assert shape["contrasts"][0]["same_bytes"]
    for arm in shape["arms"]:
        assert (len(arm["runs_us"]), arm["median_us"]) == (5, statistics.median(arm["runs_us"]))
        assert arm["bytes"] == 4 * (2 * 512 + 1) * 1024


@pytest.mark.gpu
def test_a_wrong_arm_is_not_timed(project):
    ran, comparison = bench(project, "--variant", "wrong:-DGAIN=2")
    assert (ran.code, comparison["status"], comparison["shapes"]) == (1, "fail", [])


@pytest.mark.gpu
def test_a_launcher_that_waits_for_the_gpu_is_marked(tmp_path):
    kernels = {"scale": {}, "waiting": {"source": None, "arrays": "cupy", "launch": "peer.py:scale"}}
    write_project(tmp_path, kernels, files={"kernel.cu": SCALE_CU, "peer.py": WAITING})
    ran, comparison = bench(tmp_path, "--kernel", "scale", "--against", "waiting")
    assert (ran.code, comparison["shapes"][0]["arms"][1]["includes_host_time"]) == (0, True)
