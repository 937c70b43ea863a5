"""The tensor cores of other GPUs than Hopper, against a NumPy model of what is published about them."""

import ml_dtypes
import numpy as np
import pytest

from contract.compile.nvrtc import compile_text
from contract.emulator import Program

from .fragments import a_fragments, b_fragments, c_fragments, mma_kernel
from .harness import assert_same_bits, launch, program_for

TILES = 8
TYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn,
}  # fmt: skip


def draw(name, *shape, seed=0):
    """Tiles range from alike sizes to widely spread ones, with zeros, subnormals, and an infinity in the last."""
    rng, info = np.random.default_rng([seed, *shape]), ml_dtypes.finfo(TYPES[name])
    spread = np.linspace(0, min(info.maxexp + 2, 24), TILES).reshape(-1, 1, 1)
    values = rng.normal(size=(TILES, *shape)) * 2 ** (rng.uniform(-1, 0.3, (TILES, *shape)) * spread)
    values = np.clip(values * (rng.random(values.shape) > 0.1), -float(info.max), float(info.max))
    values[-1, 0, 0] = np.inf if name in ("f16", "bf16", "e5m2") else 1
    values = values.astype(TYPES[name])
    return (values.view(np.uint32) >> 13 << 13).view(np.float32) if name == "tf32" else values


def exponent(values):
    least = ml_dtypes.finfo(values.dtype).minexp
    return np.where(values == 0, -9999, np.maximum(np.frexp(values.astype(float))[1] - 1, least))


def fused_sum(terms, exponents, c, kept, result_bits=23):
    """`terms` are [tile, m, n, term]."""
    step = 2.0 ** (np.maximum(exponents.max(-1), exponent(c)).clip(-200) - kept)
    total = (np.trunc(terms / step[..., None]).sum(-1) + np.trunc(c.astype(float) / step)) * step + 0.0
    if c.dtype == np.float16:
        return total.astype(np.float16) + np.float16(0)
    step = 2.0 ** (np.maximum(np.frexp(total)[1] - 1, -126) - result_bits)
    return (np.trunc(total / step) * step + 0.0).astype(np.float32)


def pairs(a, b, combine):
    return combine(a[:, :, None, :], b.transpose(0, 2, 1)[:, None])


def model(a, b, c, block, *bits):
    terms, exponents = pairs(a.astype(float), b.astype(float), np.multiply), pairs(exponent(a), exponent(b), np.add)
    for first in range(0, a.shape[-1], block):
        c = fused_sum(terms[..., first : first + block], exponents[..., first : first + block], c, *bits)
    return c


def bits_of(values):
    """With the GPU's NaN."""
    codes = values.view(f"u{values.itemsize}")
    return np.where(np.isnan(values), np.iinfo(codes.dtype).max >> 1, codes).astype(codes.dtype)


def sum_fragments(c):
    return c_fragments(bits_of(c)) if c.itemsize == 4 else a_fragments(bits_of(c))


def in_bytes(values):
    return values.view(np.uint8) << 2 if values.dtype == TYPES["e2m1"] else values


