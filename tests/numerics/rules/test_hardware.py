"""What particular instructions lose must pass where they can be in use, and only there."""

from types import SimpleNamespace

import numpy as np
import pytest

from contract import assume, rounded, routed_dot
from contract.devices.session import CallRecord
from contract.numerics import Usage, as_interval, assuming
from tests.support import BACKENDS, run, write_project

from ..cases import kernel_of, try_cases
from ..tools import F, assert_holds, draw, encode, fp32, interval, products, rng, share_wrong

pytestmark = pytest.mark.usefixtures("quiet")


def tensor_core(x, w, least_normal, bits):
    """x @ w.T in one pass. Each term is truncated below the largest exponent, which a subnormal overstates."""
    exponents = [np.where(a == 0, -999, np.frexp(np.maximum(abs(a), least_normal))[1] - 1) for a in (x, w)]
    step = 2.0 ** ((exponents[0][:, None] + exponents[1]).max(-1, keepdims=True).clip(-200) - bits)
    return (np.trunc(products(x, w) / step) * step).sum(-1)


@pytest.mark.parametrize("k", [16, 32])
def test_subnormal_f16_operands(k):
    x, w = draw("f16", (200, k), "dense", rms=2.0**-23), draw("f16", (40, k), "dense", 1)
    got, a, b = tensor_core(x.decode(), w.decode(), 2.0**-14, 25), as_interval(x), as_interval(w)
    wide = interval(x.decode())
    assert share_wrong(wide @ b.T, got) > 0
    assert_holds(a @ b.T, got)
    assert_holds((b @ rounded(wide, "f16").T).T, got)
    assert_holds((a * 0.3) @ b.T, got * 0.3)
    assert_holds(routed_dot(b, a[None], np.zeros(40, int)), got.T)
    assert share_wrong(a @ b.T, got * 1.05) > 0.9


@pytest.mark.parametrize("name", ["e4m3", "e5m2", "fp8_block"])
def test_fp8_products_keep_13_bits_on_ada_alone(name):
    x, w = draw("e4m3", (20, 32), "dense", rms=8), draw(name, (20, 32), "dense", 1, rms=8)
    got, usage = tensor_core(x.decode(), w.decode(), 0, 13), Usage()

    def formulas(a, b):
        return a @ b.T, (a * 0.25) @ (b * interval(4.0)).T, routed_dot(a, b[None], np.zeros(20, int))

    with assuming({}, arch="sm_89", record=usage):
        assert not any(share_wrong(each, got) for each in formulas(as_interval(x), as_interval(w)))
        assert_holds(rounded(interval(x.decode()), "e4m3") @ as_interval(w).T, got)
        assert all(share_wrong(each, got) for each in formulas(interval(x.decode(), "bf16"), as_interval(w)))
    assert usage.remarks == {"sums of FP8 products are allowed to keep only 13 bits, as mma does on sm_89"}
    with assuming({}, arch="sm_90"):
        assert all(share_wrong(each, got) for each in formulas(as_interval(x), as_interval(w)))


def test_gate_1_knows_the_architecture(tmp_path):
    tensors = {"inputs": {"x": "e4m3[rows, n]", "w": "e4m3[n, n]"}, "shapes": [{"rows": 9, "n": 32}], "dims": None}
    kernel = kernel_of(tmp_path, "return x @ w.T", "x, w", **tensors)
    ada, hopper = (
        try_cases(kernel, lambda x, w: tensor_core(x, w, 2.0**-6, 13), ["bound", "exact", "extremes"], arch=arch)
        for arch in ("sm_89", "sm_90")
    )
    assert (bool(ada.failures), len(ada.remarks), bool(hopper.failures), len(hopper.remarks)) == (False, 1, True, 0)


def test_one_stage_can_be_narrow(tmp_path):
    body = "with assume(sum_bits=10):\n    h = x @ w.T\nreturn h, x.sum(-1)"
    tensors = {"inputs": {"x": "f32[rows, n]", "w": "f32[n, n]"}, "outputs": {"h": "f32[rows, n]", "s": "f32[rows]"}}
    kernel = kernel_of(tmp_path, body, "x, w", **tensors)
    right = try_cases(kernel, lambda x, w: (tensor_core(x, w, 0, 10), x.sum(-1)), ["bound"])
    assert (right.failures, right.remarks) == ({}, {"the reference assumes sum_bits=10 in one of its stages"})
    wrong = try_cases(kernel, lambda x, w: (x @ w.T, tensor_core(x, np.ones_like(w), 0, 10)[:, 0]), ["bound"])
    assert wrong.failures["dense"].startswith("s[")


