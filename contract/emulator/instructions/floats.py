"""Float instructions that are exactly specified: f32, f64, and f16 and bf16 alone or in pairs.

`Arithmetic` rounds correctly in every format and rounding mode, with the GPU's NaNs and flushing.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..codegen.operation import Operation
from ..float_formats import BRAIN, DOUBLE, FORMATS, SINGLE, FloatFormat, flush, narrow, sum_to_odd, widen
from ..llvm.ir import F64, S32, U16, U32, U64, Type, Value
from ..runtime.state import LANES
from .table import FLOATS, instruction

ROUNDINGS = ("rn", "rz", "rm", "rp")
DOUBLE_NAN = 0xFFF8 << 48
QUIET_BIT = 1 << 51

_HOST_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


def in_host_mode(rounding: str, formula: Callable[..., Value], *arguments: Value) -> Value:
    """Slow, so only for directed f64. Volatile accesses pin the arithmetic between the two changes of mode."""
    if rounding == "rn":
        return formula(*arguments)
    code = arguments[0].code

    def pinned(value: Value) -> Value:
        slot = code.variable(value.type)
        code.store(value, slot, volatile=True)
        return code.load(value.type, slot, volatile=True)

    code.call("llvm.set.rounding", None, code.constant(S32, _HOST_MODES[rounding]))
    result = pinned(formula(*map(pinned, arguments)))
    code.call("llvm.set.rounding", None, code.constant(S32, _HOST_MODES["rn"]))
    return result


def double_nan(result: Value, *operands: Value) -> Value:
    """f64 passes on the first NaN among these operands, made quiet."""
    nan = result.view(U64).like(DOUBLE_NAN)
    for operand in reversed(operands):
        nan = operand.is_nan().select(operand.view(U64) | QUIET_BIT, nan)
    return result.is_nan().select(nan.view(F64), result)


@dataclass(frozen=True)
class Arithmetic:
    """A float type with an instruction's modifiers. Operands and results are register contents."""

    type_name: str
    rounding: str = "rn"
    ftz: bool = False
    sat: bool = False
    relu: bool = False
    any_nan: bool = False  # nothing looks at the bits of a NaN result

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.type_name.removesuffix("x2")]

    @property
    def storage(self) -> Type:
        bits = self.format.bits * (2 if self.type_name.endswith("x2") else 1)
        return Type("f" if self.format in (SINGLE, DOUBLE) else "u", bits)

    def is_wide_pair(self, value: Value) -> bool:
        """A warp's pairs are taken apart as all the low halves and then all the high ones, which moves no lanes."""
        return self.type_name.endswith("x2") and value.type.lanes >= LANES

    def halves(self, both: Value) -> list[Value]:
        """Of what has a lane for each half of a pair."""
        if self.is_wide_pair(both):
            return [both.shuffle(range(first, first + LANES)) for first in (0, LANES)]
        return both.deinterleave(2 if self.type_name.endswith("x2") else 1)

    def codes(self, register: Value) -> Value:
        if self.is_wide_pair(register):
            codes = (register & 0xFFFF).shuffle(range(2 * LANES), register >> 16)
        else:
            codes = register.view(Type("u", self.format.bits))
        return flush(codes, self.format) if self.ftz else codes

    def decode(self, register: Value) -> Value:
        """As f64 or f32, with a lane for each half of a pair."""
        if self.format in (SINGLE, DOUBLE):
            return self.codes(register).view(self.storage) if self.ftz else register
        return widen(self.codes(register), self.format)

    def encode(self, number: Value) -> Value:
        """Rounds a number that is exact, or has enough spare bits."""
        if self.sat:
            number = (number > 0.0).select((number < 1.0).select(number, 1.0), 0.0)
        if self.relu:
            number = (number <= 0.0).select(0.0, number)
        if self.format == DOUBLE:
            return number
        if self.format == SINGLE and number.type.bits == 32:
            codes = number if self.any_nan or self.sat else number.is_nan().select(SINGLE.nan, number.view(U32))
        elif self.is_wide_pair(number):
            codes = narrow(number, self.format, self.rounding)
            low, high = self.halves(flush(codes, self.format) if self.ftz else codes)
            return low | high << 16
        else:
            codes = narrow(number, self.format, self.rounding).to(Type("u", self.format.bits))
        return (flush(codes.unsigned, self.format) if self.ftz else codes).view(self.storage)

    def add(self, left: Value, right: Value, subtracts: bool = False) -> Value:
        a, b = self.decode(left), self.decode(right)
        operation = operator.sub if subtracts else operator.add
        if self.format == DOUBLE:
            return double_nan(in_host_mode(self.rounding, operation, a, b), b, a)
        if self.rounding == "rn":  # f32 has over twice the bits of f16 and bf16, so rounding twice is harmless
            return self.encode(operation(a, b))
        return self.encode(sum_to_odd(a.to(F64), (-b if subtracts else b).to(F64), self.rounding))

    def multiply(self, left: Value, right: Value) -> Value:
        a, b = self.decode(left), self.decode(right)
        if self.format == DOUBLE:
            return double_nan(in_host_mode(self.rounding, operator.mul, a, b), b, a)
        if self.format == SINGLE and (self.ftz or self.rounding != "rn"):
            a, b = a.to(F64), b.to(F64)
        return self.encode(self.flush_tiny(a * b))

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        a, b, c = self.decode(left), self.decode(right), self.decode(addend)
        if self.format == DOUBLE:
            return double_nan(in_host_mode(self.rounding, lambda x, y, z: x.intrinsic("fma", y, z), a, b, c), b, c, a)
        if self.format == SINGLE and self.rounding == "rn" and not self.ftz:
            return self.encode(a.intrinsic("fma", b, c))

        def exactly() -> Value:
            return self.encode(self.flush_tiny(sum_to_odd(a.to(F64) * b.to(F64), c.to(F64), self.rounding)))

        if self.format != BRAIN or self.ftz:
            return exactly()
        # Rounding to f32 first does harm only where it lands halfway between two bf16 values.
        single = a.intrinsic("fma", b, c)
        is_halfway = (single.view(U32) & 0xFFFF).eq(0x8000)
        return a.code.unless(is_halfway, self.encode(single), exactly)

    def divide(self, left: Value, right: Value) -> Value:
        a, b = self.decode(left), self.decode(right)
        if self.format == DOUBLE:
            return double_nan(in_host_mode(self.rounding, operator.truediv, a, b), a, b)
        if self.rounding != "rn" or self.ftz:  # an f64 quotient lands on an f32 only if it is exact
            a, b = a.to(F64), b.to(F64)
        return self.encode(self.flush_tiny(a / b))

    def square_root(self, operand: Value) -> Value:
        a = self.decode(operand)
        if self.format == DOUBLE:
            return double_nan(in_host_mode(self.rounding, lambda x: x.intrinsic("sqrt"), a), a)
        return self.encode((a if self.rounding == "rn" else a.to(F64)).intrinsic("sqrt"))

    def flush_tiny(self, exact: Value) -> Value:
        """With .ftz, a result is flushed if it is below the normal range when rounded to full precision."""
        if not self.ftz:
            return exact
        least = 2.0 ** (1 - self.format.bias)
        step = least * 2.0 ** -(self.format.fraction_bits + 1)
        if self.rounding == "rn":
            is_tiny = abs(exact) < least - step / 2
        else:
            outward = {"rz": exact.is_nan(), "rm": exact < 0.0, "rp": exact > 0.0}[self.rounding]
            is_tiny = outward.select(abs(exact) <= least - step, abs(exact) < least)
        return is_tiny.select(exact * 0.0, exact)