def multiply(target, form, *fragments, d=None, scales=""):
    counts = [each.shape[1] for each in fragments[:3]]
    program = program_for(target, mma_kernel(f"mma.sync.aligned.{form}", *counts, d, scales))
    out = np.zeros((TILES, d or counts[2], 32), np.uint32)
    launch(program, TILES, 32, inputs=np.concatenate(fragments, axis=1), out=out)
    return out


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "k", "types", "adder"),
    [
        ("sm_75", 8, "f32.f16.f16", (8, 24)),
        ("sm_80", 16, "f32.bf16.bf16", (8, 24)),
        ("sm_86", 8, "f32.tf32.tf32", (4, 24)),
        ("sm_89", 16, "f16.f16.f16", (8, 24)),
        ("sm_89", 32, "f32.e4m3.e5m2", (16, 13, 13)),
        ("sm_89", 16, "f16.e4m3.e4m3", (16, 13)),
        ("sm_120", 16, "f32.bf16.bf16", (16, 25)),
        ("sm_120", 32, "f32.e4m3.e4m3", (32, 25)),
        ("sm_120a", 32, "kind::f8f6f4.f32.e2m1.e3m2", (32, 25)),
        ("sm_121a", 32, "kind::f8f6f4.f16.e2m3.e5m2", (32, 25)),
    ],
)
def test_each_architecture_rounds_as_published(target, k, types, adder):
    c_type, a_type, b_type = types.split(".")[-3:]
    a, b, c = draw(a_type, 16, k), draw(b_type, k, 8), draw(c_type, 16, 8, seed=1)
    fragments = a_fragments(in_bytes(a)), b_fragments(in_bytes(b)), sum_fragments(c)
    got = multiply(target, f"m16n8k{k}.row.col.{types}.{c_type}", *fragments)
    assert_same_bits(got, sum_fragments(model(a, b, c, *adder)))
    if c_type == "f32":
        assert (got != sum_fragments(model(a, b, c, adder[0], adder[1] - 1, *adder[2:]))).any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "k", "types", "adder"),
    [
        ("sm_120", 16, "f32.bf16.bf16", (16, 25)),
        ("sm_89", 16, "f16.f16.f16", (8, 24)),
        ("sm_89", 32, "f32.e4m3.e5m2", (16, 13, 13)),
    ],
)
def test_columns_that_only_fill_a_tile(target, k, types, adder):
    c_type, a_type, b_type = types.split(".")
    a, b, c = draw(a_type, 16, k), draw(b_type, k, 8), draw(c_type, 16, 8, seed=1)
    b[:, :, 1], c[:, :, 1] = b[:, :, 0], c[:, :, 0]
    b[:, :, 2], c[:, :15, 2] = b[:, :, 0], c[:, :15, 0]
    b[:, :-1, 3], c[:, :, 3] = b[:, :-1, 2], c[:, :, 2]
    b[:, :, 5:], b[:, -1, 7], c[:, 0, 5] = 0, 1, -0.0
    got = multiply(target, f"m16n8k{k}.row.col.{types}.{c_type}", a_fragments(a), b_fragments(b), sum_fragments(c))
    assert_same_bits(got, sum_fragments(model(a, b, c, *adder)))


