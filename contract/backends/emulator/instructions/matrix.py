"""mma.sync, and the instructions that move its fragments."""

from collections.abc import Sequence

from ..addresses import SHARED, generic_base
from ..codegen.access import address_of, describe, state_space
from ..codegen.operation import Operation
from ..codegen.thread import StopEntry
from ..llvm.builder import Routine
from ..llvm.native import routine
from ..llvm.values import U32, Value
from ..ptx.syntax import Operand
from ..runtime import collectives
from ..runtime.state import ALL_LANES, READS, WHOLE_WARP, WRITES
from ..runtime.tensor_core import A_ROW, B_ROW, C_ROW, ELEMENT_BITS, ROWS, Product
from .table import instruction

_ACCUMULATORS = ("f32", "f16", "s32")
_SHAPES = {f"m{m}n8k{k}": (m, k) for m, k in ((16, 4), (16, 8), (16, 16), (16, 32), (8, 16))}


def whole_warp(op: Operation, handler: Routine, variant: int, operands: Sequence[Value]) -> None:
    op.choice(("sync",))
    op.flag("aligned")
    entry = StopEntry(WHOLE_WARP, handler, variant, pairs_with=op.instruction)
    op.function.stop(op.instruction, entry, op.code.constant(U32, ALL_LANES), operands)


def words(op: Operation, index: int) -> list[Value]:
    return [op.read(item, U32) for item in op.items(index)]


def multiply_tiles(
    op: Operation, product: Product, tiles: Sequence[tuple[list[Value], list[Value], list[Value]]]
) -> list[Value]:
    """The result registers of one or more m16n8 products, each given as its a, b and c registers."""
    zero = op.code.constant(U32, 0)
    rows = []
    for a, b, c in tiles:
        for registers, room in ((a, B_ROW - A_ROW), (b, C_ROW - B_ROW), (c, ROWS - C_ROW)):
            rows += registers + [zero] * (room - len(registers))
    whole_warp(op, product.routine(), len(tiles), rows)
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
    fragments = words(op, 1), words(op, 2), words(op, 3)
    bits = ELEMENT_BITS[a] * k
    accumulators = m // (8 if c == "f16" else 4)
    if not product.exists or [len(part) for part in fragments] != [m * bits // 1024, bits // 128, accumulators]:
        raise op.instruction.unsupported("this shape and these types are not emulated together")
    # A narrower or shorter product is the full one with zeros, which add nothing.
    op.result(*multiply_tiles(op, product, [fragments]))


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
