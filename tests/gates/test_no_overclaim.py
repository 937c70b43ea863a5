"""Contracts in which a fault could hide behind a green line, or a sound kernel could be blamed."""

import pytest

from contract.gates.checks import CHECKS
from contract.spec.load import load_contract
from tests.support import SCALE, SCALE_CU, kernelgate, run, write_project

PRODUCT = "x[row * n + i] * w[i]"


def launch(args="x, w, y, n", **more):
    return SCALE["launch"] | {"args": args, **more}


def with_extra(parameter, old="", new=""):
    return SCALE_CU.replace("int n)", f"int n, {parameter})").replace(old or PRODUCT, new or PRODUCT)


SECOND_OUTPUT = {"outputs": {"y": "f32[rows, n]", "at": "i32[rows]"}, "launch": launch("x, w, y, n, at")}
WRITES_TWO = with_extra("int* at", "const size_t row = blockIdx.x;", "const size_t row = blockIdx.x; at[row] = 2;")
COLUMN_SUM = """
extern "C" __global__ void scale(const float* x, const float* w, float* y, int n, int rows) {
  if (blockIdx.y == 0) for (int i = threadIdx.x; i < n; i += 4) y[i] = x[i] * w[i];
}
"""

SOFTMAX = """
extern "C" __global__ void scale(const float* x, const float* w, float* y, int n) {
  x += (size_t)blockIdx.x * n;
  float most = -1e4f, sum = 0;
  for (int i = 0; i < n; ++i) most = fmaxf(most, x[i] * 0.3f);
  for (int i = 0; i < n; ++i) sum += expf(x[i] * 0.3f - most);
  for (int i = threadIdx.x; i < n; i += 4) y[(size_t)blockIdx.x * n + i] = expf(x[i] * 0.3f - most) / sum;
}
"""
SOFTMAX_PY = """
import numpy as np
def scale(x):
    e = np.exp(x * 0.3 - (x * 0.3).max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
"""