def scales_in_lanes(scales, byte, lanes):
    """[tile, line, block] codes -> [tile, 1, lane] words, in which all else is noise."""
    words = np.random.default_rng(0).integers(0, 256, (TILES, 32, 4), np.uint8)
    words[:, lanes, byte : byte + scales.shape[-1]] = scales
    return words.view(np.uint32).reshape(TILES, 1, 32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "types", "blocks", "byte", "pair", "lane"),
    [
        ("mxf8f6f4.block_scale", "e4m3.e2m1.f32.ue8m0", 1, 3, 1, 2),
        ("mxf4.block_scale", "e2m1.e2m1.f32.ue8m0", 2, 2, 0, 3),
        ("mxf4nvf4.block_scale.scale_vec::4X", "e2m1.e2m1.f32.ue4m3", 4, 0, 1, 1),
    ],
)
def test_block_scaled_products(kind, types, blocks, byte, pair, lane):
    a_type, b_type, _, scale = types.split(".")
    k, rng = 32 if blocks == 1 else 64, np.random.default_rng(1)
    a, b, c = draw(a_type, 16, k), draw(b_type, k, 8), draw("f32", 16, 8)
    low, high, dtype = (110, 135, ml_dtypes.float8_e8m0fnu) if scale == "ue8m0" else (0, 127, TYPES["e4m3"])
    codes = [rng.integers(low, high, (TILES, lines, blocks), np.uint8) for lines in (16, 8)]
    codes[0][-1, :3, 0] = 0, 0xFE * (scale == "ue8m0"), 0xFF if scale == "ue8m0" else 0x7F  # the ends, and NaN
    of_rows, of_columns = (each.view(dtype).repeat(k // blocks, -1) for each in codes)
    of_columns = of_columns.transpose(0, 2, 1)
    terms = pairs(a.astype(float) * of_rows.astype(float), b.astype(float) * of_columns.astype(float), np.multiply)
    exponents = pairs(exponent(of_rows), exponent(of_columns), np.add)
    if blocks == 1:
        wanted = fused_sum(terms, exponents + pairs(exponent(a), exponent(b), np.add), c, 25)
        left, right = in_bytes(a), in_bytes(b)
    else:
        sums = terms.reshape(TILES, 16, 8, 4, 16).sum(-1)
        wanted = fused_sum(sums, np.where(sums == 0, -9999, exponents[..., ::16]), c, 35)
        left, right = a.view(np.uint8), b.view(np.uint8)
        left, right = left[..., ::2] | left[..., 1::2] << 4, right[:, ::2] | right[:, 1::2] << 4
    rows = np.arange(16)
    got = multiply(
        *("sm_120a", f"m16n8k{k}.row.col.kind::{kind}.f32.{types}"),
        *(a_fragments(left), b_fragments(right), sum_fragments(c)),
        scales_in_lanes(codes[0], byte, rows % 8 * 4 + 2 * pair + rows // 8),
        scales_in_lanes(codes[1], byte, rows[:8] * 4 + lane),
        scales=f", sa, {{{byte}, {pair}}}, sb, {{{byte}, {lane}}}",
    )
    assert_same_bits(got, sum_fragments(wanted))


WMMA = """
#include <mma.h>
using namespace nvcuda::wmma;
using experimental::precision::s4;
using experimental::precision::b1;
extern "C" __global__ void k(const {stored}* a, const {stored}* b, {sum}* c, {sum}* raw) {{
  fragment<matrix_a, {m}, {n}, {k}, {element}, {a_layout}_major> x;
  fragment<matrix_b, {m}, {n}, {k}, {element}, {b_layout}_major> y;
  fragment<accumulator, {m}, {n}, {k}, {sum}> z;
  load_matrix_sync(x, a + blockIdx.x * {a_size}, {a_stride});
  load_matrix_sync(y, b + blockIdx.x * {b_size}, {b_stride});
  c += blockIdx.x * {m} * {n};
  load_matrix_sync(z, c, {n}, mem_row_major);
  {call}(z, x, y, z);
  store_matrix_sync(c, z, {m}, mem_col_major);
  for (int i = 0; i < z.num_elements; ++i) raw[(blockIdx.x * 32 + threadIdx.x) * z.num_elements + i] = z.x[i];
}}"""


def by_wmma(target, a, b, c, element, sum, layouts="row col", stored=None, k=None, call="mma_sync"):
    """The product, and each lane's elements of it."""
    (_, m, n), k, (a_layout, b_layout) = c.shape, k or a.shape[-1], layouts.split()
    sizes = {"a_size": a[0].size, "b_size": b[0].size, "m": m, "n": n, "k": k}
    sizes |= {"a_stride": k if a_layout == "row" else m, "b_stride": n if b_layout == "row" else k}
    names = {"element": element, "sum": sum, "stored": stored or element, "a_layout": a_layout, "b_layout": b_layout}
    text = WMMA.format(**sizes, **names, call=call)
    text = text if target != "sm_70" else "\n".join(line for line in text.splitlines() if "experimental" not in line)
    a, b = (x if layout == "row" else x.transpose(0, 2, 1) for x, layout in ((a, a_layout), (b, b_layout)))
    d, raw = c.copy(), np.zeros_like(c)
    launch(Program(compile_text(text, (), target).ptx), TILES, 32, a=a.copy(), b=b.copy(), c=d, raw=raw)
    return d.reshape(TILES, n, m).transpose(0, 2, 1), raw.reshape(TILES, 32, -1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("m", "n", "layouts", "sum"), [(16, 16, "row col", "f32"), (32, 8, "col row", "f16"), (8, 32, "row col", "f32")]
)
def test_voltas_wmma(m, n, layouts, sum):
    a, b, c = draw("f16", m, 16), draw("f16", 16, n, seed=1), draw(sum, m, n, seed=2)
    got, raw = by_wmma("sm_70", a, b, c, "half", {"f32": "float", "f16": "half"}[sum], layouts)
    assert_same_bits(bits_of(got), bits_of(model(a, b, c, 4, 23)))
    if m == n:  # code that takes a later GPU's layout for granted must fail here
        assert_same_bits(bits_of(raw[:, 22]), bits_of(got[:, [12, 12, 14, 14] * 2, [2, 3, 2, 3, 6, 7, 6, 7]]))


def test_wmma_of_doubles_nibbles_and_bits():
    rng = np.random.default_rng(0)
    c = rng.integers(-99, 99, (TILES, 8, 8), np.int32)
    a, b = rng.integers(-8, 8, (TILES, 8, 32)), rng.integers(-8, 8, (TILES, 32, 8))
    doubles = [each.astype(float) for each in (a[..., :4], b[:, :4], c)]
    assert (by_wmma("sm_80", *doubles, "double", "double", "col row")[0] == a[..., :4] @ b[:, :4] + c).all()
    left, right = (a[..., ::2] & 15 | a[..., 1::2] << 4).astype("i1"), (b[:, ::2] & 15 | b[:, 1::2] << 4).astype("i1")
    assert (by_wmma("sm_75", left, right, c, "s4", "int", stored="char", k=32)[0] == a @ b + c).all()
    differing = np.bitwise_count(pairs(left.view("u1"), right.view("u1"), np.bitwise_xor)).sum(-1)
    assert (
        by_wmma("sm_75", left, right, c, "b1", "int", stored="char", k=128, call="bmma_sync")[0] == differing + c
    ).all()
