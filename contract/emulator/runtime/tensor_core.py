"""Hopper's m16n8 matrix product, as vector code with eight columns to a vector.

For each output the tensor core finds the largest exponent among the non-zero products and c, truncates every term
to 25 bits below it, adds them exactly, and truncates the sum to f32. A product's exponent is the sum of its
operands' exponents, and a subnormal has its format's least one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..float_formats import BRAIN, FORMATS, HALF, SINGLE, FloatFormat, narrow, power_of_two, widen
from ..llvm.ir import F32, F64, S16, S32, S64, U8, U16, U32, U64, Builder, Routine, Type, Unit, Value
from ..llvm.structs import fields
from .state import LANES, Warp

ELEMENT_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8}

# Rows of the exchange, which hold one fragment register each. The result replaces c.
A_ROW, B_ROW, C_ROW, ROWS = 0, 4, 6, 10

_KEPT_BITS = 25
_LEAST_EXPONENT = -133
_ABSENT = -4000  # the exponent of a zero
# Within these exponents, f32 holds every product and scale exactly.
_ORDINARY_OPERAND, _ORDINARY_SUM = 45, 100

_ROW_BYTES = 4 * LANES
_FRAGMENT = U32.times(LANES)


@dataclass(frozen=True)
class Product:
    a: str
    b: str
    c: str
    d: str
    saturates: bool = False
    in_two_steps: bool = False  # each over half of k

    @property
    def exists(self) -> bool:
        if {self.a, self.b} <= {"s8", "u8"}:
            return self.c == self.d == "s32"
        if {self.a, self.b} <= {"e4m3", "e5m2"}:
            return self.c == self.d == "f32"
        return self.a == self.b and self.c == self.d and self.d in (("f32", "f16") if self.a == "f16" else ("f32",))

    def routine(self) -> Routine:
        """Takes a warp, its lanes and a variant, and computes products that lie one after another in the exchange.

        The variant's lowest four bits count them. Each further four give the product in whose rows one finds its c.
        """
        name = f"mma_{self.d}_{self.a}_{self.b}_{self.c}{'_saturated' * self.saturates}{'_split' * self.in_two_steps}"

        def define(unit: Unit) -> None:
            code = unit.function(name, S64, [S64] * 3, exported=True)
            warp, _, variant = code.parameters
            exchange = code.load(S64, warp, fields(Warp)["exchange"][0])
            with code.repeat(variant & 15) as index:
                rows = code.offset(exchange, index * (ROWS * _ROW_BYTES))
                source = code.offset(exchange, (variant >> (index + 1) * 4 & 15) * (ROWS * _ROW_BYTES))
                _store_fragments(_fragments(source, C_ROW, 4), rows, C_ROW)
                (_integers if self.d == "s32" else _bytes if ELEMENT_BITS[self.a] == 8 else _floats)(self, rows)
            code.ret(variant)

        return Routine(name, define)


def _fragments(rows: Value, first: int, count: int) -> list[Value]:
    return [rows.code.load(_FRAGMENT, rows, (first + index) * _ROW_BYTES) for index in range(count)]


def _store_fragments(fragments: list[Value], to: Value, first: int = 0) -> Value:
    for index, fragment in enumerate(fragments):
        to.code.store(fragment, to, (first + index) * _ROW_BYTES)
    return to


def _spill(fragments: list[Value]) -> Value:
    return _store_fragments(fragments, fragments[0].code.variable(_FRAGMENT, len(fragments)))


def _by_depth(fragment: Value) -> Value:
    """Reorders a b fragment into four words of k, each with the columns in the order 0 2 4 6 1 3 5 7."""
    return fragment.shuffle([4 * column + word for word in range(4) for column in (0, 2, 4, 6, 1, 3, 5, 7)])


def _each_row(c: Value, update: Callable[[Value, Value], Value]) -> None:
    """Replaces each row of c. `update` gets the row, and the byte offset of that row's first word of a."""
    code = c.code
    with code.repeat(16) as row:
        start = (row >> 3) * (2 * _ROW_BYTES) + (row & 7) * 16
        even, odd = (code.load(U32.times(4), c, start + offset) for offset in (0, _ROW_BYTES))
        result = update(even.shuffle(range(8), odd), row * 16)
        code.store(result.shuffle(range(4)), c, start)
        code.store(result.shuffle(range(4, 8)), c, start + _ROW_BYTES)


