"""The .approx instructions: the special-function unit, with the code that ptxas puts around it."""

from collections.abc import Callable
from math import inf

from ..codegen.operation import Operation, storage_type
from ..llvm.ir import F32, F64, S32, S64, U16, Value, pack, unpack
from ..runtime.state import LaunchState
from . import special_functions as unit
from .floats import apply, arithmetic_of, double_nan
from .special_functions import look_up
from .table import instruction

Function = Callable[[Value], Value]

_UNITS = {function.__name__: function for function in (unit.ex2, unit.lg2, unit.rcp, unit.rsqrt, unit.sqrt)}
_UNSCALED_UNITS = {"sin": (unit.sin, "sin"), "cos": (unit.cos, "sin"), "tanh": (unit.tanh, "tanh")}
_HALVES = ("f16", "f16x2", "bf16", "bf16x2")

# What ptxas computes, in f64, when it knows the argument.
_FOLDED: dict[str, Function] = {
    "ex2": lambda x: x.intrinsic("exp2"),
    "lg2": lambda x: x.intrinsic("log2"),
    "rcp": lambda x: x.like(1.0) / x,
    "rsqrt": lambda x: x.like(1.0) / x.intrinsic("sqrt"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
}

_ONE_HIGH_WORD, _INFINITY_HIGH_WORD, _NAN_HIGH_WORD = 0x3FF00000, 0x7FF00000, 0x7FFFFFFF


def table_of(op: Operation, name: str) -> Value:
    op.function.tables.add(name)
    return op.code.load(S64, op.function.field(LaunchState, "tables"), 8 * list(unit.ENTRIES).index(name))


def _range_scale(x: Value, shrinks: bool) -> Value:
    scale = (abs(x) < unit.LEAST).select(x.like(2.0**24), 1.0)
    return (abs(x) > 2.0**126).select(0.25, scale) if shrinks else scale


@instruction("divisor_scale")
def divisor_scale(op: Operation) -> None:
    """The factor that brings a divisor, and with .full its reciprocal too, into the normal range."""
    math, shrinks = arithmetic_of(op, rounds=False), op.choice(("approx", "full")) == "full"
    apply(op, math, 1, lambda x: _range_scale(math.decode(x), shrinks))


def _with_subnormals(name: str, function: Function, x: Value) -> Value:
    if name == "rcp":
        scale = _range_scale(x, shrinks=True)
        return function(x * scale) * scale
    is_tiny = x < -126.0 if name == "ex2" else abs(x) < unit.LEAST
    result = function(is_tiny.select(x * (0.5 if name == "ex2" else 2.0**24), x))
    if name in ("ex2", "lg2"):
        return is_tiny.select(result * result if name == "ex2" else result - 24.0, result)
    return is_tiny.select(result * (2.0**12 if name == "rsqrt" else 2.0**-12), result)


@instruction(*_UNITS, *_UNSCALED_UNITS, having=("approx",))
def approximate(op: Operation) -> None:
    op.choice(("approx",))
    is_constant = op.flag("constant")
    if "f32" in op.modifiers:
        if is_constant and op.name in _FOLDED:
            return _folded(op)
        if is_constant and op.name != "tanh":
            op.inexact("ptxas computes this function of a constant by itself")
        return _single(op)
    return _double(op) if op.flag("f64") else _half(op)


def _folded(op: Operation) -> None:
    math = arithmetic_of(op, rounds=False)
    apply(op, math, 1, lambda x: math.encode(_FOLDED[op.name](math.decode(x).to(F64)).to(F32)))


def _single(op: Operation) -> None:
    math = arithmetic_of(op, rounds=False)
    function, table_name = _UNSCALED_UNITS.get(op.name) or (_UNITS[op.name], op.name)

    def formula(x: Value, table: Value) -> Value:
        if math.ftz or op.name in _UNSCALED_UNITS:
            return math.encode(function(x, table))
        return math.encode(_with_subnormals(op.name, lambda scaled: function(scaled, table), x))

    apply(op, math, 1, formula, table_of(op, table_name))


def _half(op: Operation) -> None:
    type_name = op.choice(_HALVES)
    name = f"{op.name}_{type_name.removesuffix('x2')}"
    if op.name not in ("ex2", "tanh") or op.flag("ftz") != (name == "ex2_bf16"):
        raise op.instruction.unsupported()
    (register,) = op.sources(storage_type(type_name))
    op.result(pack([look_up(name, table_of(op, name), code).to(U16) for code in unpack(register, U16)]))


def _double(op: Operation) -> None:
    flushes = op.flag("ftz")
    if op.name != "rsqrt" and not (op.name == "rcp" and flushes):
        raise op.instruction.unsupported()
    formula = _refined_rsqrt if not flushes else _coarse_rcp if op.name == "rcp" else _coarse_rsqrt
    op.result(formula(op.sources(F64)[0], table_of(op, f"{op.name}_f64")))


def _from_high_word(x: Value, of_size: Callable[[Value], Value], takes_negatives: bool) -> Value:
    """The unit sees only the high word of an f64, and gives only the high word."""
    high = unpack(x, S32)[1]
    size = high & _NAN_HIGH_WORD
    is_zero = size < 1 << 20
    result = of_size(size).signed
    result = is_zero.select(_INFINITY_HIGH_WORD, (size.eq(_INFINITY_HIGH_WORD) | (result < 1 << 20)).select(0, result))
    is_nan = size > _INFINITY_HIGH_WORD
    if not takes_negatives:
        is_nan |= (high < 0) & ~is_zero
    return pack([high.like(0), is_nan.select(_NAN_HIGH_WORD, result | (high ^ size))]).view(F64)


def _coarse_rcp(x: Value, table: Value) -> Value:
    def of_size(size: Value) -> Value:
        return look_up("rcp_f64", table, size) - ((size & _INFINITY_HIGH_WORD) - _ONE_HIGH_WORD)

    return _from_high_word(x, of_size, takes_negatives=True)


def _coarse_rsqrt(x: Value, table: Value) -> Value:
    def of_size(size: Value) -> Value:
        steps = size - _ONE_HIGH_WORD
        return look_up("rsqrt_f64", table, steps) - ((steps >> 21) << 20)

    return _from_high_word(x, of_size, takes_negatives=False)


def _refined_rsqrt(x: Value, table: Value) -> Value:
    is_tiny = abs(x) < 2.0**-1022
    scaled = is_tiny.select(x * 2.0**54, x)
    guess = _coarse_rsqrt(scaled, table)
    error = (-(guess * guess)).intrinsic("fma", scaled, 1.0)
    result = error.intrinsic("fma", 0.375, 0.5).intrinsic("fma", guess * error, guess)
    result = (x.eq(0.0) | x.eq(inf)).select(guess, is_tiny.select(result * 2.0**27, result))
    return double_nan(result, x)
