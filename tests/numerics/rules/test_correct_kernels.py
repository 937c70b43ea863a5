"""No false alarms: every simulated correct kernel lies inside its formula's interval, on every input pattern."""

import math

import numpy as np
import pytest

from contract.numerics import FORMATS, as_interval, assuming, erf, judge, rounded, sigmoid

from ..tools import (
    ORDERS,
    PATTERNS,
    F,
    assert_holds,
    draw,
    encode,
    flush,
    fp32,
    keep,
    pairwise,
    products,
    sequential,
    share_wrong,
    store,
    truncating,
)

pytestmark = pytest.mark.usefixtures("quiet")

patterns = pytest.mark.parametrize("pattern", PATTERNS)
flushing = pytest.mark.parametrize("ftz", [keep, flush])
BLOCKS = [name for name, format in FORMATS.items() if format.is_block]


def partner(pattern):
    return "exact" if pattern == "exact" else "dense"


@patterns
@flushing
@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
def test_matmul_in_any_order(name, pattern, ftz):
    x, w = draw(name, (40, 96), pattern), draw(name, (6, 96), partner(pattern), 1, 0.2)
    wanted = as_interval(x) @ as_interval(w).T
    terms = products(ftz(fp32(x)), ftz(fp32(w)))
    for order in ORDERS:
        for output in ("f32", name):
            assert_holds(wanted, order(terms, ftz), output, least_checked=1)
            assert_holds(wanted, order(ftz(terms.astype(F)), ftz), output)


def test_one_large_term_then_tiny_ones():
    values = np.full((1, 4096), 2.0**-23 * 0.999)
    values[0, 0] = 1
    x = encode("f32", values)
    assert_holds(as_interval(x).sum(-1), truncating(x.decode()))
    assert_holds(as_interval(x) @ np.ones(4096), truncating(x.decode()))


@patterns
@flushing
def test_scale_and_bias_before_or_after_the_sum(pattern, ftz):
    x, w = draw("bf16", (60, 128), pattern), draw("bf16", (6, 128), partner(pattern), 1, 0.2)
    bias = draw("f32", (6,), partner(pattern), 2)
    dot, a, b, scale = as_interval(x) @ as_interval(w).T, ftz(fp32(x)), fp32(w), F(0.0123)
    for order in ORDERS:
        assert_holds(dot * 0.0123, ftz(order(products(a, b), ftz) * scale))
        assert_holds(dot * 0.0123, order(products(ftz(a * scale), b), ftz))
        assert_holds(dot * 0.0123, order(products(a, b * scale), ftz))
        assert_holds(dot + as_interval(bias), order(products(a, b), ftz) + fp32(bias))
    for order in (sequential, truncating):
        assert_holds(dot + as_interval(bias), order(products(a, b), ftz, start=fp32(bias)))


def block_kernels(x, w, ftz):
    """x @ w.T with the scales applied to each weight, to each group's sum, and with the offsets apart."""
    format = w.format
    codes, step, offset = format.factors(w)
    by_group = (w.shape[0], -1, codes.shape[-1])
    elements = format.multipliers[codes].astype(F).reshape(by_group)
    step, offset = (ftz(np.broadcast_to(a, step.shape).astype(F)).reshape(w.shape[0], -1) for a in (step, offset))
    x = x.reshape(len(x), 1, *by_group[1:]).astype(np.float64)
    weights = ftz(ftz(elements * step[..., None]) - offset[..., None])
    yield sequential((x * weights).reshape(len(x), w.shape[0], -1), ftz)
    if format.name == "q4_0":
        elements, offset = elements + 8, 8 * step
    scaled = ftz(sequential(x * elements, ftz) * step)
    yield pairwise(scaled, ftz) - (pairwise(sequential(x, ftz) * offset, ftz) if format.zero_point else 0)
    if format.name == "nvfp4":
        scales = format.field(w, "scales").encoded.decode().astype(F)
        unscaled = truncating((x * (elements * scales[..., None])).reshape(len(x), w.shape[0], -1), ftz)
        yield ftz(unscaled * ftz(w.parts["tensor_scale"].view(F)))


