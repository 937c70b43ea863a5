"""The fragments of an m16n8 product in the exchange, taken apart into vectors of sixteen rows.

A column is a token in most kernels, and those that only fill the tile can then be passed over.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from ..float_formats import BRAIN, FORMATS, FloatFormat, widen
from ..llvm.ir import BOOL, F32, S16, S32, S64, U16, U32, Routine, Type, Unit, Value
from ..llvm.structs import fields
from .fused_sums import ORDINARY_OPERAND, exponents_of
from .state import LANES, Warp

# Rows of the exchange, which hold one fragment register each. The result replaces c.
A_ROW, B_ROW, C_ROW, ROWS = 0, 4, 6, 10
ROW_BYTES = 4 * LANES
FRAGMENT = U32.times(LANES)
HEIGHT, WIDTH = 16, 8
ROW_ORDER = (0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15)
"""In a vector. It is the one that a host's shuffles give most cheaply."""


def warp_routine(name: str, compute: Callable[[Value, Value], None]) -> Routine:
    """The handler of a stop. `compute` gets the address of the exchange, and the stop's variant."""

    def define(unit: Unit) -> None:
        code = unit.function(name, S64, [S64] * 3, exported=True)
        warp, _, variant = code.parameters
        compute(code.load(S64, warp, fields(Warp)["exchange"][0]), variant)
        code.ret(variant)

    return Routine(name, define)


def load_fragments(rows: Value, first: int, count: int) -> list[Value]:
    return [rows.code.load(FRAGMENT, rows, (first + index) * ROW_BYTES) for index in range(count)]


def store_fragments(fragments: list[Value], to: Value, first: int = 0) -> Value:
    for index, fragment in enumerate(fragments, first):
        to.code.store(fragment, to, index * ROW_BYTES)
    return to


def spill(fragments: list[Value]) -> Value:
    """The stores are volatile, since LLVM makes far longer code when it sees through them."""
    code, size = fragments[0].code, fragments[0].type.lanes * fragments[0].type.bits // 8
    to = code.variable(fragments[0].type, len(fragments))
    for index, fragment in enumerate(fragments):
        code.store(fragment, to, index * size, volatile=True)
    return to


