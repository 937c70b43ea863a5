"""How the operands of each kind of matrix product reach its routine. mma.sync and WMMA both come through here."""

from collections.abc import Sequence

from ..codegen.operation import Operation
from ..codegen.step import Meeting
from ..llvm.ir import F64, U16, U32, Routine, Value, pack, unpack
from ..runtime import quad_pairs
from ..runtime.fragments import A_ROW, B_ROW, C_ROW, ROW_BYTES, ROWS, warp_routine
from ..runtime.state import ALL_LANES, LANES, WHOLE_WARP
from ..runtime.tensor_core import Product
from .floats import ROUNDINGS, Arithmetic

Tile = tuple[list[Value], list[Value], list[Value]]  # a, b and c

LAYOUTS = ("row", "col")
MISMATCH = "this shape and these types are not emulated together"


def whole_warp(
    op: Operation, handler: Routine, variant: int, operands: Sequence[Value | None], access: int = 0
) -> None:
    op.choice(("sync",))
    op.flag("aligned")
    entry = Meeting(WHOLE_WARP, handler, variant, access)
    op.function.stop(entry, op.code.constant(U32, ALL_LANES), operands)


def words(op: Operation, index: int) -> list[Value]:
    return [op.read(item, U32) for item in op.items(index)]


def multiply_tiles(op: Operation, product: Product, tiles: Sequence[Tile]) -> list[Value]:
    """The result registers of one or more m16n8 products. Missing registers are zeros, which add nothing."""
    zero = op.code.constant(U32, 0)
    rows: list[Value] = []
    for a, b, c in tiles:
        rows += [*a, zero, zero, zero][: B_ROW - A_ROW] + [*b, zero][: C_ROW - B_ROW]
        rows += [*c, zero, zero][: ROWS - C_ROW]
    whole_warp(op, product.routine(), len(tiles), rows)
    count = 2 if product.d == "f16" else 4
    return op.function.results(*(tile * ROWS + C_ROW + row for tile in range(len(tiles)) for row in range(count)))


def multiply_quad_pairs(op: Operation, d_type: str, c_type: str, steps: int) -> None:
    """Each step takes four more of k."""
    product = quad_pairs.QuadPairProduct(
        op.choice(LAYOUTS), op.choice(LAYOUTS), c_type, d_type, op.function.kernel.capability
    )
    a, b, c = words(op, 1), words(op, 2), words(op, 3)
    c = [half for word in c for half in unpack(word, U16)] if c_type == "f16" else c
    if not product.exists or [len(a), len(b), len(c)] != [2 * steps, 2 * steps, 8]:
        raise op.instruction.unsupported(MISMATCH)
    unused = [None] * (quad_pairs.B_ROWS - len(a))
    whole_warp(op, product.routine(), steps, [*a, *unused, *b, *unused, *c])
    d = op.function.results(*range(quad_pairs.C_ROWS, quad_pairs.C_ROWS + 8))
    op.result(*(d if d_type == "f32" else [low | high << 16 for low, high in zip(d[::2], d[1::2], strict=True)]))


def multiply_doubles(op: Operation, m: int, k: int) -> None:
    """Each output is a chain of fused multiply-adds, from c on, in the order of k."""
    op.ignore(("f64", *LAYOUTS))
    math, counts = Arithmetic("f64", op.option(ROUNDINGS, "rn")), [m * k // 32, k // 4, m // 4]
    if [len(op.items(index)) for index in (1, 2, 3)] != counts:
        raise op.instruction.unsupported(MISMATCH)
    first_b, first_c = counts[0], counts[0] + counts[1]

    def compute(rows: Value, _: Value) -> None:
        code = rows.code

        def halves(register: Value, lane: Value) -> list[Value]:
            return [code.offset(rows, (lane + register * (2 * LANES)) * 4 + half * ROW_BYTES) for half in (0, 1)]

        def element(register: Value, lane: Value) -> Value:
            return pack([code.load(U32, half) for half in halves(register, lane)]).view(F64)

        with code.repeat(LANES) as lane, code.repeat(counts[2]) as index, code.repeat(k) as depth:
            a = element((depth >> 2) * (m // 8) + (index >> 1), (lane & 28) + (depth & 3))
            b = element((depth >> 2) + first_b, (lane & 3) * 8 + (index & 1) * 4 + (depth & 3))
            total = math.fma(a, b, element(index + first_c, lane))
            for half, place in zip(unpack(total, U32), halves(index + first_c, lane), strict=True):
                code.store(half, place)

    operands = [half for index in (1, 2, 3) for item in op.items(index) for half in unpack(op.read(item, F64), U32)]
    whole_warp(op, warp_routine(f"mma_f64_{m}_{k}_{math.rounding}", compute), 0, operands)
    op.result(*(pack(op.function.results(2 * row, 2 * row + 1)) for row in range(first_c, first_c + counts[2])))
