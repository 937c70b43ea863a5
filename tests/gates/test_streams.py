"""Faults that show only on a side stream, in a CUDA graph, or with two calls at once."""

import pytest

from tests.launchers.libraries.tools import require
from tests.support import SCALE_CU, run, write_project

ALL = ["side", "graph", "concurrent"]
THROUGH_A_GLOBAL = """
__device__ float parked[1 << 16];
extern "C" __global__ void park(const float* x, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) parked[blockIdx.x * n + i] = x[blockIdx.x * n + i];
  for (const long long start = clock64(); clock64() - start < 200000;) {}
}
extern "C" __global__ void scale(const float* w, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[blockIdx.x * n + i] = parked[blockIdx.x * n + i] * w[i];
}
"""
TORCH = """
import torch

workspace = None

def sound(x, w):
    return x * w

def default_stream(x, w, y):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.mul(x, w, out=y)

def reads_back(x, w):
    return x * w if x.isfinite().any().item() else x * w

def regrows_its_workspace(x, w, y):
    global workspace
    if workspace is None or len(workspace) < len(x) << 19:
        workspace = torch.empty(len(x) << 19, device=x.device)
    torch.mul(workspace[: x.numel()].view_as(x).copy_(x), w, out=y)
"""


def test_streams_are_counted_as_not_run_without_a_gpu(tmp_path):
    ran = run(write_project(tmp_path, {"scale": {"streams": ALL}}), checks=["repeat"])
    assert ran.kernel("scale")["cases_not_run"] == {"they need a GPU": 9}


@pytest.mark.gpu
def test_state_shared_between_calls_fails_with_two_streams(tmp_path):
    launches = [
        {"entry": "park", "grid": "rows", "block": 4, "args": "x, n"},
        {"entry": "scale", "grid": "rows", "block": 4, "args": "w, y, n"},
    ]
    shared = {"source": "shared.cu", "launch": launches}
    kernels = {"sound": {"streams": ALL}, "one": shared | {"streams": ALL[:2]}, "two": shared | {"streams": ALL}}
    files = {"kernel.cu": SCALE_CU, "shared.cu": THROUGH_A_GLOBAL}
    ran = run(write_project(tmp_path, kernels, files=files), checks=["repeat"], backend="cuda")
    assert [ran.kernel(name)["checks"]["repeat"] for name in kernels] == ["pass", "pass", "fail"], ran
    assert "second stream" in ran.message("two", "repeat")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("launcher", "streams", "words"),
    [
        ("sound", ALL, None),
        ("default_stream", ["side"], "arrive late"),
        ("reads_back", ["graph"], "cannot be captured"),
        ("regrows_its_workspace", ["graph"], ""),
    ],
)
def test_a_torch_launcher_on_streams(tmp_path, launcher, streams, words):
    require("torch")
    fields = {"source": None, "arrays": "torch", "launch": f"launch.py:{launcher}", "streams": streams}
    ran = run(write_project(tmp_path, {"k": fields}, files={"launch.py": TORCH}), checks=["repeat"], backend="cuda")
    assert ran.kernel("k")["checks"]["repeat"] == ("pass" if words is None else "fail"), ran
    assert words is None or words in ran.message("k", "repeat")


@pytest.mark.gpu
def test_a_cupy_launcher_with_temporaries_holds_on_streams(tmp_path):
    fields = {"source": None, "arrays": "cupy", "launch": "launch.py:launch", "streams": ALL}
    files = {"launch.py": "def launch(x, w):\n    return -(-x * w)\n"}
    ran = run(write_project(tmp_path, {"k": fields}, files=files), checks=["repeat"], backend="cuda")
    assert ran.code == 0, ran
