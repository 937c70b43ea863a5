"""With subnormals kept, the narrower intervals hold every kernel that keeps them, and none that flushes."""

import pytest

from contract.numerics import as_interval, assuming

from ..tools import ORDERS, F, assert_holds, draw, flush, fp32, keep, products, sequential, share_wrong
from .test_correct_kernels import block_kernels


@pytest.fixture(autouse=True)
def kept(quiet):
    with assuming({}, keeps_subnormals=True):
        yield


def tiny(name, shape, exponent):
    return draw(name, shape, "dense", 0, 2.0**exponent)


@pytest.mark.parametrize("name", ["f32", "bf16"])
@pytest.mark.parametrize(("x_exponent", "w_exponent"), [(-128, 0), (-130, 40), (-64, -64)])
def test_matmul(name, x_exponent, w_exponent):
    x, w = tiny(name, (20, 64), x_exponent), tiny(name, (6, 64), w_exponent)
    wanted = as_interval(x) @ as_interval(w).T
    for order in ORDERS:
        assert_holds(wanted, order(products(fp32(x), fp32(w))), least_checked=1)
        assert_holds(wanted, order(products(fp32(x), fp32(w)).astype(F)))
    assert share_wrong(wanted, sequential(products(flush(fp32(x)), fp32(w)), flush)) > 0.9


FORMULAS = {
    "product": (-64, lambda x: x * x[::-1]),
    "square": (-66, lambda x: x * x),
    "sum of two": (-130, lambda x: x + x[::-1]),
    "halved": (-126, lambda x: x * F(0.5)),
    "quotient": (-126, lambda x: x / F(3)),
    "sum": (-132, lambda x: x.sum(-1)),
    "mean": (-128, lambda x: x.mean(-1)),
    "copy": (-130, lambda x: x),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_arithmetic(formula):
    exponent, compute = FORMULAS[formula]
    x = tiny("f32", (40, 16), exponent)
    wanted, got = compute(as_interval(x)), compute(fp32(x))
    assert_holds(wanted, got, least_checked=1)
    # A product may be 2^-129 off, for a factor that is applied after it.
    lost = (flush(got) == 0) & (abs(got) > (2.0**-128 if formula in ("product", "halved", "quotient") else 2.0**-140))
    assert share_wrong(wanted, flush(got)) >= lost.mean() > 0


@pytest.mark.parametrize("name", ["mxfp4", "gguf_mxfp4", "nvfp4", "q4_0", "q4_k"])
def test_every_scale_code_is_kept(name):
    x, w = draw("bf16", (8, 256), "dense"), draw(name, (256, 256), "sweep")
    wanted = as_interval(x) @ as_interval(w).T
    for got in block_kernels(fp32(x), w, keep):
        assert_holds(wanted, got)
    if "mxfp4" in name:
        assert all(share_wrong(wanted, got) for got in block_kernels(fp32(x), w, flush))
