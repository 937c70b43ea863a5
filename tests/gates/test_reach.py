"""`wide` on the emulator, at its real sizes."""

from types import SimpleNamespace

import pytest

from contract.cases.shapes import shapes_of
from contract.devices.cpu import CpuDevice
from contract.gates import reach
from contract.gates.checks import CHECKS
from contract.gates.findings import Status
from contract.gates.harness import WorkerState
from contract.gates.jobs import Job, examine
from contract.gates.not_run import NotRun
from contract.spec.load import load_contract
from tests.support import ROOT, needs_nvcc, run, write_project

SOURCE = """
extern "C" __global__ void by_row(const float* x, float* y, int n) {
  const INDEX start = (INDEX)blockIdx.x * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[start + i] = x[start + i];
}
extern "C" __global__ void capped(const float* x, float* y, int rows, int n) {
  float first = x[(size_t)blockIdx.x * n];
  for (int row = blockIdx.x; row < rows; row += gridDim.x)
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[(INDEX)row * n + i] = x[(INDEX)row * n + i] + first * 0;
}
extern "C" __global__ void flat(const float* x, float* y, long long count) {
  const INDEX i = (INDEX)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i];
}
extern "C" __global__ void strided(const float* x, float* y, size_t count) {
  for (INDEX i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) y[i] = x[i];
}
extern "C" __global__ void halves(const float* x, float* y, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    y[(size_t)blockIdx.x * n + i] = x[(size_t)blockIdx.x * n + i] + x[(INDEX)blockIdx.x * n + n - 1 - i];
  }
}
extern "C" __global__ void tail(const float* x, float* y, int n) {
  for (int i = threadIdx.x; i < n / 8 * 8; i += blockDim.x) y[(size_t)blockIdx.x * n + i] = 0;
  if (threadIdx.x < n % 8) y[(INDEX)blockIdx.x * n + n / 8 * 8 + threadIdx.x] = 0;
}
extern "C" __global__ void gather(const float* table, const int* ids, float* y, int n) {
  if (threadIdx.x < n) y[(size_t)blockIdx.x * n + threadIdx.x] = table[(INDEX)ids[blockIdx.x] * n + threadIdx.x];
}
extern "C" __global__ void values(const int* slots, float* cache, int size, int n) {
  if (threadIdx.x < n) cache[(INDEX)size * n + (size_t)slots[blockIdx.x] * n + threadIdx.x] = 0;
}
extern "C" __global__ void routed(const float* x, const float* w, const int* ids, float* y, int n) {
  const size_t row = blockIdx.x;
  const float* mine = w + (INDEX)ids[row] * 64 * n + blockIdx.y * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] * mine[i];
}
extern "C" __global__ void store(const float* x, const int* slots, float* cache, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x)
    cache[(INDEX)slots[blockIdx.x] * n + i] = x[(size_t)blockIdx.x * n + i];
}
"""
COPY = {"inputs": {"x": "f32[rows, n]"}, "dims": {"n": {"max": 2048}}}


def launch(entry, grid, args):
    return {"launch": {"entry": entry, "grid": grid, "block": 64, "args": args}}


KERNELS = {
    "a block a row": COPY | launch("by_row", "rows", "x, y, n"),
    "a capped grid": COPY | launch("capped", "min(rows, 100000)", "x, y, rows, n"),
    "a cap at a power of two": COPY | launch("capped", "min(rows, 2**19)", "x, y, rows, n"),
    "a thread an element": COPY | launch("flat", "cdiv(rows * n, 64)", "x, y, rows * n"),
    "a fixed grid": COPY | launch("strided", 8192, "x, y, rows * n"),
    "one of two reads": COPY | launch("halves", "rows", "x, y, n"),
    "a tail": COPY | launch("tail", "rows", "x, y, n"),
    "limits just past the line": launch("by_row", "rows", "x, y, n")
    | {"inputs": {"x": "f32[rows, n]"}, "dims": {"rows": {"max": 2**21 + 200}, "n": {"max": 2048}}},
    "an embedding": launch("gather", "rows", "table, ids, y, n")
    | {
        "inputs": {"table": "f32[vocab, n]", "ids": "i32[rows] = integers(0, vocab)"},
        "shapes": [{"rows": 3, "n": 64, "vocab": 50}],
        "dims": {"rows": {"max": 4096}},
    },
    "the second half of a cache": launch("values", "rows", "slots, cache, size, n")
    | {
        "inputs": {"slots": "i32[rows] = index(size)", "cache": "f32[2, size, n]"},
        "outputs": {"cache": "f32[2, size, n]"},
        "shapes": [{"rows": 3, "n": 64, "size": 32}],
        "dims": {},
    },
    "short rows": launch("by_row", "rows", "x, y, n")
    | {"inputs": {"x": "f32[rows, n]"}, "shapes": [{"rows": 3, "n": 16}], "dims": {}},
    "weights": COPY
    | launch("routed", "rows, 64", "x, w, ids, y, n")
    | {
        "inputs": {"x": "f32[rows, n]", "w": "f32[experts, 64, n]", "ids": "i32[rows] = route(experts)"},
        "shapes": [{"rows": 3, "n": 6, "experts": 4}],
    },
    "a cache": COPY
    | launch("store", "rows", "x, slots, cache, n")
    | {
        "inputs": {"x": "f32[rows, n]", "slots": "i32[rows] = index(size)", "cache": "f32[size, n]"},
        "outputs": {"cache": "f32[size, n]"},
        "shapes": [{"rows": 3, "n": 6, "size": 32}],
    },
}