@flushing
@pytest.mark.parametrize("name", BLOCKS)
def test_block_weights_scaled_before_or_after(name, ftz):
    for pattern in PATTERNS:
        for x_pattern, w_pattern in ((pattern, partner(pattern)), ("sparse", pattern)):
            x, w = draw("bf16", (24, 256), x_pattern), draw(name, (8, 256), w_pattern, 1, 0.1)
            wanted = as_interval(x) @ as_interval(w).T
            for got in block_kernels(ftz(fp32(x)), w, ftz):
                assert_holds(wanted, got, least_checked=1)


@flushing
@pytest.mark.parametrize("name", BLOCKS)
def test_every_scale_code(name, ftz):
    format = FORMATS[name]
    if name == "fp8_block":
        weights = [format.sweep(np.random.default_rng(i), (3, 256), i)[0] for i in range(format.scale_codes)]
    else:
        weights = [draw(name, (format.scale_codes, 256), "sweep")]
    rows = [draw("bf16", (8, 256), pattern).decode() for pattern in ("sparse", "ladder")]
    x = encode("bf16", np.concatenate([*rows, draw("bf16", (1, 256), "large").decode()]))
    for w in weights:
        wanted = as_interval(x) @ as_interval(w).T
        for got in block_kernels(ftz(fp32(x)), w, ftz):
            assert_holds(wanted, got)
        codes, step, offset = format.factors(w)
        values = ftz(ftz(format.multipliers[codes].astype(F) * ftz(step.astype(F))) - F(offset)).reshape(w.shape)
        for output in ("f32", "bf16"):
            assert_holds(as_interval(w), values, output, least_checked=1)


@patterns
def test_q4_0_times_q8_1_from_the_fields(pattern):
    x, w = draw("q8_1", (12, 64), pattern), draw("q4_0", (8, 64), partner(pattern), 1, 0.1)
    a, b = as_interval(x), as_interval(w)
    wanted = a @ (np.repeat(b.d, 32, -1) * b.q).T - 8 * a.s @ b.d.T
    (xd, xs, xq), (wd, wq) = ([fp32(t.format.field(t, f).encoded) for f in t.format.field_names] for t in (x, w))
    whole = products(xq, wq).reshape(12, 8, 2, 32).sum(-1).astype(F)
    assert_holds(wanted, sequential(wd * (xd[:, None] * whole - 8 * xs[:, None])), least_checked=1)