def by_depth(fragments: Value, order: Sequence[int]) -> Value:
    """Each upper fragment and the lower one after it as four words of k, with all the rows in each, on the stack."""
    code = fragments.code
    to = code.variable(FRAGMENT, len(order))
    for place, number in enumerate(order):
        fragment = code.load(FRAGMENT, fragments, number * ROW_BYTES, volatile=True)
        for word in range(4):
            rows = fragment.shuffle([4 * row + word for row in ROW_ORDER[: HEIGHT // 2]])
            code.store(rows, to, (place // 2 * 4 + word) * 4 * HEIGHT + place % 2 * 2 * HEIGHT, volatile=True)
    return to


def each_column(c: Value, update: Callable[[Value, Value], Value], rows: Value | None = None) -> None:
    """Replaces each column of c. `update` gets it and its number.

    Given the exchange's `rows`, a column whose c and b are the same as the last one's gets its result.
    """
    code = c.code
    given, results = by_depth(c, (0, 2, 1, 3)), code.variable(FRAGMENT, 4)

    def start_of(column: Value) -> Value:
        return ((column & 1) * 4 + (column >> 1)) * (4 * HEIGHT)

    with code.repeat(WIDTH) as column:
        last, result, done = (column - 1).max(0), code.offset(results, start_of(column)), code.label()
        sums, last_sums = (code.load(U32.times(HEIGHT), given, start_of(each)) for each in (column, last))
        if rows is not None:
            differs = column_of_b(rows, column).ne(column_of_b(rows, last)).any()
            with code.when(column.ne(0) & ~differs), code.when(~sums.ne(last_sums).any()):
                code.store(code.load(sums.type, results, start_of(last)), result)
                code.jump(done)
        code.store(update(sums, column), result)
        code.begin(done)
    even, odd = (code.load(U32.times(2 * LANES), results, parity * 2 * ROW_BYTES) for parity in (0, 1))
    orders = [
        [HEIGHT * (lane % 4) + ROW_ORDER.index(first + lane // 4) for lane in range(LANES)]
        for first in (0, HEIGHT // 2)
    ]
    store_fragments([each.shuffle(order) for order in orders for each in (even, odd)], c)


def column_of_b(rows: Value, column: Value) -> Value:
    first, second = (rows.code.load(U32.times(4), rows, column * 16 + row * ROW_BYTES) for row in (B_ROW, B_ROW + 1))
    return first.shuffle(range(8), second)


def word_pairs(a: Value, b: Value, column: Value, element: Type, words: int) -> list[tuple[Value, Value]]:
    """For each word along k: the word of a in each row, and the column's word of b in all of them."""
    code, start = a.code, a.code.offset(b, column * 16)
    rights = [code.load(element, start, word // 4 * ROW_BYTES + word % 4 * 4).splat(HEIGHT) for word in range(words)]
    lefts = [code.load(element.times(HEIGHT), a, 4 * HEIGHT * word, volatile=True) for word in range(words)]
    return list(zip(lefts, rights, strict=True))


def is_unusual(parts: list[Value], format: FloatFormat, limit: int) -> Value:
    """Whether any of these codes is infinite, NaN, or too large or small for the fast path."""
    sizes = [(codes & format.sign - 1).unsigned for codes in parts]
    outside = reduce(Value.max, sizes) >= min(limit, format.bias) + 1 + format.bias << format.fraction_bits
    if limit < format.bias:
        least = reduce(Value.min, (size - 1 for size in sizes))  # a zero wraps round
        outside |= least < (format.bias - limit << format.fraction_bits) - 1
    return outside.any()


@dataclass(frozen=True)
class _DecodedOperand:
    """a or b, on the stack."""

    values: list[Value]  # an array of f32 for each element of a word
    exponents: list[Value]  # an array for each two elements of a word, which get 16 bits each
    is_unusual: Value


def _decode(fragments: Value, count: int, name: str) -> _DecodedOperand:
    """In a loop, since one fragment is all that the host's registers hold."""
    code = fragments.code
    unusual = code.variable(BOOL)
    code.store(code.constant(BOOL, 0), unusual)
    with code.repeat(count) as index:
        values, exponents, is_unusual = _decode_words(code.load(FRAGMENT, fragments, index * ROW_BYTES), name)
        arrays = [code.variable(FRAGMENT, count) for _ in (*values, *exponents)]
        for array, decoded in zip(arrays, (*values, *exponents), strict=True):
            code.store(decoded, array, index * ROW_BYTES)
        code.store(code.load(BOOL, unusual) | is_unusual, unusual)
    return _DecodedOperand(arrays[: len(values)], arrays[len(values) :], code.load(BOOL, unusual))


def _decode_words(words: Value, name: str) -> tuple[list[Value], list[Value], Value]:
    if name == "tf32":  # it ignores the low bits, and fills both halves of its word
        words &= ~0x1FFF
        format, values, halves = BRAIN, [words], ((words >> 16 | (words & 0xFFFF).min(1)) * 0x10001).view(U16)
    elif (format := FORMATS[name]).bits == 16:
        values, halves = [widen(words >> shift & 0xFFFF, format) for shift in (0, 16)], words.view(U16)
    else:
        return _decode_bytes(words, format)
    return values, [exponents_of(halves, format)], is_unusual([halves], format, ORDINARY_OPERAND)


def _decode_bytes(words: Value, format: FloatFormat) -> tuple[list[Value], list[Value], Value]:
    """Six bits lie at the low end of their byte, and four in its middle."""
    first, mask = 2 * (format.bits == 4), 2 * format.sign - 1
    values = [widen(words >> at & mask, format) for at in range(first, 32, 8)]
    low, high = (words.view(U16) >> at & mask for at in (first, first + 8))
    unusual = (low & format.sign - 1).max(high & format.sign - 1) > format.largest
    return values, [exponents_of(low, format), exponents_of(high, format)], unusual.any()


class DecodedFactors:
    """The float operands of one sum, from two fragments of a and one of b for each four words of k."""

    def __init__(self, a: Value, b: Value, words: int, a_type: str, b_type: str) -> None:
        self._a = _decode(by_depth(a, range(words // 2)), words // 2, a_type)
        self._b, self._words = _decode(b, words // 4, b_type), words
        self.are_unusual = self._a.is_unusual | self._b.is_unusual

    def of_column(self, column: Value) -> list[tuple[Value, Value]]:
        return self._pairs(self._a.values, self._b.values, column, F32)

    def top_of_column(self, column: Value) -> Value:
        """The largest exponent of a product."""
        exponents = self._pairs(self._a.exponents, self._b.exponents, column, U32)
        halves = reduce(Value.max, (x.view(S16) + y.view(S16) for x, y in exponents)).view(S32)
        return (halves >> 16).max(halves << 16 >> 16)

    def _pairs(self, a: list[Value], b: list[Value], column: Value, element: Type) -> list[tuple[Value, Value]]:
        return [pair for x, y in zip(a, b, strict=True) for pair in word_pairs(x, y, column, element, self._words)]
