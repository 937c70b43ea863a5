"""The arithmetic of wgmma, as vector code with one register of each lane to a vector: 8 rows of 4 columns.

It adds as `mma` does, over all of k at once. With FP8 operands it keeps only 13 bits, also of the result.
"""

from dataclasses import dataclass
from functools import reduce

from ..float_formats import FORMATS, SINGLE, widen
from ..llvm.ir import F32, F64, S16, S32, S64, U32, Builder, Routine, Type, Unit, Value
from ..llvm.structs import fields, size_of
from .fused_sums import ABSENT, HOPPER, ORDINARY_OPERAND, ORDINARY_SUM, Adder, exponents_of
from .state import LANES, WARPGROUP_WARPS, Warp
from .warpgroups import A_ROWS, ADDS_TO_SUMS, COLUMN_GROUPS, MATRIX_BYTES, MAX_COLUMN_GROUPS, NEGATED, SUMS

OPERAND_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8}

_WORDS = 8  # along k
_REGISTER = U32.times(LANES)
_FP8_ADDER = Adder(_WORDS, 13, 13)


@dataclass(frozen=True)
class WarpgroupProduct:
    a: str
    b: str
    d: str
    saturates: bool = False

    @property
    def depth(self) -> int:
        return 256 // OPERAND_BITS[self.a]

    @property
    def adder(self) -> Adder:
        return _FP8_ADDER if OPERAND_BITS[self.a] == 8 else HOPPER

    @property
    def exists(self) -> bool:
        if {self.a, self.b} <= {"s8", "u8"}:
            return self.d == "s32"
        if {self.a, self.b} <= {"e4m3", "e5m2"} or self.a == self.b == "f16":
            return self.d in ("f32", "f16")
        return self.a == self.b and self.d == "f32"

    def routine(self) -> Routine:
        """Takes the first warp, the core matrices of b, and the variant."""
        name = f"wgmma_{self.d}_{self.a}_{self.b}{'_saturated' * self.saturates}"

        def define(unit: Unit) -> None:
            code = unit.function(name, S64, [S64] * 3, exported=True)
            _multiply(self, *code.parameters)
            code.ret(code.constant(S64, 0))

        return Routine(name, define)