# The check, the status that it must get, the kernel's fields, and its files.
CASES = {
    "an option drops its tail": (
        "bound",
        "fail",
        {"params": {"fast": [0, 1]}, "launch": launch("x, w, y, n, fast"), "shapes": [{"rows": 3, "n": 8}]},
        {"kernel.cu": with_extra("int fast", "i < n;", "i < (fast ? n / 4 * 4 : n);")},
    ),
    "an option has a 16-bit row": (
        "over_cap",
        "fail",
        {"params": {"fast": [0, 1]}, "launch": launch("x, w, y, n, fast")},
        {"kernel.cu": with_extra("int fast", "x[row * n", "x[(fast ? row % 65536 : row) * n")},
    ),
    "the second shape's path drops its tail": (
        "bound",
        "fail",
        {"launch": launch("x, w, y, n, m"), "shapes": [{"rows": 3, "n": 6, "m": 1}, {"rows": 3, "n": 8, "m": 2}]},
        {"kernel.cu": with_extra("int m", "i < n;", "i < (m == 2 ? n / 4 * 4 : n);")},
    ),
    "an option is valid at no shape": ("bound", "vacuous", {"params": {"g": [1, 4]}, "require": "g == 1"}, {}),
    "an idle option of a kernel with no rows": (
        "bound",
        "vacuous",
        {
            "params": {"idle": [0, 1]},
            "inputs": {"x": "f32[n]", "w": "f32[n]"},
            "outputs": {"y": "f32[n]"},
            "launch": launch(grid=1),
            "shapes": [{"n": 6}],
            "dims": {},
        },
        {},
    ),
    "an option breaks a limit at a served shape": (
        "limits",
        "fail",
        {"params": {"stages": [1, 8]}, "launch": launch(shared="stages * n * 4"), "served": [{"rows": 1, "n": 8192}]},
        {},
    ),
    "a ring wraps only in a long row": (
        "bound",
        "fail",
        {"served": [{"rows": 1, "n": 4096}]},
        {"kernel.cu": SCALE_CU.replace("w[i]", "w[i % 32]")},
    ),
    "bits change at a declared row count": (
        "rows",
        "fail",
        {"shapes": [{"rows": 2048, "n": 6}]},
        {"kernel.cu": SCALE_CU.replace(PRODUCT, f"gridDim.x >= 2048 ? nextafterf({PRODUCT}, 0.f) : {PRODUCT}")},
    ),
    "a requirement allows once past the cap": (
        "over_cap",
        "fail",
        {"require": "rows <= 100000", "launch": launch(grid="1, rows")},
        {"kernel.cu": SCALE_CU.replace("blockIdx.x", "blockIdx.y")},
    ),
    "over_cap shapes stay under the cap": ("over_cap", "vacuous", {"over_cap": [{"rows": 6000, "n": 1}]}, {}),
    "rows on grid y, and no output with rows": (
        "over_cap",
        "fail",
        {"outputs": {"y": "f32[n]"}, "launch": launch("x, w, y, n, rows", grid="1, rows")},
        {"kernel.cu": COLUMN_SUM, "reference.py": "def scale(x, w):\n    return x[0] * w\n"},
    ),
    "a tolerance does not loosen an index": (
        "bound",
        "fail",
        SECOND_OUTPUT | {"tolerance": {"ulp": 2}},
        {"kernel.cu": WRITES_TWO, "reference.py": "def scale(x, w):\n    return x * w, (x * 0).argmax(-1)\n"},
    ),
    "a rule reads one output of two": (
        "bound",
        "vacuous",
        SECOND_OUTPUT | {"reference": None, "rule": "reference.py:scale"},
        {"kernel.cu": WRITES_TWO, "reference.py": "def scale(y):\n    assert y.ndim == 2\n"},
    ),
    "a wild index breaks the rule": (
        "bound",
        "fail",
        SECOND_OUTPUT | {"rule": "rule.py:rule"},
        {
            "kernel.cu": WRITES_TWO,
            "reference.py": "import numpy as np\ndef scale(x, w, rows):\n    return x * w, np.full(rows, 2)\n",
            "rule.py": "def rule(w, at):\n    assert w[at].ndim == 1\n",
        },
    ),
    "a running maximum starts at a finite sentinel": (
        "extremes",
        "fail",
        {},
        {"kernel.cu": SOFTMAX, "reference.py": SOFTMAX_PY},
    ),
    "row 0 stands in for a missing one": (
        "nonfinite",
        "fail",
        {},
        {"kernel.cu": SCALE_CU.replace(PRODUCT, f"{PRODUCT} + 0.f * x[i]")},
    ),
    "an integer domain that is empty at an edge": (
        "bound",
        "pass",
        {"inputs": {"x": "f32[rows, n]", "w": "f32[n] = integers(1, n)"}},
        {},
    ),
    "a sweep of every value stays under the cap": (
        "extremes",
        "pass",
        {
            "inputs": {"x": "f16[rows, n]", "w": "f32[n]"},
            "launch": launch(grid="1, rows"),
            "shapes": [{"rows": 3, "n": 1}],
        },
        {
            "kernel.cu": "#include <cuda_fp16.h>\n"
            + SCALE_CU.replace("Idx.x;\n", "Idx.y;\n")
            .replace("float* x", "half* x")
            .replace("x[row * n + i]", "float(x[row * n + i])")
        },
    ),
    "a watcher's known finding under a selection": ("guards", "not run", {"known": {"guards": "seen elsewhere"}}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_check_says_no_more_and_no_less_than_it_saw(tmp_path, name):
    check, status, fields, files = CASES[name]
    ran = run(write_project(tmp_path, {"k": fields}, files=files), "--reproducers", "", checks=[check])
    assert ran.kernel("k")["checks"][check] == status


def test_same_as_keeps_to_the_shapes_that_the_partner_serves(tmp_path):
    kernels = {
        "six": {"source": "six.cu", "dims": {}},
        "general": {"same_as": "six"},
        "eights": {"shapes": [{"rows": 3, "n": 8}], "dims": {"n": {"step": 8}}},
        "apart": {"same_as": "eights", "dims": {}, "flags": "--fmad=false"},
    }
    ran = run(
        write_project(tmp_path, kernels, files={"six.cu": SCALE_CU.replace("i < n;", "i < 6;")}), checks=["same_as"]
    )
    assert [ran.kernel(name)["checks"]["same_as"] for name in ("general", "apart")] == ["pass", "vacuous"]


def test_a_kernel_is_compiled_even_if_no_selected_check_applies(tmp_path):
    kernels = {"broken": {"source": "broken.cu"}, "a": {}, "b": {"same_as": "a", "flags": "--fmad=false"}}
    ran = run(write_project(tmp_path, kernels, files={"broken.cu": "nonsense"}), checks=["same_as"])
    assert (ran.code, ran.kernel("broken")["status"]) == (1, "fail")


@pytest.mark.parametrize("result", ["[False]", "y", "(True, 'fine')"])
def test_a_rule_that_returns_anything_but_truth_gives_no_verdict(tmp_path, result):
    files = {"rule.py": f"def rule(y):\n    return {result}\n"}
    ran = run(write_project(tmp_path, {"k": {"rule": "rule.py:rule"}}, files=files), checks=["bound"])
    assert ran.code == 2
    assert "a rule asserts" in ran.stderr


def test_an_idle_option_does_not_stop_a_control_from_being_red(tmp_path):
    controls = {"wrong": {"of": "k", "expect": "bound", "replace": {"* w[i]": "* w[0]"}}}
    ran = run(write_project(tmp_path, {"k": {"params": {"chunk": [1, 2]}}}, controls), checks=["bound"])
    assert (ran.code, ran.kernel("k")["checks"]["bound"], ran.control("wrong")["status"]) == (0, "vacuous", "red")


def test_wide_keeps_a_case_that_needs_a_large_gpu(tmp_path):
    write_project(tmp_path, {"k": {"inputs": {"x": "f32[rows, n]", "w": "f32[rows, n]"}}})
    assert CHECKS["wide"].cases(load_contract(tmp_path / "contract.yaml").sets["demo"].kernels["k"], 0)


def test_a_control_is_not_caught_by_launches_that_the_kernel_waives(tmp_path):
    stray = {"const size_t row": "if (blockIdx.x == 70000) y[-1] = 0; const size_t row"}
    controls = {"far": {"of": "k", "expect": "guards", "replace": stray}}
    ran = run(write_project(tmp_path, {"k": {"waive": {"over_cap": "small batches"}}}, controls))
    assert ran.control("far")["status"] == "missed"


def test_same_as_leaves_out_an_option_that_the_partner_lacks(tmp_path):
    files = {
        "kernel.cu": with_extra("float s", PRODUCT, f"{PRODUCT} * s"),
        "reference.py": "def scale(x, w, s):\n    return x * w * s\n",
    }
    a = {"params": {"s": 1}, "launch": launch("x, w, y, n, s")}
    b = a | {"params": {"s": [1, -1]}, "same_as": "a", "flags": "--fmad=false"}
    ran = run(write_project(tmp_path, {"a": a, "b": b}, files=files), checks=["same_as"])
    assert ran.kernel("b")["checks"]["same_as"] == "pass"


def test_an_old_green_report_does_not_outlive_a_run_with_no_verdict(tmp_path):
    green = run(write_project(tmp_path), checks=["inputs"]).summary
    assert kernelgate(tmp_path, "run", "--set", "nope", "--json", "report.json").code == 2
    assert not (tmp_path / "report.json").exists()
    assert green in (tmp_path / "report.json.previous").read_text()
