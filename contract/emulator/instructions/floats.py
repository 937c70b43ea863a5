"""Float instructions that are exactly specified: f32, f64, and f16 and bf16 alone or in pairs."""

from collections.abc import Callable

from ..codegen.operation import Operation
from ..formats import DOUBLE, SINGLE
from ..llvm.values import Type, Value
from .arithmetic import ROUNDINGS, Arithmetic, double_nan
from .table import FLOATS, instruction


def arithmetic_of(op: Operation, *, rounds: bool = True) -> Arithmetic:
    name = op.choice(FLOATS)
    return Arithmetic(
        name,
        op.option(ROUNDINGS if name in ("f32", "f64") else ("rn",), "rn") if rounds else "rn",
        ftz=name != "f64" and op.flag("ftz"),
        sat=rounds and name != "f64" and op.flag("sat"),
        relu=rounds and op.flag("relu"),
        any_nan=name == "f32" and op.operands[0] in op.function.unseen_nans,
    )


def apply(op: Operation, math: Arithmetic, count: int, formula: Callable[..., Value], *extra: Value) -> None:
    op.compute(formula, *op.sources(*[math.storage] * count), *extra, variant=".any_nan" * math.any_nan)


def _sign_bits(math: Arithmetic) -> int:
    return sum(math.format.sign << shift for shift in range(0, math.storage.bits, math.format.bits))


@instruction("add", "sub", having=FLOATS)
def add(op: Operation) -> None:
    math = arithmetic_of(op)
    apply(op, math, 2, lambda a, b: math.add(a, b, subtracts=op.name == "sub"))


@instruction("mul", having=FLOATS)
def multiply(op: Operation) -> None:
    math = arithmetic_of(op)
    apply(op, math, 2, math.multiply)


@instruction("fma", "mad", having=FLOATS)
def fused_multiply_add(op: Operation) -> None:
    math = arithmetic_of(op)
    negates_product, negates_addend = op.flag("negate_product"), op.flag("negate_addend")

    def negated(value: Value, negates: bool) -> Value:
        return (value.unsigned ^ _sign_bits(math)).view(math.storage) if negates else value

    apply(op, math, 3, lambda a, b, c: math.fma(negated(a, negates_product), b, negated(c, negates_addend)))


@instruction("div", having=FLOATS)
def divide(op: Operation) -> None:
    math = arithmetic_of(op)
    apply(op, math, 2, math.divide)


@instruction("rcp")
def reciprocal(op: Operation) -> None:
    math = arithmetic_of(op)
    apply(op, math, 1, lambda a: math.divide(a.like(1.0), a))


@instruction("sqrt")
def square_root(op: Operation) -> None:
    math = arithmetic_of(op)
    apply(op, math, 1, math.square_root)


@instruction("neg", "abs", having=FLOATS)
def change_sign(op: Operation) -> None:
    math = arithmetic_of(op, rounds=False)

    def formula(register: Value) -> Value:
        number = math.decode(register)
        changed = -number if op.name == "neg" else abs(number)
        return double_nan(changed, number) if math.format == DOUBLE else math.encode(changed)

    apply(op, math, 1, formula)


@instruction("copysign")
def copy_sign(op: Operation) -> None:
    type = op.type(("f32", "f64"))
    sign, magnitude = op.sources(type, type)
    op.result(magnitude.intrinsic("copysign", sign))


def extreme_of(a: Value, b: Value, is_max: bool) -> Value:
    """-0 is below +0, and a NaN loses to a number."""
    a_bits, b_bits = a.unsigned, b.unsigned
    tied = (a_bits & b_bits if is_max else a_bits | b_bits).view(a.type)
    return a.eq(b).select(tied, ((a > b if is_max else a < b) | b.is_nan()).select(a, b))


@instruction("min", "max", having=FLOATS)
def extreme(op: Operation) -> None:
    math = arithmetic_of(op, rounds=False)
    keeps_nan, by_magnitude = op.flag("NaN"), op.flag("xorsign") and op.flag("abs")

    def formula(left: Value, right: Value) -> Value:
        a, b = math.decode(left), math.decode(right)
        if by_magnitude:
            sign = (a.unsigned ^ b.unsigned).view(a.type)
            chosen = extreme_of(abs(a), abs(b), op.name == "max").intrinsic("copysign", sign)
        else:
            chosen = extreme_of(a, b, op.name == "max")
        if keeps_nan:
            chosen = a.compare("uno", b).select(float("nan"), chosen)
        return double_nan(chosen, b, a) if math.format == DOUBLE else math.encode(chosen)

    apply(op, math, 2, formula)


@instruction("testp")
def classify(op: Operation) -> None:
    (number,) = op.sources(op.type(("f32", "f64")))
    format = SINGLE if number.type.bits == 32 else DOUBLE
    size = abs(number).view(Type("u", format.bits))
    is_subnormal = size.ne(0) & (size < 1 << format.fraction_bits)
    classes = {
        "finite": size < format.exponent_mask,
        "infinite": size.eq(format.exponent_mask),
        "number": size <= format.exponent_mask,
        "notanumber": size > format.exponent_mask,
        "normal": (size < format.exponent_mask) & ~is_subnormal,  # PTX counts zero as normal
        "subnormal": is_subnormal,
    }
    op.result(classes[op.choice(classes)])
