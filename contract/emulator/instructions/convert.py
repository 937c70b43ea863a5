"""cvt, between all integer and float types."""

import operator
from collections.abc import Callable

from ..codegen.operation import Operation, storage_type
from ..float_formats import DOUBLE, FORMATS, SINGLE, TF32, FloatFormat, narrow, sum_to_odd, widen, widen_scale
from ..llvm.ir import F32, F64, S32, S64, U8, U16, U32, U64, Type, Value, pack
from .floats import QUIET_BIT, ROUNDINGS, Arithmetic, double_nan, in_host_mode
from .table import INTEGERS, instruction

_INTEGERS = ("u8", "s8", *INTEGERS)
_SCALARS = ("f16", "bf16", "f32", "f64")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2", "e2m1x2", "e2m3x2", "e3m2x2")
_TO_INTEGRAL = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}

Formula = Callable[[Value], Value]


@instruction("cvt")
def convert(op: Operation) -> None:
    target, source = op.choice(_INTEGERS + _SCALARS), op.choice(_INTEGERS + _SCALARS)
    if source in _INTEGERS:
        build = _between_integers if target in _INTEGERS else _integer_to_float
    else:
        build = _float_to_integer if target in _INTEGERS else _between_floats
    op.result(build(op, target, source)(*op.sources(storage_type(source))))


def _between_integers(op: Operation, target: str, source: str) -> Formula:
    to, saturates = storage_type(target), op.flag("sat")

    def formula(value: Value) -> Value:
        if saturates:
            value = value.max(max(to.lowest, value.type.lowest)).min(min(to.highest, value.type.highest))
        return value.to(to)

    return formula


def _integer_to_float(op: Operation, target: str, source: str) -> Formula:
    op.flag("ftz")  # no integer is subnormal
    math = Arithmetic(target, op.choice(ROUNDINGS), sat=op.flag("sat"), any_nan=True)

    def formula(value: Value) -> Value:
        if math.rounding == "rn" and math.format in (SINGLE, DOUBLE):
            return math.encode(value.to(math.storage))
        if value.type.bits < 64:
            return math.encode(value.to(F64))
        high, low = (value >> 32).signed.to(F64) * 2.0**32, (value & 0xFFFFFFFF).signed.to(F64)
        if math.format == DOUBLE:
            return math.encode(value.eq(0).select(0.0, in_host_mode(math.rounding, operator.add, high, low)))
        return math.encode(sum_to_odd(high, low))

    return formula


def _float_to_integer(op: Operation, target: str, source: str) -> Formula:
    op.flag("sat")  # it always saturates
    to, rounding = storage_type(target), _TO_INTEGRAL[op.choice(_TO_INTEGRAL)]
    math = Arithmetic(source, ftz=op.flag("ftz") and source == "f32")

    def formula(register: Value) -> Value:
        number = math.decode(register).intrinsic(rounding)
        result = to.times(number.type.lanes)
        value = number.code.call(f"llvm.fpto{to.kind}i.sat.{result.suffix}.{number.type.suffix}", result, number)
        return number.is_nan().select(1 << (to.bits - 1), value) if source == "f64" or to.bits == 64 else value

    return formula


def _between_floats(op: Operation, target: str, source: str) -> Formula:
    ftz, integral, finite = op.flag("ftz"), op.option(_TO_INTEGRAL), op.flag("satfinite")
    before = Arithmetic(source, ftz=ftz and source == "f32" and target != "f16")
    after = Arithmetic(target, op.option(ROUNDINGS, "rn"), ftz and target == "f32", op.flag("sat"), op.flag("relu"))
    changes_nothing = not (ftz or integral or after.sat)

    def formula(register: Value) -> Value:
        original = number = before.decode(register)
        if integral:
            number = number.intrinsic(_TO_INTEGRAL[integral])
        if target == "f32" and source in ("bf16", "f32") and changes_nothing:
            return number
        if finite:
            return _to_narrow(number, target, after.rounding, after.relu, finite)
        if target == "f64":
            number = double_nan(number, original) if source == "f64" else _to_double(number, keeps_payload=not ftz)
        elif source == "f64" and not after.sat:
            nan = _narrowed_nan(number, after.format).view(after.storage)
            return number.is_nan().select(nan, after.encode(after.flush_tiny(number)))
        return after.encode(number)

    return formula


def _to_double(single: Value, keeps_payload: bool) -> Value:
    bits = single.view(S32) if keeps_payload else single.view(S32).like(SINGLE.nan)
    nan = (bits.to(S64) << 29) | (DOUBLE.exponent_mask | QUIET_BIT)
    return single.is_nan().select(nan.view(F64), single.to(F64))


