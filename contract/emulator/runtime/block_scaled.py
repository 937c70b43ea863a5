"""sm_120's m16n8 products with a scale for each row's and each column's block of k."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..float_formats import E2M1, E4M3, SINGLE, widen, widen_scale
from ..llvm.ir import F32, F64, S64, U32, Routine, Value
from .fragments import (
    A_ROW,
    B_ROW,
    C_ROW,
    HEIGHT,
    ROW_BYTES,
    ROW_ORDER,
    ROWS,
    DecodedFactors,
    by_depth,
    each_column,
    load_fragments,
    spill,
    warp_routine,
    word_pairs,
)
from .fused_sums import ABSENT, BLACKWELL_FP4, HOPPER, exponents_of

A_SCALES_ROW, A_CHOICE_ROW, B_SCALES_ROW, B_CHOICE_ROW = range(ROWS, ROWS + 4)
"""Each lane's scales, the first in the lowest byte; and which lanes of every four have those that count."""

Terms = Callable[[Value], list[tuple[list[Value], Value]]]
"""For a column, by equal parts of k: the terms before their scales, and their largest exponent."""


@dataclass(frozen=True)
class ScaledProduct:
    a: str
    b: str
    scale: str
    blocks: int
    """Along k. With one, k is 32 and each element has a byte; with more, k is 64 and they are packed."""

    def routine(self) -> Routine:
        return warp_routine(f"mma_{self.a}_{self.b}_{self.scale}_{self.blocks}", lambda rows, _: self._compute(rows))

    def _compute(self, rows: Value) -> None:
        code = rows.code
        a, b = code.offset(rows, A_ROW * ROW_BYTES), code.offset(rows, B_ROW * ROW_BYTES)
        adder, terms_of = (HOPPER, self._products(a, b)) if self.blocks == 1 else (BLACKWELL_FP4, _sums_of_16(a, b))
        pair, single = (code.load(U32, rows, row * ROW_BYTES).to(S64) for row in (A_CHOICE_ROW, B_CHOICE_ROW))
        (offered,) = load_fragments(code.offset(rows, (pair & 1) * 8), A_SCALES_ROW, 1)
        of_rows = offered.shuffle([row % 8 * 4 + row // 8 for row in ROW_ORDER])

        def update(c: Value, column: Value) -> Value:
            of_column = code.load(U32, rows, (column * 4 + (single & 3)) * 4 + B_SCALES_ROW * ROW_BYTES).splat(HEIGHT)
            terms, top, parts = [widen(c, SINGLE)], exponents_of(c, SINGLE), terms_of(column)
            for index, (unscaled, exponent) in enumerate(parts):
                byte = index * self.blocks // len(parts)
                (x, x_exponent), (y, y_exponent) = (self._decoded(each >> 8 * byte) for each in (of_rows, of_column))
                scale = x.to(F64) * y.to(F64)
                terms += [term.to(F64) * scale for term in unscaled]
                top = top.max(exponent + x_exponent + y_exponent)
            return adder.result(adder.add(terms, top), SINGLE)

        each_column(code.offset(rows, C_ROW * ROW_BYTES), update)

    def _products(self, a: Value, b: Value) -> Terms:
        factors = DecodedFactors(a, b, 8, self.a, self.b)
        return lambda column: [([x * y for x, y in factors.of_column(column)], factors.top_of_column(column))]

    def _decoded(self, codes: Value) -> tuple[Value, Value]:
        """The scale in the lowest byte, and its exponent."""
        if self.scale == "ue8m0":
            return widen_scale(codes & 0xFF), (codes & 0xFF).signed - 127
        return widen(codes & 0x7F, E4M3), exponents_of(codes, E4M3)


def _sums_of_16(a: Value, b: Value) -> Terms:
    """Sixteen FP4 products are added exactly, and the sum is aligned by its scales alone."""
    sides = (load_fragments(by_depth(a, range(4)), 0, 4), load_fragments(b, 0, 2))
    nibbles = [[spill([widen(word >> at & 15, E2M1) for word in side]) for side in sides] for at in range(0, 32, 4)]

    def terms(column: Value) -> list[tuple[list[Value], Value]]:
        products = [[x * y for x, y in word_pairs(left, right, column, F32, 8)] for left, right in nibbles]
        sums = [reduce(Value.__add__, (p for each in products for p in each[word : word + 2])) for word in (0, 2, 4, 6)]
        return [([total], total.eq(0.0).select(ABSENT, total.signed.like(0))) for total in sums]

    return terms
