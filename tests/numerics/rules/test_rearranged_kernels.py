"""Factors that a kernel may distribute over a sum, and scales that are powers of two by construction."""

import numpy as np
import pytest

from contract.numerics import as_interval, rounded

from ..tools import F, assert_holds, draw, ends, fp32, interval, share_wrong

SUMS = {
    "difference": lambda x: x[:, :1] - x[:, 1:2],
    "normalised": lambda x: (x[:, :1] - x[:, 1:2]) / 3 * 0.5 * 0.7,
    "chosen": lambda x: np.where(x[:, :1] > -99, (x[:, :1] + x[:, 1:2]) * 0.7, 1),
    "joined": lambda x: np.concatenate([(x[:, :1] + x[:, 1:2]) * 0.7, x[:, 2:] + 1], -1),
    "sum": lambda x: x.sum(-1, keepdims=True),
    "mean": lambda x: x.mean(-1, keepdims=True),
    "product": lambda x: x @ x[:1].T,
}


@pytest.mark.parametrize("pattern", ["dense", "exact"])
@pytest.mark.parametrize("name", SUMS)
def test_an_infinite_factor_of_a_sum_may_give_nan(name, pattern):
    total, factor = SUMS[name](as_interval(draw("f32", (6, 8), pattern))), interval([np.inf])
    for wanted in (total * factor, factor * total):
        assert_holds(wanted, np.full(wanted.shape, np.nan))
        assert share_wrong(wanted, np.ones(wanted.shape)) == 1


def test_other_infinite_products_keep_their_sign():
    x, infinite = interval([1.5]), interval([-np.inf])
    for wanted in (x * infinite, (x + infinite) * 0.3, rounded(x + x, "bf16") * infinite):
        assert ends(wanted) == (-np.inf, -np.inf)
        assert share_wrong(wanted, [np.nan]) == 1


def exponent(x):
    return np.floor(np.log2(abs(x).max(-1, keepdims=True))) - 2


SCALINGS = {
    "divided": lambda x: x / 2 ** exponent(x),
    "negated": lambda x: x * np.exp2(-exponent(x)),
    "inverted": lambda x: x * (1 / np.exp2(exponent(x) + 1)) * 2,
    "clamped": lambda x: x / np.exp2(np.clip(exponent(x), -127, 127)),
    "chosen": lambda x: x / np.exp2(np.where(x[:, :1] == 0, 0, exponent(x))),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_a_power_of_two_scale_keeps_ties(name):
    x = np.array([[6, 0.5, 2.5, 4.5]]) * 2.0 ** np.arange(-20, 20, 5)[:, None]
    wanted = np.rint(SCALINGS[name](interval(x)))
    assert_holds(wanted, np.tile([6, 0, 2, 4], (len(x), 1)))
    assert share_wrong(wanted, np.tile([6, 1, 3, 5], (len(x), 1))) == 0.75


@pytest.mark.parametrize("pattern", ["dense", "exact", "zeros", "large", "ladder", "nonfinite"])
@pytest.mark.parametrize("name", SCALINGS)
def test_power_of_two_scales_enclose_fp32(name, pattern):
    x = draw("bf16", (64, 32), pattern)
    with np.errstate(all="ignore"):
        assert_holds(SCALINGS[name](as_interval(x)), SCALINGS[name](fp32(x)).astype(F))


def test_data_that_happens_to_be_whole_gives_no_exact_power():
    assert np.less(*ends(np.exp2(as_interval(draw("f32", (4, 8), "exact")) * 2.0**10 / 2**10))).all()
    assert np.less(*ends(np.exp2(np.floor(interval([2.5])) + 0.5))).all()