@patterns
@flushing
@pytest.mark.parametrize("name", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("eps", [1e-5, 1e-12])
def test_rmsnorm(name, pattern, ftz, eps):
    x, w = draw(name, (150, 96), pattern), draw(name, (96,), partner(pattern), 1)
    a, b = as_interval(x), as_interval(w)
    mean = (a * a).mean(-1, keepdims=True)
    v, g = ftz(fp32(x)), fp32(w)
    for order in ORDERS:
        r = (1 / np.sqrt(ftz(order(v.astype(float) ** 2, ftz) / F(96)) + F(eps), dtype=float)).astype(F)[:, None]
        for wanted in (a * b / np.sqrt(mean + eps), a * (mean + eps) ** -0.5 * b):
            for got in (ftz(ftz(v * r) * g), ftz(ftz(v * g) * r), ftz(v * ftz(g * r))):
                assert_holds(wanted, got, name, least_checked=0.95)


@patterns
@flushing
def test_layernorm_by_welford(pattern, ftz):
    x = draw("bf16", (60, 96), pattern)
    a, v = as_interval(x), ftz(fp32(x))
    wanted = (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1e-5)
    mean = squares = np.zeros(60, F)
    for count, column in enumerate(v.T, 1):
        delta = ftz(column - mean)
        mean = ftz(mean + ftz(delta / F(count)))
        squares = ftz(squares + delta * (column - mean))
    got = ftz(ftz(v - mean[:, None]) * (1 / np.sqrt(squares / F(96) + F(1e-5)))[:, None])
    assert_holds(wanted, got, least_checked=0.85)


def fast_exp(x):
    return flush(np.exp2((x * F(math.log2(math.e))).astype(float)).astype(F))


@patterns
@pytest.mark.parametrize("rms", [1, 30])
def test_softmax_online_and_by_exp2(pattern, rms):
    x = draw("f32", (20, 80), pattern, rms=rms)
    a, v = as_interval(x), fp32(x)
    shifted = np.exp(a - a.max(-1, keepdims=True))
    top, total = np.full(20, -3e38, F), np.zeros(20, F)
    for column in v.T:
        new_top = np.fmax(top, column)
        top, total = new_top, total * fast_exp(top - new_top) + fast_exp(column - new_top)
    online = flush(fast_exp(v - top[:, None]) * (1 / total)[:, None])
    plain = np.exp(v - top[:, None])
    for got in (online, plain / pairwise(plain)[:, None]):
        assert_holds(shifted / shifted.sum(-1, keepdims=True), got)
        if pattern != "nonfinite":
            assert_holds(np.exp(a) / np.exp(a).sum(-1, keepdims=True), got)


def every_value(name):
    return FORMATS[name].holding(np.arange(65536, dtype=np.uint16))


@flushing
@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_activations_on_every_value(name, ftz):
    x = every_value(name)
    a, g = as_interval(x), ftz(fp32(x))
    gelu = 0.5 * a * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a**3)))
    inner = ftz(F(0.7978845608) * g * (1 + F(0.044715) * g * g))
    cases = [
        (a / (1 + np.exp(-a)), g / (1 + np.exp(-g))),
        (a * sigmoid(a), g * flush(1 / (1 + fast_exp(-g)))),
        (gelu, ftz(F(0.5) * g) * (1 + np.tanh(inner))),
        (gelu, g / (1 + fast_exp(-2 * inner))),
        (0.5 * a * (1 + erf(a / math.sqrt(2))), g * (F(0.5) + F(0.5) * erf(g * F(0.70710678)).astype(F))),
        (np.maximum(a, 0) ** 2, np.where(g < 0, F(0), g * g)),
        (np.where(a > 0, a, np.expm1(a)), np.where(g > 0, g, np.expm1(g))),
        (np.logaddexp(0, a), np.where(g > 20, g, np.log1p(np.exp(g)))),
    ]
    for wanted, got in cases:
        for output in ("f32", name):
            assert_holds(wanted, ftz(got), output, least_checked=0.7)


@patterns
@flushing
def test_clamped_swiglu_after_a_rounding_point(pattern, ftz):
    x, w = draw("bf16", (40, 64), pattern), draw("bf16", (16, 64), partner(pattern), 1, 0.5)
    h = rounded(as_interval(x) @ as_interval(w).T, "bf16")
    gate, up = np.minimum(h[:, 0::2], 7), np.clip(h[:, 1::2], -7, 7)
    for order in ORDERS:
        sums = fp32(store("bf16", order(products(ftz(fp32(x)), fp32(w)), ftz)))
        g, u = np.minimum(sums[:, 0::2], F(7)), np.clip(sums[:, 1::2], F(-7), F(7))
        got = ftz(g * (u + 1) * flush(1 / (1 + fast_exp(F(-1.702) * g))))
        assert_holds(gate * sigmoid(1.702 * gate) * (up + 1), got, "bf16")


@patterns
@flushing
def test_fp8_quantizer_by_reciprocal(pattern, ftz):
    x = draw("bf16", (60, 128), pattern)
    a, v = as_interval(x), ftz(fp32(x))
    scale = np.fmax(np.nanmax(abs(a), -1, keepdims=True), 1e-10) / 448
    kernel_scale = np.fmax(np.fmax.reduce(abs(v), -1, keepdims=True), F(1e-10)) * F(1 / 448)
    assert_holds(scale, kernel_scale)
    assert_holds(np.clip(a / scale, -448, 448), ftz(v * (1 / kernel_scale)), "e4m3", least_checked=0.9)