def _word_pairs(a: Value, b: Value, row_start: Value, element: Type) -> list[tuple[Value, Value]]:
    """For each of the eight words along k: the row's word of a in every column, and the word of b."""
    code, row = a.code, a.code.offset(a, row_start)
    lefts = [code.load(element, row, word // 4 * 2 * _ROW_BYTES + word % 4 * 4).splat(8) for word in range(8)]
    return [(left, code.load(element.times(8), b, 32 * word)) for word, left in enumerate(lefts)]


def _integers(product: Product, rows: Value) -> None:
    b = _spill([_by_depth(fragment) for fragment in _fragments(rows, B_ROW, 2)])

    def byte_of(words: Value, name: str, index: int) -> Value:
        return (words.view(Type(name[0], 32)) << 24 - 8 * index >> 24).signed

    def update(c: Value, row_start: Value) -> Value:
        pairs = _word_pairs(rows, b, row_start, U32)
        terms = [byte_of(x, product.a, index) * byte_of(y, product.b, index) for x, y in pairs for index in range(4)]
        total = reduce(Value.__add__, terms)
        return total.intrinsic("sadd.sat", c.signed) if product.saturates else total + c

    _each_row(rows.code.offset(rows, C_ROW * _ROW_BYTES), update)


def _floats(product: Product, rows: Value) -> None:
    a, b = _fragments(rows, A_ROW, 4), _fragments(rows, B_ROW, 2)
    c = rows.code.offset(rows, C_ROW * _ROW_BYTES)
    if product.c == "f16":
        _store_fragments([half for pair in _fragments(c, 0, 2) for half in (pair & 0xFFFF, pair >> 16)], c)
    zero = a[0].like(0)
    steps = [([*a[:2], zero, zero], [b[0], zero]), ([*a[2:], zero, zero], [b[1], zero])]
    for left, right in steps if product.in_two_steps else [(a, b)]:
        _accumulate(left, right, c, SINGLE if product.a == "tf32" else FORMATS[product.a], FORMATS[product.c])
    if product.d == "f16":
        halves = _fragments(c, 0, 4)
        _store_fragments([halves[0] | halves[1] << 16, halves[2] | halves[3] << 16], c)


def _bytes(product: Product, rows: Value) -> None:
    """FP8 is two f16 products chained from zero, over each word's low and high half; c joins by an f32 add."""
    code = rows.code
    total = _spill([code.constant(_FRAGMENT, 0)] * 4)

    def as_halves(fragment: Value, name: str, shift: Value) -> Value:
        codes = (fragment >> shift.to(U32).splat(LANES)).to(U16).view(U8)
        return narrow(widen(codes, FORMATS[name]), HALF).to(U16).view(U32)

    with code.repeat(2) as half:
        a = [as_halves(fragment, product.a, half * 16) for fragment in _fragments(rows, A_ROW, 4)]
        b = [as_halves(fragment, product.b, half * 16) for fragment in _fragments(rows, B_ROW, 2)]
        _accumulate(a, b, total, HALF, SINGLE)
    pairs = zip(_fragments(total, 0, 4), _fragments(rows, C_ROW, 4), strict=True)
    _store_fragments([narrow(x.view(F32) + y.view(F32), SINGLE) for x, y in pairs], rows, C_ROW)


def _exponents(codes: Value, format: FloatFormat) -> Value:
    size = (codes & (format.sign - 1)).signed
    return size.eq(0).select(_ABSENT, (size >> format.fraction_bits).max(1) - format.bias)


def _is_unusual(exponents: Value, format: FloatFormat, limit: int) -> Value:
    """Whether any number is infinite, NaN, or too large or small for the fast path."""
    outside = (exponents > min(limit, format.bias)) | ((exponents < -limit) & exponents.ne(_ABSENT))
    return outside.any()


@dataclass(frozen=True)
class _DecodedOperand:
    """a or b, decoded on the stack. The exponents are 16 bits each, and packed as the elements were."""

    values: list[Value]  # an array of f32 for each element of a word
    exponents: Value
    is_unusual: Value


def _decode(fragments: list[Value], format: FloatFormat) -> _DecodedOperand:
    if format == SINGLE:  # tf32 ignores the low bits, and fills both halves of its word
        fragments = [fragment & ~0x1FFF for fragment in fragments]
        values = [_spill(fragments)]
        exponents = [
            _exponents(((word >> 16 | (word & 0xFFFF).min(1)) * 0x10001).view(U16), BRAIN) for word in fragments
        ]
    else:
        values = [_spill([widen(word >> shift & 0xFFFF, format) for word in fragments]) for shift in (0, 16)]
        exponents = [_exponents(word.view(U16), format) for word in fragments]
    is_unusual = reduce(Value.__or__, (_is_unusual(part, format, _ORDINARY_OPERAND) for part in exponents))
    return _DecodedOperand(values, _spill(exponents), is_unusual)


def _accumulate(
    a_words: list[Value], b_words: list[Value], c: Value, format: FloatFormat, sum_format: FloatFormat
) -> None:
    code: Builder = c.code
    a, b = _decode(a_words, format), _decode([_by_depth(fragment) for fragment in b_words], format)
    is_unusual = a.is_unusual | b.is_unusual
    for fragment in _fragments(c, 0, 4):
        is_unusual |= _is_unusual(_exponents(fragment, sum_format), sum_format, _ORDINARY_SUM)

    def update(codes: Value, row_start: Value, add: Callable[..., Value]) -> Value:
        exponents = _word_pairs(a.exponents, b.exponents, row_start, U32)
        halves = reduce(Value.max, (x.view(S16) + y.view(S16) for x, y in exponents)).view(S32)
        top = (halves >> 16).max(halves << 16 >> 16).max(_exponents(codes, sum_format))
        factors = [pair for x, y in zip(a.values, b.values, strict=True) for pair in _word_pairs(x, y, row_start, F32)]
        total = add(factors, widen(codes, sum_format), top) + 0.0  # every zero is +0
        if sum_format == HALF:
            rounded = narrow(total, HALF)
            return rounded.eq(HALF.sign).select(0, rounded)
        truncated = (total.view(U64) & -(1 << 29)).view(F64)
        if add is _add_ordinary:
            return truncated.to(F32).view(U32)
        subnormal = (total * 2.0**149).intrinsic("trunc") * 2.0**-149 + 0.0
        return total.is_nan().select(
            SINGLE.nan, (abs(total) < 2.0**-126).select(subnormal, truncated).to(F32).view(U32)
        )

    done = code.label()
    with code.when(is_unusual):
        _each_row(c, lambda codes, row_start: update(codes, row_start, _add_any))
        code.jump(done)
    _each_row(c, lambda codes, row_start: update(codes, row_start, _add_ordinary))
    code.begin(done)


def _add_ordinary(factors: list[tuple[Value, Value]], c: Value, top: Value) -> Value:
    """Each aligned product is below 2^27, so sixteen of them add up in 32 bits."""
    top = top.max(-_ORDINARY_SUM)
    scale = power_of_two(_KEPT_BITS - top, 32)
    products = reduce(Value.__add__, ((x * y * scale).to(S32) for x, y in factors))
    return (products.to(F64) + (c * scale).to(S32).to(F64)) * power_of_two(top - _KEPT_BITS, 64)


def _add_any(factors: list[tuple[Value, Value]], c: Value, top: Value) -> Value:
    """The same in f64, where nothing overflows, and NaNs and infinities take their usual course."""
    top = top.max(_LEAST_EXPONENT)
    scale = power_of_two(_KEPT_BITS - top, 64)
    terms = [c.to(F64), *(x.to(F64) * y.to(F64) for x, y in factors)]
    total = reduce(Value.__add__, ((term * scale).intrinsic("trunc") for term in terms))
    return total * power_of_two(top - _KEPT_BITS, 64)
