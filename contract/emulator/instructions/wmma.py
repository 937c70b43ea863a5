"""WMMA, as ptxas builds it for Hopper: every shape is two m16n8 products, and fragments have mma's layouts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..codegen.access import address_of, checked_pointer, state_space
from ..codegen.operation import Operation
from ..codegen.thread import special_register
from ..llvm.ir import S32, S64, Type, Value, pack, unpack
from ..runtime.state import READS, WRITES
from ..runtime.tensor_core import ELEMENT_BITS, Product
from .matrix import multiply_tiles, words
from .table import instruction

_SHAPES = {f"m{m}n{n}k{k}": (m, n, k) for m, n, k in ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8))}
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
    (m, n, k), bits = _SHAPES[op.choice(_SHAPES)], _BITS[op.choice(_BITS)]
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
def multiply(op: Operation) -> None:
    op.ignore(("mma", *_LAYOUTS))
    m, n, k = _SHAPES[op.choice(_SHAPES)]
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