def _narrowed_nan(double: Value, format: FloatFormat) -> Value:
    """It keeps its sign and the top of its payload."""
    bits, quiet = double.view(U64), 1 << (format.fraction_bits - 1)
    payload = (bits >> (DOUBLE.fraction_bits - format.fraction_bits)) & (quiet - 1)
    sign = (bits >> (64 - format.bits)) & format.sign
    return (sign | payload | (format.exponent_mask | quiet)).to(Type("u", format.bits))


def _to_narrow(number: Value, name: str, rounding: str, relu: bool, finite: bool) -> Value:
    format = FORMATS[name]
    if relu:
        number = (number <= 0.0).select(0.0, number)
    return narrow(number, format, rounding, finite).to(_container(format))


def _container(format: FloatFormat) -> Type:
    return Type("u", max(format.bits, 8))


def _from_pair(pair: Value, format: FloatFormat) -> Value:
    """Two numbers of four bits share a byte, and those of six bits have one each."""
    if format.bits == 4:
        pair = pair.to(U16) | pair.to(U16) << 4
    codes = pair.view(_container(format))
    return widen(codes & (2 * format.sign - 1) if format.bits < 8 else codes, format)


def _to_pair(codes: Value, format: FloatFormat) -> Value:
    pair = codes.view(Type("u", 2 * codes.type.bits))
    return (pair | pair >> 4).to(U8) if format.bits == 4 else pair


def _pair_sources(op: Operation, source: str) -> list[Value]:
    """Of two f32 operands, the first goes to the upper half."""
    if source == "f32":
        return op.sources(F32, F32)[::-1]
    return op.sources(U8 if source == "e2m1" else Type("u", 2 * _container(FORMATS[source]).bits))


@instruction("cvt", having=_PAIRS)
def convert_pair(op: Operation) -> None:
    target, source = op.choice(_PAIRS).removesuffix("x2"), op.choice(("f32", *_PAIRS)).removesuffix("x2")
    rounding, relu, finite = op.choice(("rn", "rz")), op.flag("relu"), op.flag("satfinite")

    def formula(*registers: Value) -> Value:
        numbers = _from_pair(pack(registers), FORMATS[source])
        return _to_pair(_to_narrow(numbers, target, rounding, relu, finite), FORMATS[target])

    op.result(formula(*_pair_sources(op, source)))


@instruction("cvt", having=("ue8m0x2",))
def convert_scales(op: Operation) -> None:
    """A scale is an exponent alone, so a number's sign is dropped."""
    target, source = (op.choice(("ue8m0x2", "bf16x2", "f32")).removesuffix("x2") for _ in range(2))
    rounding, finite = op.choice(("rz", "rp") if target == "ue8m0" else ("rn",)), op.flag("satfinite")

    def to_scales(*registers: Value) -> Value:
        numbers = _from_pair(pack(registers), FORMATS[source])
        size = abs(numbers).view(U32)
        codes = (size > 1 << 22).select(size + 0x7FFFFF >> 23, 0) if rounding == "rp" else size >> 23
        return numbers.is_nan().select(0xFF, codes.min(0xFF - finite)).to(U8).view(U16)

    def from_scales(pair: Value) -> Value:
        return (widen_scale(pair.view(U8)).view(U32) >> 16).to(U16).view(U32)

    if target == "ue8m0":
        op.result(to_scales(*_pair_sources(op, source)))
    else:
        op.result(from_scales(*op.sources(U16)))


@instruction("cvt", having=("tf32",))
def convert_to_tf32(op: Operation) -> None:
    op.choice(("tf32",))
    op.choice(("f32",))
    rounding, relu, finite = op.choice(("rna", "rn", "rz")), op.flag("relu"), op.flag("satfinite")

    def formula(number: Value) -> Value:
        if rounding != "rna":
            return narrow((number <= 0.0).select(0.0, number) if relu else number, TF32, rounding, finite) << 13
        bits = number.view(U32)
        rounded = (abs(number) < float("inf")).select(bits + 0x1000, bits) & ~0x1FFF
        return (abs(rounded.view(F32)) < float("inf")).select(rounded, rounded - 0x2000) if finite else rounded

    op.result(formula(*op.sources(F32)))


@instruction("cvt", having=("pack",))
def pack_saturated(op: Operation) -> None:
    op.ignore(("pack", "sat", "s32", "b32"))
    name = op.choice([kind + bits for kind in "us" for bits in ("2", "4", "8", "16")])
    part = Type(name[0], int(name[1:]))
    high, low, *rest = op.sources(S32, S32, *[S32] * (part.bits < 16))
    packed = pack([value.max(part.lowest).min(part.highest).to(part) for value in (low, high)]).to(U32)
    op.result(packed | (rest[0] << 2 * part.bits) if rest else packed)