def emulate_wide(folder):
    kernel = load_contract(folder / "contract.yaml").sets["demo"].kernels["k"]
    state = WorkerState(CpuDevice(), lambda launch, **_: None)
    cases = [case for case in CHECKS["wide"].cases(kernel, 0) if not case.needs_gpu]
    outcomes = [examine(state, kernel, Job(CHECKS["wide"], case)) for case in cases]
    return outcomes, [finding.message for outcome in outcomes for finding in outcome.findings]


@pytest.mark.parametrize("index", ["size_t", "unsigned", "int"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_narrow_offset_is_found_and_a_wide_one_passes(tmp_path, name, index):
    write_project(tmp_path, {"k": KERNELS[name] | {"defines": {"INDEX": index}}}, files={"kernel.cu": SOURCE})
    outcomes, messages = emulate_wide(tmp_path)
    if index == "size_t":
        assert {outcome.status for outcome in outcomes} == {"held"}, outcomes
    else:
        assert messages, outcomes
        assert all("kernel.cu:" in message for message in messages)


def test_a_sample_that_stops_short_by_chance_is_enlarged(monkeypatch):
    kernel = load_contract(ROOT / "contract.yaml").sets["fp8-experts"].kernels["down-bf16-prompt"]
    case = next(case for case in CHECKS["wide"].cases(kernel, 0) if not case.needs_gpu)
    state, job = WorkerState(CpuDevice(), lambda launch, **_: None), Job(CHECKS["wide"], case)
    monkeypatch.setattr(reach, "MORE_BLOCKS", reach.FIRST_BLOCKS)
    assert examine(state, kernel, job).status == "held"
    monkeypatch.setattr(reach, "MOST_BLOCKS", reach.FIRST_BLOCKS)
    assert examine(state, kernel, job).status == "not run"


def test_no_case_has_more_rows_than_an_int_holds(tmp_path):
    write_project(
        tmp_path,
        {"k": {"inputs": {"x": "f32[rows]"}, "outputs": {"y": "f32[rows]"}} | launch("flat", "rows", "x, y, rows")},
    )
    assert not CHECKS["wide"].cases(load_contract(tmp_path / "contract.yaml").sets["demo"].kernels["k"], 0)


HOST = """
__global__ void copy(const float* x, float* y, size_t count) {
  const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i];
}
void copy_rows(const float* x, float* y, unsigned rows, unsigned n) {
  const size_t count = (INDEX)rows * n;
  cudaMemset(y, 0, count * sizeof(float));
  copy<<<(count + 255) / 256, 256>>>(x, y, count);
}
"""


@needs_nvcc
def test_a_count_that_wraps_in_host_code_is_found(tmp_path):
    call = COPY | {"launch": {"call": "copy_rows", "args": "x, y, rows, n"}}
    kernels = {index: call | {"defines": {"INDEX": index}} for index in ("size_t", "unsigned")}
    ran = run(write_project(tmp_path, kernels, files={"kernel.cu": HOST}), checks=["wide"])
    assert ran.kernel("size_t")["checks"]["wide"] == "pass", ran
    assert "goes no further than byte" in ran.message("unsigned", "wide")


def test_the_sizes_of_a_branch_add_no_wide_case(tmp_path):
    kernel = load_contract(write_project(tmp_path) / "contract.yaml").sets["demo"].kernels["scale"]
    branch = shapes_of(kernel, 0).first.resized(n=3000)
    assert CHECKS["wide"].cases(kernel, 0, [branch]) == CHECKS["wide"].cases(kernel, 0)


def test_the_larger_samples_can_give_up_early_too(monkeypatch):
    samples = []

    def stops_short(harness, case, sample):
        samples.append(sample)
        sample.partial.add("k")
        return reach._Trial(sample, None, {})

    monkeypatch.setattr(reach, "_try", stops_short)
    monkeypatch.setattr(reach, "_may_have_stopped_by_chance", lambda harness, huge: True)
    executor = SimpleNamespace(launch_count=lambda values: 5000)
    with pytest.raises(NotRun):
        reach.require_full_reach(SimpleNamespace(executor=executor, case=SimpleNamespace(values={})))
    assert [sample.planned_launches for sample in samples] == [5000] * 3


PLANNED = """
extern "C" __global__ void plan(int* counts) { counts[blockIdx.x] = 1; }
extern "C" __global__ void copy(const float* x, float* y, const int* counts, int n) {
  __shared__ float gains[1];
  gains[0] = 1;
  const int count = gridDim.x > 1000000 ? counts[(blockIdx.x + 7) % gridDim.x] : 1;
  TEST;
  const float gain = *(volatile float*)&gains[count - 1];
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[(INDEX)blockIdx.x * n + i] = gain * x[(size_t)blockIdx.x * n + i];
}
"""
TWO_LAUNCHES = """
def launch(module, x, y, counts, rows, n):
    module.launch("plan", grid=rows, block=1, args=(counts,))
    module.launch("copy", grid=rows, block=64, args=(x, y, counts, n))
"""


@pytest.mark.parametrize(("index", "test"), [("size_t", ""), ("size_t", "assert(count)"), ("int", "")])
def test_a_plan_that_was_only_sampled_is_not_held_against_the_next_launch(tmp_path, index, test):
    fields = {"launch": "launch.py:launch", "scratch": {"counts": "i32[rows]"}, "defines": {"INDEX": index}}
    files = {"kernel.cu": PLANNED.replace("TEST", test), "launch.py": TWO_LAUNCHES}
    write_project(tmp_path, {"k": COPY | fields}, files=files)
    outcomes, messages = emulate_wide(tmp_path)
    if index == "size_t":
        assert {outcome.status for outcome in outcomes} == {Status.NOT_RUN}, outcomes
    else:
        assert messages and all("of `y`" in message for message in messages), outcomes
