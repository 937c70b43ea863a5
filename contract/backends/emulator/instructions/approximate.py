"""The .approx and .full instructions: the special-function unit's recorded results, and ptxas's scaling around it."""

import math as host
from collections.abc import Callable
from dataclasses import replace

from ..codegen.operation import Operation
from ..formats import SINGLE
from ..llvm.values import F32, S32, Value
from ..tables import look_up
from .floats import apply, arithmetic_of
from .table import instruction

_ONE = 0x3F800000
_LEAST = 2.0**-126
INF, NAN = host.inf, host.nan


def _normal_or_zero(bits: Value) -> Value:
    return (bits.signed < 0x800000).select(0, bits).view(F32)


def _unit_ex2(x: Value, table: Value) -> Value:
    is_inside = (x > -127.0) & (x < 128.0)
    fixed = (is_inside.select(x, 0.0) * 2.0**23).to(S32)
    fixed -= ((fixed < 0) & (fixed & 0x7FFFFF).ne(0)).to(S32)
    result = _normal_or_zero(look_up("ex2", table, fixed) + (((fixed >> 23) - 1) << 23))
    return is_inside.select(result, (x < 0.0).select(0.0, x + INF))


def _unit_rcp(x: Value, table: Value) -> Value:
    size = abs(x)
    bits = size.view(S32)
    result = _normal_or_zero(look_up("rcp", table, bits) - ((bits & SINGLE.exponent_mask) - _ONE))
    return x.is_nan().select(x, (size < _LEAST).select(INF, result).intrinsic("copysign", x))


def _unit_rsqrt(x: Value, table: Value) -> Value:
    steps = x.view(S32) - _ONE
    result = (look_up("rsqrt", table, steps) - ((steps >> 24) << 23)).view(F32)
    result = (x > 0.0).select(x.eq(INF).select(0.0, result), NAN)
    return (abs(x) < _LEAST).select(x.like(INF).intrinsic("copysign", x), result)


def _ex2(x: Value, table: Value) -> Value:
    is_tiny = x < -126.0
    result = _unit_ex2(is_tiny.select(x * 0.5, x), table)
    return is_tiny.select(result * result, result)


def _range_scale(x: Value, shrinks: bool = True) -> Value:
    """The factor that brings a divisor and its reciprocal into the normal range."""
    scale = (abs(x) < _LEAST).select(x.like(2.0**24), 1.0)
    return (abs(x) > 2.0**126).select(0.25, scale) if shrinks else scale


def _rcp(x: Value, table: Value) -> Value:
    scale = _range_scale(x)
    return _unit_rcp(x * scale, table) * scale


def _rsqrt(x: Value, table: Value) -> Value:
    is_tiny = abs(x) < _LEAST
    result = _unit_rsqrt(is_tiny.select(x * 2.0**24, x), table)
    return is_tiny.select(result * 2.0**12, result)


Unit = Callable[[Value, Value], Value]

# For each instruction: the form that flushes subnormals, and the form that keeps them.
_RECORDED: dict[str, tuple[Unit, Unit]] = {
    "ex2": (_unit_ex2, _ex2),
    "rcp": (_unit_rcp, _rcp),
    "rsqrt": (_unit_rsqrt, _rsqrt),
}


@instruction(*_RECORDED, having=("approx",))
def recorded(op: Operation) -> None:
    op.choice(("approx",))
    if "f32" not in op.modifiers:
        raise op.instruction.unsupported()
    math = arithmetic_of(op, rounds=False)
    unit = _RECORDED[op.name][not math.ftz]
    apply(op, math, 1, lambda x, table: math.encode(unit(x, table)), op.function.table(op.name))


@instruction("div", having=("approx", "full"))
def divide(op: Operation) -> None:
    is_full = op.choice(("approx", "full")) == "full"
    math = arithmetic_of(op, rounds=False)
    step = replace(math, any_nan=True)

    def formula(a: Value, b: Value, table: Value) -> Value:
        if is_full or not math.ftz:
            scale = _range_scale(step.decode(b), shrinks=is_full)
            a, b = step.multiply(a, scale), step.multiply(b, scale)
        return math.multiply(a, _unit_rcp(b, table))

    apply(op, math, 2, formula, op.function.table("rcp"))