def arithmetic_of(op: Operation, *, rounds: bool = True) -> Arithmetic:
    name = op.choice(FLOATS)
    op.flag("paired")  # it only tells what may be fused
    return Arithmetic(
        name,
        op.option(ROUNDINGS if name in ("f32", "f64") else ("rn",), "rn") if rounds else "rn",
        ftz=name != "f64" and op.flag("ftz"),
        sat=rounds and name != "f64" and op.flag("sat"),
        relu=rounds and op.flag("relu"),
        any_nan=name == "f32" and op.function.signature.any_nan,
    )


def apply(op: Operation, math: Arithmetic, count: int, formula: Callable[..., Value], *extra: Value) -> None:
    """With a second type, as in `fma.f32.f16`, all operands but the last have that one."""
    narrower = op.option(("f16", "bf16")) if math.format == SINGLE and op.name in ("add", "sub", "fma") else ""
    sources = op.sources(*[U16 if narrower else math.storage] * (count - 1), math.storage)
    if narrower:
        sources[:-1] = [widen(source, FORMATS[narrower]) for source in sources[:-1]]
    op.result(formula(*sources, *extra))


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
    keeps_nan, by_magnitude, is_signed = op.flag("NaN"), op.flag("abs"), op.flag("xorsign")

    def of_two(left: Value, right: Value) -> Value:
        a, b = math.decode(left), math.decode(right)
        chosen = extreme_of(*((abs(a), abs(b)) if by_magnitude else (a, b)), op.name == "max")
        if is_signed:
            chosen = chosen.intrinsic("copysign", (a.unsigned ^ b.unsigned).view(a.type))
        if keeps_nan:
            chosen = a.compare("uno", b).select(float("nan"), chosen)
        return double_nan(chosen, b, a) if math.format == DOUBLE else math.encode(chosen)

    apply(op, math, 3 if len(op.operands) > 3 else 2, lambda *operands: reduce(of_two, operands))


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
