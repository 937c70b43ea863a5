"""No false passes: each usual fault falls outside its formula's interval."""

import math

import numpy as np
import pytest

from contract.numerics import FORMATS, as_interval, erf, rounded, sigmoid

from ..tools import F, assert_holds, draw, encode, fp32, interval, pairwise, products, share_wrong, store

pytestmark = pytest.mark.usefixtures("quiet")


def narrow_sums(terms, name):
    total = np.zeros(terms.shape[:-1])
    for step in np.moveaxis(terms.reshape(*terms.shape[:-1], -1, 16).sum(-1), -1, 0):
        total = store(name, total + step).decode()
    return total


MATMUL_FAULTS = {
    "fp16 sums": lambda terms: narrow_sums(terms, "f16"),
    "bf16 sums": lambda terms: narrow_sums(terms, "bf16"),
    "truncating store": lambda terms: (pairwise(terms).view(np.uint32) & np.uint32(0xFFFF0000)).view(F),
    "last term lost": lambda terms: pairwise(terms[..., :-1]),
}


def operands(pattern, k):
    rms = 2 / math.sqrt(16 if pattern == "sparse" else k)
    return draw("bf16", (12, k), pattern), draw("bf16", (16, k), pattern.replace("sparse", "dense"), 1, rms)


@pytest.mark.parametrize(("pattern", "k"), [("dense", 256), ("sparse", 14336), ("exact", 14336)])
def test_matmul_faults(pattern, k):
    x, w = operands(pattern, k)
    wanted, terms = as_interval(x) @ as_interval(w).T, products(fp32(x), fp32(w))
    assert_holds(wanted, pairwise(terms), "bf16", least_checked=1)
    caught = {name: share_wrong(wanted, fault(terms), "bf16") for name, fault in MATMUL_FAULTS.items()}
    caught["no rounding point"] = share_wrong(rounded(wanted, "bf16") ** 2, pairwise(terms) ** 2, "bf16")
    assert min(caught.values()) > 0.05, caught


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.is_block])
def test_exact_inputs_leave_block_formats_no_room(name):
    x, w = draw("bf16", (6, 512), "exact"), draw(name, (8, 512), "exact", 1)
    sums = pairwise(products(fp32(x), fp32(w)))
    assert_holds(as_interval(x) @ as_interval(w).T, sums)
    assert share_wrong(as_interval(x) @ as_interval(w).T, np.nextafter(sums, F(np.inf))) == 1


def test_wrong_constants():
    x = draw("bf16", (4000,), "dense", rms=2)
    a, g = as_interval(x), fp32(x)
    assert share_wrong(a * sigmoid(1.702 * a), g * sigmoid(1.7 * g), "bf16") > 0.1

    def gelu(v, cubic):
        return 0.5 * v * (1 + np.tanh(0.7978845608028654 * (v + cubic * v * v * v)))

    assert share_wrong(gelu(a, 0.044715), gelu(g, 0.0447), "bf16") > 0.005
    assert share_wrong(gelu(a, 0.044715), 0.5 * g * (1 + erf(g / math.sqrt(2))), "bf16") > 0.1


def test_wrong_eps_on_small_rows():
    x = draw("bf16", (8, 256), "dense", rms=0.003)

    def norm(v, eps):
        return v / np.sqrt((v * v).mean(-1, keepdims=True) + eps)

    assert share_wrong(norm(as_interval(x), 1e-5), norm(fp32(x), 1e-6), "bf16") > 0.99


def test_one_pass_variance_far_from_zero():
    x = encode("f32", draw("f32", (40, 128), "dense").decode() + 1000)
    v = fp32(x)
    assert share_wrong(as_interval(x).var(-1), pairwise(v * v) / F(128) - (pairwise(v) / F(128)) ** 2) > 0.3


def test_overflow_that_the_formula_avoids():
    x = draw("f32", (4, 64), "dense", rms=60)
    a, e = as_interval(x), np.exp(fp32(x))
    shifted = np.exp(a - a.max(-1, keepdims=True))
    assert share_wrong(shifted / shifted.sum(-1, keepdims=True), e / e.sum(-1, keepdims=True)) > 0.01
    assert share_wrong(np.tanh(a), (e * e - 1) / (e * e + 1)) > 0.1


def test_a_nan_scale_must_give_nan():
    w = draw("mxfp4", (256, 32), "sweep")
    codes, step, _ = w.format.factors(w)
    got = w.format.elements[codes] * np.nan_to_num(step, nan=np.inf)
    assert_holds(as_interval(w)[:255], got[:255], "bf16")
    assert share_wrong(as_interval(w)[255], got[255], "bf16") > 0.7


def test_only_subnormal_scales_may_vanish():
    w = draw("mxfp4", (256, 32), "sweep")
    assert_holds(as_interval(w)[:2], np.zeros((2, 32)))
    assert share_wrong(as_interval(w)[2], np.zeros(32)) == np.mean(w.decode()[2] != 0)


def test_a_nan_in_a_sum_survives_relu():
    x, w = draw("bf16", (8, 64), "nonfinite"), draw("nvfp4", (8, 64), "dense")
    wanted = np.maximum(rounded(as_interval(x) @ as_interval(w).T, "bf16"), 0) ** 2
    assert share_wrong(wanted[[0, 3]], np.zeros((2, 8))) == 1
    assert share_wrong(wanted[[0, 3]], np.full((2, 8), np.inf)) == 1


def test_what_may_be_nonfinite_still_rejects_wrong_finite_values():
    w = draw("mxfp4", (256, 32), "sweep")
    x = draw("bf16", (4, 32), "dense", rms=2.0**-20)
    wanted, true = as_interval(x) @ as_interval(w)[253:255].T, x.decode() @ w.decode()[253:255].T
    for allowed in (true, true * np.inf, true * np.nan):
        assert_holds(wanted, allowed, least_checked=1)
    assert share_wrong(wanted, true * 1.01) == 1
    row = interval([1.0, np.inf])
    normalised = row / np.sqrt((row * row).mean())
    assert_holds(normalised, [0, np.nan])
    assert share_wrong(normalised, [1.0, 1.0]) == 1