class _Factors:
    """a or b on the stack: for each set of rows or columns and each k, `width` values and exponents."""

    def __init__(self, code: Builder, name: str, sets: int, width: int) -> None:
        self.code, self.name, self.width, self.depth = code, name, width, 256 // OPERAND_BITS[name]
        self.element = S32 if name in ("s8", "u8") else F32
        self.values, self.exponents = (code.variable(t.times(width), sets * self.depth) for t in (self.element, S16))
        self._unusual = code.variable(S64)
        code.store(code.constant(S64, 0), self._unusual)

    @property
    def is_unusual(self) -> Value:
        """Whether any number is infinite, NaN, or too large or small for the fast path."""
        return self.code.load(S64, self._unusual).ne(0)

    def decode(self, words: Value, part: int) -> tuple[Value, Value]:
        """The value and the exponent of one element of each word."""
        bits = OPERAND_BITS[self.name]
        if self.element == S32:
            return (words.view(Type(self.name[0], 32)) << 24 - 8 * part >> 24).signed, words.like(0).to(S16)
        format = FORMATS.get(self.name, SINGLE)
        codes = words & ~0x1FFF if self.name == "tf32" else words >> bits * part & (1 << bits) - 1
        values, exponents = widen(codes, format), exponents_of(codes, format)
        is_unusual = _is_unusual(values, exponents, ORDINARY_OPERAND)
        self.code.store(self.code.load(S64, self._unusual) | is_unusual.to(S64), self._unusual)
        return values, exponents.to(S16)

    def put(self, number: Value, k: Value | int, decoded: tuple[Value, Value], lanes: list[int]) -> None:
        for array, part in zip((self.values, self.exponents), decoded, strict=True):
            self.code.store(part.shuffle(lanes), array, (number * self.depth + k) * (self.width * part.type.bits // 8))

    def values_along_k(self, number: Value) -> list[Value]:
        return self._along_k(self.values, self.element, number)

    def exponents_along_k(self, number: Value) -> list[Value]:
        return self._along_k(self.exponents, S16, number)

    def _along_k(self, array: Value, type: Type, number: Value) -> list[Value]:
        size = self.width * type.bits // 8
        start, lanes = (
            self.code.offset(array, number * (self.depth * size)),
            [lane % self.width for lane in range(LANES)],
        )
        return [self.code.load(type.times(self.width), start, k * size).shuffle(lanes) for k in range(self.depth)]


def _is_unusual(values: Value, exponents: Value, limit: int) -> Value:
    return (~(abs(values) < 2.0**limit) | ((exponents < -limit) & exponents.ne(ABSENT))).any()


def _multiply(product: WarpgroupProduct, first: Value, matrices: Value, variant: Value) -> None:
    code, groups, parts = first.code, variant & COLUMN_GROUPS, product.depth // _WORDS
    # A set of b is the even or the odd columns of a group, since those share a register of the result.
    b = _Factors(code, product.b, 2 * MAX_COLUMN_GROUPS, 4)
    with code.repeat(groups * 2) as matrix:
        words = code.load(_REGISTER, matrices, matrix * MATRIX_BYTES)
        for part in range(parts):
            decoded = b.decode(words, part)
            for word in range(4):
                for parity in range(2):
                    k = ((matrix & 1) * 4 + word) * parts + part
                    b.put((matrix & -2) + parity, k, decoded, [8 * column + 4 * parity + word for column in range(4)])

    with code.repeat(2 * WARPGROUP_WARPS) as half:  # eight rows
        exchange = code.load(S64, first + (half >> 1) * size_of(Warp), fields(Warp)["exchange"][0])
        a, lower = _Factors(code, product.a, 1, LANES), half & 1
        halves = [code.load(_REGISTER, exchange, (lower + A_ROWS + 2 * index) * MATRIX_BYTES) for index in range(2)]
        with code.repeat(2) as index:
            words = index.eq(0).select(*halves)
            for part in range(parts):
                values, exponents = a.decode(words, part)
                values = (variant & NEGATED).ne(0).select(-values, values)
                for word in range(4):
                    lanes = [(lane & ~3) + word for lane in range(LANES)]
                    a.put(index.like(0), (index * 4 + word) * parts + part, (values, exponents), lanes)
        adds = code.load(U32, exchange, ADDS_TO_SUMS * MATRIX_BYTES).ne(0)
        is_blank = ~(halves[0] | halves[1]).ne(0).any()
        with code.repeat(groups * 2) as columns:
            group, odd = columns >> 1, columns & 1
            number = lower * 2 + odd + group * 4 if product.d != "f16" else lower + group * 2
            place = code.offset(exchange, (number + SUMS) * MATRIX_BYTES)
            held = code.load(_REGISTER, place)
            if product.d == "f16":
                shift = (odd * 16).to(U32).splat(LANES)
                result = _add_floats(product, a, b, columns, adds.select(held >> shift & 0xFFFF, 0), is_blank)
                code.store(held & ~(held.like(0xFFFF) << shift) | result << shift, place)
            elif product.d == "f32":
                code.store(_add_floats(product, a, b, columns, adds.select(held, 0), is_blank), place)
            else:
                total = reduce(Value.__add__, (x * y for x, y in _pairs(a, b, columns)))
                c = adds.select(held, 0).signed
                code.store(total.intrinsic("sadd.sat", c) if product.saturates else total + c, place)


def _add_floats(
    product: WarpgroupProduct, a: _Factors, b: _Factors, columns: Value, codes: Value, is_blank: Value
) -> Value:
    code, format, adder = a.code, FORMATS[product.d], product.adder
    c, c_exponents = widen(codes, format), exponents_of(codes, format)
    is_unusual = a.is_unusual | b.is_unusual | _is_unusual(c, c_exponents, ORDINARY_SUM)
    result, done = code.variable(_REGISTER), code.label()

    def finish(value: Value) -> None:
        code.store(value, result)
        code.jump(done)

    if adder.result_bits >= format.fraction_bits:
        with code.when(is_blank & ~is_unusual):  # a padded tile is mostly rows of zeros
            finish(codes.eq(format.sign).select(0, codes))
    sums = map(Value.__add__, a.exponents_along_k(columns.like(0)), b.exponents_along_k(columns))
    top = reduce(Value.max, sums, c_exponents.to(S16)).to(S32)
    with code.when(is_unusual, unlikely=True):
        terms = [x.to(F64) * y.to(F64) for x, y in _pairs(a, b, columns)]
        finish(adder.result(adder.add([c, *terms], top), format))
    finish(adder.add_ordinary(_pairs(a, b, columns), c, top, format))
    code.begin(done)
    return code.load(_REGISTER, result)


def _pairs(a: _Factors, b: _Factors, columns: Value) -> list[tuple[Value, Value]]:
    return list(zip(a.values_along_k(columns.like(0)), b.values_along_k(columns), strict=True))
