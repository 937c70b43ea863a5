"""mma.sync, and the instructions that move its fragments."""

from collections.abc import Sequence

from ..addresses import SHARED, generic_base
from ..codegen.access import address_of, describe, state_space
from ..codegen.operation import Operation
from ..codegen.thread import StopEntry
from ..llvm.ir import U32, Routine, Value
from ..llvm.native import routine
from ..ptx.runtime_passes import MAX_BATCH
from ..ptx.syntax import Immediate, Operand
from ..runtime import collectives
from ..runtime.state import ALL_LANES, READS, WHOLE_WARP, WRITES
from ..runtime.tensor_core import A_ROW, B_ROW, C_ROW, ELEMENT_BITS, ROWS, Product
from .table import instruction

Tile = tuple[list[Value], list[Value], list[Value] | int]  # a, b, and c or the earlier tile whose result it is

_ACCUMULATORS = ("f32", "f16", "s32")
_SHAPES = {f"m{m}n8k{k}": (m, k) for m, k in ((16, 4), (16, 8), (16, 16), (16, 32), (8, 16))}


def whole_warp(op: Operation, handler: Routine, variant: int, operands: Sequence[Value | None]) -> None:
    op.choice(("sync",))
    op.flag("aligned")
    entry = StopEntry(WHOLE_WARP, handler, variant, pairs_with=op.instruction)
    op.function.stop(op.instruction, entry, op.code.constant(U32, ALL_LANES), operands)


def words(op: Operation, index: int) -> list[Value]:
    return [op.read(item, U32) for item in op.items(index)]


def multiply_tiles(op: Operation, product: Product, tiles: Sequence[Tile]) -> list[Value]:
    """The result registers of one or more m16n8 products. Missing registers are zeros, which add nothing."""
    zero = op.code.constant(U32, 0)
    rows: list[Value | None] = []
    variant = len(tiles)
    for number, (a, b, c) in enumerate(tiles):
        rows += [*a, zero, zero, zero][: B_ROW - A_ROW] + [*b, zero][: C_ROW - B_ROW]
        rows += [None] * (ROWS - C_ROW) if isinstance(c, int) else [*c, zero, zero][: ROWS - C_ROW]
        variant |= (c if isinstance(c, int) else number) << 4 * (1 + number)
    whole_warp(op, product.routine(), variant, rows)
    count = 2 if product.d == "f16" else 4
    return op.function.results(*(tile * ROWS + C_ROW + row for tile in range(len(tiles)) for row in range(count)))


@instruction("mma", stops=True)
def multiply(op: Operation) -> None:
    if "sp" in op.modifiers or "sp::ordered_metadata" in op.modifiers:
        raise op.instruction.unsupported("sparse products are not emulated")
    m, k = _SHAPES[op.choice(_SHAPES)]
    if (op.choice(("row", "col")), op.choice(("row", "col"))) != ("row", "col"):
        raise op.instruction.unsupported("only .row.col is emulated")
    d, a, b, c = (op.choice(types) for types in (_ACCUMULATORS, ELEMENT_BITS, ELEMENT_BITS, _ACCUMULATORS))
    product = Product(a, b, c, d, saturates=d == "s32" and op.flag("satfinite"))
    bits, sums = ELEMENT_BITS[a] * k, m // (8 if c == "f16" else 4)
    is_known = product.exists and bits in ((256,) if a in ("e4m3", "e5m2") else (128, 256))
    tiles: list[Tile] = []
    if len(op.operands) not in range(4, 2 + 3 * MAX_BATCH, 3):
        raise op.instruction.unsupported("4 operands were expected")
    for first in range(1, len(op.operands), 3):
        left, right, source = words(op, first), words(op, first + 1), op.operands[first + 2]
        start = (
            source.value if isinstance(source, Immediate) and 0 <= source.value < len(tiles) else words(op, first + 2)
        )
        sizes = [len(left), len(right), sums if isinstance(start, int) else len(start)]
        if not is_known or sizes != [m * bits // 1024, bits // 128, sums]:
            raise op.instruction.unsupported("this shape and these types are not emulated together")
        tiles.append((left, right, start))
    results = multiply_tiles(op, product, tiles)
    each = len(results) // len(tiles)
    op.result(*(word for index, word in enumerate(results) if index % each < sums))


def _matrix_access(op: Operation, address: Operand, count: int, flags: int) -> tuple[Value, int]:
    """The address that this lane supplies, and the variant for the runtime."""
    op.choice(("m8n8",))
    op.choice(("b16",))
    op.choice((f"x{count}",))
    space = state_space(op)
    row = address_of(op, address, space)
    if space is None:
        row -= generic_base(SHARED)
        row = (row >> 32).eq(0).select(row, 0)
    access = describe(op, SHARED, 16, flags)
    return row, access << collectives.ACCESS_SHIFT | op.flag("trans") * collectives.TRANSPOSED | count


@instruction("ldmatrix", stops=True)
def load_matrices(op: Operation) -> None:
    count = min(len(op.items(0)), 4)
    address, variant = _matrix_access(op, op.operands[1], count, READS)
    whole_warp(op, routine(collectives.load_matrices), variant, [address])
    op.result(*op.function.results(*range(1, 1 + count)))


@instruction("stmatrix", stops=True)
def store_matrices(op: Operation) -> None:
    address, variant = _matrix_access(op, op.operands[0], min(len(op.items(1)), 4), WRITES)
    whole_warp(op, routine(collectives.store_matrices), variant, [address, *words(op, 1)[:4]])


@instruction("movmatrix", stops=True)
def transpose(op: Operation) -> None:
    op.ignore(("m8n8", "trans", "b16"))
    whole_warp(op, routine(collectives.transpose), 0, op.sources(U32))
    op.result(*op.function.results(0))
