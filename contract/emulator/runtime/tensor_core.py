"""The m16n8 matrix product of integers or floats, as vector code with a column to a vector."""

from dataclasses import dataclass
from functools import reduce

from ..float_formats import FORMATS, HALF, FloatFormat, narrow, widen
from ..llvm.ir import F64, U8, U16, U32, Routine, Type, Value
from .fragments import (
    A_ROW,
    B_ROW,
    C_ROW,
    FRAGMENT,
    ROW_BYTES,
    ROWS,
    DecodedFactors,
    by_depth,
    column_of_b,
    each_column,
    is_unusual,
    load_fragments,
    spill,
    store_fragments,
    warp_routine,
    word_pairs,
)
from .fused_sums import HOPPER, ORDINARY_SUM, Adder, adder_of, byte_adder_of, exponents_of
from .state import LANES

BYTE_FLOATS = ("e4m3", "e5m2", "e3m2", "e2m3", "e2m1")
ELEMENT_BITS = {
    "f16": 16, "bf16": 16, "tf32": 32, **dict.fromkeys(BYTE_FLOATS, 8), "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1,
}  # fmt: skip


@dataclass(frozen=True)
class Product:
    a: str
    b: str
    c: str
    d: str
    saturates: bool = False
    in_two_steps: bool = False  # each over half of k
    capability: int = 90
    words: int = 8  # of k in a row of a: 8 or 4
    logic: str = ""  # for single bits, "and" or "xor"

    @property
    def exists(self) -> bool:
        types = {self.a, self.b}
        if self.c != self.d or bool(self.logic) != (types == {"b1"}):
            return False
        if types <= {"s8", "u8"} or types <= {"s4", "u4"} or types == {"b1"}:
            return self.d == "s32"
        if types <= set(BYTE_FLOATS if self.capability >= 120 else ("e4m3", "e5m2")) or types == {"f16"}:
            return self.d in ("f32", "f16")
        return types in ({"bf16"}, {"tf32"}) and self.d == "f32"

    @property
    def adder(self) -> Adder | None:
        # Volta has no such shapes, so PTX that runs here is for a later GPU.
        return (byte_adder_of if self.a in BYTE_FLOATS else adder_of)(max(self.capability, 75))

    def routine(self) -> Routine:
        """Takes a warp, its lanes and a count, of products that follow each other in the exchange."""
        name = f"mma_{self.d}_{self.a}_{self.b}_{self.c}_{self.words}_{self.logic or self.adder}"
        name += "_saturated" * self.saturates + "_split" * self.in_two_steps

        def compute(exchange: Value, count: Value) -> None:
            code = exchange.code
            with code.repeat(count) as index:
                rows = code.offset(exchange, index * (ROWS * ROW_BYTES))
                (_integers if self.d == "s32" else _floats)(self, rows)

        return warp_routine(name, compute)


def _integers(product: Product, rows: Value) -> None:
    a, bits = by_depth(rows.code.offset(rows, A_ROW * ROW_BYTES), range(4)), ELEMENT_BITS[product.a]

    def element(words: Value, name: str, at: int) -> Value:
        return (words.view(Type(name[0], 32)) << 32 - bits - at >> 32 - bits).signed

    def update(c: Value, column: Value) -> Value:
        pairs = word_pairs(a, rows.code.offset(rows, B_ROW * ROW_BYTES), column, U32, product.words)
        if product.logic:
            terms = [(x & y if product.logic == "and" else x ^ y).intrinsic("ctpop") for x, y in pairs]
        else:
            places = range(0, 32, bits)
            terms = [element(x, product.a, at) * element(y, product.b, at) for x, y in pairs for at in places]
        total = reduce(Value.__add__, terms)
        return total.intrinsic("sadd.sat", c.signed) if product.saturates else total + c

    each_column(rows.code.offset(rows, C_ROW * ROW_BYTES), update, rows)


def _floats(product: Product, rows: Value) -> None:
    c = rows.code.offset(rows, C_ROW * ROW_BYTES)
    if product.c == "f16":
        store_fragments([half for pair in load_fragments(c, 0, 2) for half in (pair & 0xFFFF, pair >> 16)], c)
    if product.adder:
        _in_steps(product, product.adder, rows, c)
    else:
        _through_halves(product, rows, c)
    if product.d == "f16":
        halves = load_fragments(c, 0, 4)
        store_fragments([halves[0] | halves[1] << 16, halves[2] | halves[3] << 16], c)


def _in_steps(product: Product, adder: Adder, rows: Value, c: Value) -> None:
    code, words = rows.code, 4 if product.in_two_steps else min(adder.words, product.words)
    with code.repeat(product.words // words) as step:
        a, b = code.offset(rows, (step * 2 + A_ROW) * ROW_BYTES), code.offset(rows, (step + B_ROW) * ROW_BYTES)
        accumulate(DecodedFactors(a, b, words, product.a, product.b), rows, c, FORMATS[product.c], adder)


def _through_halves(product: Product, rows: Value, c: Value) -> None:
    """FP8 as two f16 products chained from zero, over each word's low and high half; c joins by an ordinary add."""
    code, format = rows.code, FORMATS[product.c]
    total = spill([code.constant(FRAGMENT, 0)] * 4)

    def as_halves(fragment: Value, name: str, shift: Value) -> Value:
        codes = (fragment >> shift.to(U32).splat(LANES)).to(U16).view(U8)
        return narrow(widen(codes, FORMATS[name]), HALF).to(U16).view(U32)

    with code.repeat(2) as half:
        a = [as_halves(each, product.a, half * 16) for each in load_fragments(rows, A_ROW, product.words // 2)]
        b = [as_halves(each, product.b, half * 16) for each in load_fragments(rows, B_ROW, product.words // 4)]
        accumulate(DecodedFactors(spill(a), spill(b), product.words, "f16", "f16"), rows, total, format, HOPPER)
    pairs = zip(load_fragments(total, 0, 4), load_fragments(c, 0, 4), strict=True)
    store_fragments([narrow(widen(x, format) + widen(y, format), format) for x, y in pairs], c)


def accumulate(factors: DecodedFactors, rows: Value, c: Value, format: FloatFormat, adder: Adder) -> None:
    """Adds the products to the four fragments at `c`, which hold one code in each word."""
    code, are_unusual = c.code, factors.are_unusual | is_unusual(load_fragments(c, 0, 4), format, ORDINARY_SUM)

    keeps_c = min(adder.kept_bits, adder.result_bits) >= format.fraction_bits

    def top_of(codes: Value, column: Value) -> Value:
        return factors.top_of_column(column).max(exponents_of(codes, format))

    def update_unusual(codes: Value, column: Value) -> Value:
        products = [x.to(F64) * y.to(F64) for x, y in factors.of_column(column)]
        return adder.result(adder.add([widen(codes, format), *products], top_of(codes, column)), format)

    def update(codes: Value, column: Value) -> Value:
        def added() -> Value:
            top = top_of(codes, column)  # first, or else every factor waits for it on the stack
            return adder.add_ordinary(factors.of_column(column), widen(codes, format), top, format)

        if not keeps_c:
            return added()
        before, unchanged = code.block, codes.eq(format.sign).select(0, codes)
        with code.when(column_of_b(rows, column).ne(0).any()):
            changed = added(), code.block
        return code.merge((unchanged, before), changed)

    done = code.label()
    with code.when(are_unusual, unlikely=True):
        each_column(c, update_unusual)
        code.jump(done)
    each_column(c, update, rows)
    code.begin(done)
