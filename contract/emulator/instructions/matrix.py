"""mma.sync, the instructions that move its fragments, and WMMA.

As ptxas builds WMMA for Hopper, every shape is two m16n8 products, and fragments have mma's layouts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..addresses import SHARED, generic_base
from ..codegen.operation import Operation, address_of, checked_pointer, describe, state_space
from ..codegen.thread import StopEntry, special_register
from ..llvm.ir import S32, S64, U32, Routine, Type, Value, pack, unpack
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


_WMMA_SHAPES = {f"m{m}n{n}k{k}": (m, n, k) for m, n, k in ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8))}
_BITS = {name: ELEMENT_BITS[name] for name in ("f16", "bf16", "tf32", "s8", "u8")} | {"f32": 32, "s32": 32}
_LAYOUTS = ("row", "col")


@dataclass(frozen=True)
class _Fragment:
    """A matrix in the role of mma's a, b or c. Shape m8n32 is computed transposed, with a and b swapped."""

    role: str
    m: int
    n: int
    k: int
    bits: int

    def corners(self) -> Iterator[tuple[int, int]]:
        """For each register, the row and column of lane 0's first element."""
        step = 4 * 32 // self.bits
        if self.role == "a":
            for tile in range(0, self.m, 16):
                yield from ((tile + row, depth) for depth in range(0, self.k, step) for row in (0, 8))
        elif self.role == "b":
            yield from ((depth, column) for column in range(0, self.n, 8) for depth in range(0, self.k, step))
        else:
            for tile in range(0, self.m, 16):
                for column in range(0, self.n, 8):
                    yield from ((tile + row, column + odd) for row in (0, 8) for odd in range(self.bits // 16))


def _register_addresses(op: Operation, matrix: str, address: int) -> tuple[int | None, int, list[list[Value]]]:
    """The state space, and the size and addresses of the pieces of each register."""
    op.ignore(("sync", "aligned"))
    (m, n, k), bits = _WMMA_SHAPES[op.choice(_WMMA_SHAPES)], _BITS[op.choice(_BITS)]
    by_rows, space = op.choice(_LAYOUTS) == "row", state_space(op)
    height, width = {"a": (m, k), "b": (k, n), "c": (m, n)}[matrix]
    has_stride = len(op.operands) > 2
    stride = op.read(op.operands[2], S32).to(S64) if has_stride else op.code.constant(S64, width if by_rows else height)
    if m == 8:
        m, n, by_rows, matrix = n, m, not by_rows, {"a": "b", "b": "a", "c": "c"}[matrix]

    size, per_word = bits // 8, 32 // bits
    down, across = (stride * size, stride.like(size)) if by_rows else (stride.like(size), stride * size)
    group_step, element_step = (across, down) if matrix == "b" else (down, across)
    lane = special_register(op.function, op.instruction, "%laneid")
    start = address_of(op, op.operands[address], space) + group_step * (lane >> 2)
    start += element_step * ((lane & 3) * (2 if matrix == "c" else per_word))
    pieces = 1 if by_rows == (matrix != "b") else per_word  # whether a word's elements are neighbours in memory
    firsts = [start + down * row + across * column for row, column in _Fragment(matrix, m, n, k, bits).corners()]
    return space, 4 // pieces, [[first + element_step * piece for piece in range(pieces)] for first in firsts]


@instruction("wmma", having=("load",))
def load(op: Operation) -> None:
    op.choice(("load",))
    space, size, registers = _register_addresses(op, op.choice(("a", "b", "c")), 1)
    piece = Type("u", 8 * size)
    loaded = [
        pack([op.code.load(piece, checked_pointer(op, address, space, size, READS)) for address in addresses])
        for addresses in registers
    ]
    op.result(*loaded * (len(op.items(0)) // len(loaded)))  # f16 fragments repeat, to fill the eight registers of Volta


@instruction("wmma", having=("store",))
def store(op: Operation) -> None:
    op.ignore(("store", "d"))
    space, size, registers = _register_addresses(op, "c", 0)
    for word, addresses in zip(words(op, 1), registers, strict=True):
        for piece, address in zip(unpack(word, Type("u", 8 * size)), addresses, strict=True):
            op.code.store(piece, checked_pointer(op, address, space, size, WRITES, [piece]))


@instruction("wmma", having=("mma",), stops=True)
def multiply_wmma(op: Operation) -> None:
    op.ignore(("mma", *_LAYOUTS))
    m, n, k = _WMMA_SHAPES[op.choice(_WMMA_SHAPES)]
    types = [op.choice(_BITS) for _ in range(sum(modifier in _BITS for modifier in op.modifiers))]
    d_type, a_type, b_type, c_type = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    a, b, c = words(op, 1), words(op, 2), words(op, 3)
    if m == 8:
        m, n, a, b, a_type, b_type = n, m, b, a, b_type, a_type
    saturates = d_type == "s32" and op.flag("satfinite")
    product = Product(a_type, b_type, c_type, d_type, saturates, in_two_steps=a_type == "tf32")
    if not product.exists:
        raise op.instruction.unsupported("these types are not emulated together")
    b_count, c_count = k * _BITS[b_type] // 128, len(c) // 2

    def part(registers: list[Value], count: int, index: int) -> list[Value]:
        return registers[index * count : (index + 1) * count]

    tiles = [
        (part(a, 2 * b_count, tile * (m == 32)), part(b, b_count, tile * (n == 16)), part(c, c_count, tile))
        for tile in range(2)
    ]
    op.result(*multiply_tiles(op, product, tiles))