@pytest.mark.parametrize("pattern", [pattern for pattern in PATTERNS if pattern != "large"])
def test_q8_1_quantizer(pattern):
    x = draw("f32", (40, 64), pattern)
    a, v = as_interval(x).reshape(40, 2, 32), fp32(x).reshape(40, 2, 32)
    d = abs(a).max(-1, keepdims=True) / 127
    q = np.where(d == 0, 0, np.rint(a / d))
    wanted = {"d": d[..., 0], "s": d[..., 0] * q.sum(-1), "q": q.reshape(40, 64)}
    step = abs(v).max(-1, keepdims=True) / F(127)
    codes = np.nan_to_num(np.where(step == 0, 0, np.trunc(v / step + np.copysign(F(0.5), v)))).clip(-127, 127)
    fields = [step.astype(np.float16), (step * codes.sum(-1, keepdims=True)).astype(np.float16), codes.astype(np.int8)]
    got = draw("q8_1", (40, 64), "dense")
    got.parts[""] = np.concatenate([field.view(np.uint8) for field in fields], -1).reshape(40, 72)
    assert judge(wanted, got).wrong is None
    assert judge((rounded(d, "f16") * q).reshape(40, 64), got).wrong is None
    if pattern == "dense":
        got.parts[""][3, 36 + 2] ^= 64
        verdict = judge(wanted, got)
        assert np.argwhere(verdict.wrong).tolist() == [[3, i] for i in range(32, 64)]
        assert verdict.explain((3, 40)).startswith("field s: got ")
        got.parts[""][3, 36 + 3] ^= 16
        assert "field s" in judge((rounded(d, "f16") * q).reshape(40, 64), got).explain((3, 40))


def test_approximate_tanh_must_be_declared():
    x = draw("f32", (4000,), "dense", rms=3)
    g = fp32(x)

    def formulas():
        a = as_interval(x)
        return np.tanh(a / 2), sigmoid(a), a / (1 + np.exp(-a))

    t = np.tanh(g / 2) * F(1 - 2**-11.1)
    kernels = t, F(0.5) * t + F(0.5), g * (F(0.5) * t + F(0.5))
    assert all(share_wrong(wanted, got) > 0.9 for wanted, got in zip(formulas(), kernels, strict=True))
    with assuming({"tanh": "approx"}):
        assert not any(share_wrong(wanted, got) for wanted, got in zip(formulas(), kernels, strict=True))


@pytest.mark.parametrize("pattern", ["dense", "exact"])
def test_short_sums_must_be_declared(pattern):
    x, w = draw("bf16", (30, 32), pattern), draw("bf16", (30, 32), pattern, 1)
    total = np.zeros((30, 30), F)
    for term in np.moveaxis(products(fp32(x), fp32(w)), -1, 0):
        total = ((total + term).astype(F).view(np.uint32) & ~np.uint32(1023)).view(F)
    assert share_wrong(as_interval(x) @ as_interval(w).T, total) > 0.5
    with assuming({"sum_bits": 13}):
        assert_holds(as_interval(x) @ as_interval(w).T, total)


def test_tf32_inputs_truncated_or_rounded():
    x, w = draw("f32", (20, 32), "dense"), draw("f32", (20, 32), "dense", 1)
    wanted = rounded(as_interval(x), "tf32") @ rounded(as_interval(w), "tf32").T
    for half in (0, 0x1000):
        got = truncating(products(*(((t.parts[""] + half) & ~np.uint32(0x1FFF)).view(F) for t in (x, w))))
        assert_holds(wanted, got)
        assert share_wrong(as_interval(x) @ as_interval(w).T, got) > 0.7