@pytest.mark.parametrize(
    ("body", "assumed", "is_advised"),
    [
        ("return x * 2", None, True),
        ("return x * 2", {"sum_bits": 16}, True),
        ("return x * 2", {"sum_bits": 13}, False),
        ("with assume(sum_bits=13):\n    return x * 2", None, False),
    ],
)
def test_13_bits_are_advised_for_an_fp8_wgmma_unless_they_are_assumed(tmp_path, body, assumed, is_advised):
    record = CallRecord()
    record.add(SimpleNamespace(has_fp8_wgmma=True), SimpleNamespace(entry="gemm"))
    tried = try_cases(kernel_of(tmp_path, body, assume=assumed), lambda x: x, ["bound"], ["dense"], seen=record.seen)
    assert ("sum_bits" in tried.failures["dense"] + record.seen[0].message) == is_advised


def test_a_stage_needs_a_known_assumption():
    with pytest.raises(ValueError, match="unknown assumption 'bits'"), assume(bits=10):
        pass


@pytest.mark.parametrize("y", [-2, -1, -0.5, 0.3, 0.5, 1, 1.5, 2, 3, 7])
def test_a_power_through_the_fast_logarithm(y):
    x = encode("f32", 2.0 ** rng().uniform(-12, 12, 500))
    for error in (-(2.0**-22), 2.0**-22):
        logarithm = np.log2(x.decode())
        got = np.exp2(F(y) * (logarithm + 0.7 * error * np.maximum(abs(logarithm), 1)).astype(F))
        assert_holds(as_interval(x) ** y, got)
    assert share_wrong(as_interval(x) ** y, x.decode() ** y * (1 + 1e-4)) > 0.9


def test_a_square_of_signed_values_is_still_a_product():
    x = draw("f32", (500,), "dense")
    assert share_wrong(as_interval(x) ** 2, x.decode() ** 2 * (1 + 2.0**-21)) == 1
    assert share_wrong(as_interval(x) ** 2, np.exp2(2 * np.log2(fp32(x)))) > 0.4


def test_the_special_cases_of_powf():
    values = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e30, -1e30], F)
    x, y = np.meshgrid(values, values)
    wanted = interval(x) ** interval(y)
    assert_holds(wanted, x**y)
    assert_holds(wanted, np.exp2(y * np.log2(x)))
    whole = np.array([2, 3])
    assert_holds(interval([-2.0, -2.0]) ** whole, [4, -8])
    assert share_wrong(interval([-2.0, -2.0]) ** whole, [np.nan, 8]) == 1


KERNELS = """\
extern "C" __global__ void power(const float* x, float* y, int n, float p) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[blockIdx.x * n + i] = powf(fabsf(x[blockIdx.x * n + i]), p);
}

// An m16n8k16 tile for each block, of which only the first row is used.
extern "C" __global__ void tile(const unsigned* x, const unsigned* w, float* y) {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  float d[4] = {};
  w += blockIdx.y * 64, y += (blockIdx.x * gridDim.y + blockIdx.y) * 8;
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%5}, {%7,%8}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(x[blockIdx.x * 8 + t]), "r"(0), "r"(x[blockIdx.x * 8 + t + 4]), "r"(w[g * 8 + t]), "r"(w[g * 8 + t + 4]));
  if (g == 0) y[2 * t] = d[0], y[2 * t + 1] = d[1];
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_real_instructions_raise_no_alarm(tmp_path, backend):
    power = {"inputs": {"x": "f32[rows, n]"}, "params": {"p": [1.5, 2.0, -0.5]}, "flags": ["--use_fast_math"]}
    power |= {"launch": {"entry": "power", "grid": "rows", "block": 4, "args": "x, y, n, p"}, "dims": None}
    tile = {"inputs": {"x": "f16[rows, 16]", "w": "f16[256, 16]"}, "outputs": {"y": "f32[rows, 256]"}, "dims": None}
    tile |= {"launch": {"entry": "tile", "grid": "rows, 32", "block": 32, "args": "x, w, y"}, "shapes": [{"rows": 3}]}
    kernels = {"power": power | {"reference": "reference.py:power"}, "tile": tile | {"reference": "reference.py:tile"}}
    formulas = "def power(x, p):\n    return abs(x) ** p\n\ndef tile(x, w):\n    return x @ w.T\n"
    folder = write_project(tmp_path, kernels, files={"kernel.cu": KERNELS, "reference.py": formulas})
    ran = run(folder, backend=backend, checks=["bound", "exact", "extremes", "nonfinite"])
    assert ran.code == 0, ran
