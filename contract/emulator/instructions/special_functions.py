"""Hopper's special-function unit for every f32 argument. It flushes subnormals.

Its results were recorded for every input of the range that determines the rest.
"""

from functools import cache
from math import inf, nan
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..float_formats import SINGLE
from ..llvm.ir import F32, F64, S32, S64, U32, U64, Value

RECORDED = Path(__file__).parent.parent / "data" / "h100_approx_tables.npz"

# tanh is its argument below 2^-8, and 1 from 8 on. In each binade between, it ignores this many low bits.
TANH_FIRST_BINADE = -8
TANH_IGNORED_BITS = (6, 6, 6, 5, 5, 4, 4, 4, 3, 2, 3)

ENTRIES = {
    "ex2": 1 << 23,  # from 1 to 2
    "rcp": 1 << 23,
    "rsqrt": 1 << 24,  # from 1 to 4
    "sqrt": 1 << 24,
    "lg2": 1 << 24,  # from 0.5 to 2
    "sin": 1 << 23,  # a quarter turn
    "tanh": sum(1 << 23 - ignored for ignored in TANH_IGNORED_BITS),
    "rcp_f64": 1 << 20,  # the high words of the argument and the result
    "rsqrt_f64": 1 << 21,
    **dict.fromkeys(("ex2_f16", "ex2_bf16", "tanh_f16", "tanh_bf16"), 1 << 16),
}


@cache
def load_table(name: str) -> NDArray[np.uint32]:
    """The file holds the differences between neighbours, which compress well."""
    with np.load(RECORDED) as recorded:
        table = recorded[f"{name}_step"].astype(np.uint32)
        table[:1] += recorded[f"{name}_first"]
    if len(table) != ENTRIES[name]:
        raise RuntimeError(f"{RECORDED} is damaged; reinstall Kernelgate")
    return table.cumsum(out=table)


def look_up(name: str, table: Value, index: Value) -> Value:
    """The index wraps."""
    return index.code.gather(U32, table, index.unsigned.to(U32) % ENTRIES[name] * 4)


LEAST = 2.0**-126
TURNS_PER_RADIAN = float.fromhex("0x1.45f306p-3")
_ONE = 0x3F800000
_FRACTION = 0x7FFFFF


def _normal_or_zero(bits: Value) -> Value:
    return (bits.signed <= _FRACTION).select(0, bits).view(F32)


def _truncated(double: Value) -> Value:
    """To the precision of f32."""
    return (double.view(U64) & -(1 << 29)).view(F64)


def ex2(x: Value, table: Value) -> Value:
    is_inside = (x > -127.0) & (x < 128.0)
    fixed = (is_inside.select(x, 0.0) * 2.0**23).to(S32)
    fixed -= ((fixed < 0) & (fixed & _FRACTION).ne(0)).to(S32)
    result = _normal_or_zero(look_up("ex2", table, fixed) + (((fixed >> 23) - 1) << 23))
    return is_inside.select(result, (x < 0.0).select(0.0, x + inf))


def rcp(x: Value, table: Value) -> Value:
    size = abs(x)
    bits = size.view(S32)
    result = _normal_or_zero(look_up("rcp", table, bits) - ((bits & SINGLE.exponent_mask) - _ONE))
    return x.is_nan().select(x, (size < LEAST).select(inf, result).intrinsic("copysign", x))


def _of_positive(x: Value, result: Value, at_zero: Value | float, at_infinity: float) -> Value:
    return (abs(x) < LEAST).select(at_zero, (x > 0.0).select(x.eq(inf).select(at_infinity, result), nan))


def rsqrt(x: Value, table: Value) -> Value:
    steps = x.view(S32) - _ONE
    result = look_up("rsqrt", table, steps) - ((steps >> 24) << 23)
    return _of_positive(x, result.view(F32), x.like(inf).intrinsic("copysign", x), 0.0)


def sqrt(x: Value, table: Value) -> Value:
    steps = x.view(S32) - _ONE
    result = look_up("sqrt", table, steps) + ((steps >> 24) << 23)
    return _of_positive(x, result.view(F32), x * 0.0, inf)


def lg2(x: Value, table: Value) -> Value:
    """The exponent is added to the logarithm of the rest, which lies on the same side of 1, and the sum truncated."""
    bits = x.view(S32)
    is_above = (bits >= _ONE).to(S32)
    rest = look_up("lg2", table, (bits & _FRACTION) | is_above << 23).view(F32)
    total = ((bits >> 23) - 126 - is_above).to(F64) + rest.to(F64)
    return _of_positive(x, _truncated(total).to(F32), -inf, inf)


def _sine(x: Value, table: Value, quarters: int) -> Value:
    """Of |x| plus so many quarter turns. The angle is truncated to f32 turns, and then to 25 fraction bits."""
    turns = _truncated(abs(x).to(F64) * TURNS_PER_RADIAN)
    fixed = ((turns < 2.0**24).select(turns, 0.0) * 2.0**25).to(S64).to(U32) + (quarters << 23)
    size = look_up("sin", table, (fixed & 1 << 23).ne(0).select(~fixed, fixed))
    return size | ((fixed << 7) & SINGLE.sign)


def sin(x: Value, table: Value) -> Value:
    return (abs(x) < inf).select((_sine(x, table, 0) ^ (x.view(U32) & SINGLE.sign)).view(F32), nan)


def cos(x: Value, table: Value) -> Value:
    return (abs(x) < inf).select(_sine(x, table, 1).view(F32), nan)


def tanh(x: Value, table: Value) -> Value:
    size = abs(x)
    fraction = size.view(U32) & _FRACTION
    index, start = fraction.like(0), 0
    for binade, ignored in enumerate(TANH_IGNORED_BITS, TANH_FIRST_BINADE):
        index = (size >= 2.0**binade).select((fraction >> ignored) + start, index)
        start += 1 << 23 - ignored
    result = (size >= 8.0).select(1.0, look_up("tanh", table, index).view(F32))
    return (size >= 2.0**TANH_FIRST_BINADE).select(result.intrinsic("copysign", x), x)
