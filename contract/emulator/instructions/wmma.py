"""WMMA, as ptxas builds it: of m8n8k4 products on Volta, and of mma's later shapes, with their layouts, elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..codegen.operation import Operation, address_of, checked_pointer, state_space
from ..codegen.special_registers import special_register
from ..llvm.ir import S32, S64, Type, Value, pack, unpack
from ..runtime.state import READS, WRITES
from ..runtime.tensor_core import ELEMENT_BITS, Product
from .products import LAYOUTS, MISMATCH, multiply_doubles, multiply_quad_pairs, multiply_tiles, words
from .table import instruction

_SIZES = ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4), (8, 8, 32), (8, 8, 128))
_SHAPES = {f"m{m}n{n}k{k}": (m, n, k) for m, n, k in _SIZES}
_BITS = {name: bits for name, bits in ELEMENT_BITS.items() if name[0] != "e"} | {"f32": 32, "s32": 32, "f64": 64}
_TRANSPOSED_ROLE = {"a": "b", "b": "a", "c": "c"}


@dataclass(frozen=True)
class _Fragment:
    """A matrix in the role of mma's a, b or c."""

    role: str
    m: int
    n: int
    k: int
    bits: int

    @property
    def per_register(self) -> int:
        return max(32 // self.bits, 1)


@dataclass(frozen=True)
class _Spread:
    """Where a lane's elements lie in the matrix."""

    row: Value
    column: Value
    registers: list[tuple[int, int]]
    """How far down and across each one's first element is from there."""
    runs_down: bool
    """Whether the elements of a register follow one another down a column."""

    def transposed(self) -> "_Spread":
        return _Spread(self.column, self.row, [(across, down) for down, across in self.registers], not self.runs_down)


def _corners(fragment: _Fragment) -> Iterator[tuple[int, int]]:
    m, n, step = fragment.m, fragment.n, 4 * fragment.per_register
    rows = range(0, min(m, 16), 8)
    if fragment.role == "a":
        for tile in range(0, m, 16):
            yield from ((tile + row, depth) for depth in range(0, fragment.k, step) for row in rows)
    elif fragment.role == "b":
        yield from ((depth, column) for column in range(0, n, 8) for depth in range(0, fragment.k, step))
    else:
        for tile in range(0, m, 16):
            for column in range(0, n, 8):
                yield from ((tile + row, column + odd) for row in rows for odd in range(0, 2, fragment.per_register))


def _spread(fragment: _Fragment, lane: Value) -> _Spread:
    """Shape m8n32 is computed transposed, with a and b swapped."""
    if fragment.n == 32:
        return _spread(_Fragment(_TRANSPOSED_ROLE[fragment.role], 32, 8, fragment.k, fragment.bits), lane).transposed()
    group, within = lane >> 2, (lane & 3) * (2 if fragment.role == "c" else fragment.per_register)
    if fragment.role == "b":
        return _Spread(within, group, list(_corners(fragment)), runs_down=True)
    return _Spread(group, within, list(_corners(fragment)), runs_down=False)


def _volta_spread(fragment: _Fragment, lane: Value, by_rows: bool) -> _Spread:
    """Each quad pair has an 8 x 8 part of the result, and they go down before they go across."""
    pair, half, parts_down = lane >> 2 & 3, (lane >> 4) * 4, fragment.m // 8
    top, left = pair % parts_down * 8, pair / parts_down * 8
    if fragment.role == "c" and fragment.bits == 16:
        return _Spread(top + half + (lane & 3), left, [(0, 2 * index) for index in range(4)], runs_down=False)
    if fragment.role == "c":
        return _Spread(top + half + (lane & 1), left + (lane & 2), [(i & 2, i & 5) for i in range(8)], runs_down=False)
    first = (top if fragment.role == "a" else left) + half
    if by_rows == (fragment.role == "a"):
        as_a = _Spread(first + (lane & 3), lane.like(0), [(0, 2 * index) for index in range(8)], runs_down=False)
    else:
        as_a = _Spread(first, lane & 3, [(index % 2 * 2, index // 2 * 4) for index in range(8)], runs_down=True)
    return as_a if fragment.role == "a" else as_a.transposed()


def _is_volta(op: Operation) -> bool:
    return op.function.kernel.capability == 70


def _register_addresses(op: Operation, role: str, address: int) -> tuple[int | None, Type, list[list[Value]]]:
    """The state space, and the type and addresses of the pieces of each register."""
    op.ignore(("sync", "aligned"))
    (m, n, k), bits = _SHAPES[op.choice(_SHAPES)], _BITS[op.choice(_BITS)]
    fragment, by_rows, space = _Fragment(role, m, n, k, bits), op.choice(LAYOUTS) == "row", state_space(op)
    height, width = {"a": (m, k), "b": (k, n), "c": (m, n)}[role]
    has_stride = len(op.operands) > 2
    stride = op.read(op.operands[2], S32).to(S64) if has_stride else op.code.constant(S64, width if by_rows else height)
    lane, start = special_register(op.function, "%laneid"), address_of(op, op.operands[address], space)
    spread = _volta_spread(fragment, lane, by_rows) if _is_volta(op) else _spread(fragment, lane)

    def address_at(down: int, across: int) -> Value:
        row, column = spread.row + down, spread.column + across
        return start + ((stride * row + column if by_rows else stride * column + row) * bits >> 3)

    pieces = fragment.per_register if spread.runs_down == by_rows else 1  # more where they are not neighbours in memory
    steps = [(piece, 0) if spread.runs_down else (0, piece) for piece in range(pieces)]
    addresses = [
        [address_at(row + down, column + across) for down, across in steps] for row, column in spread.registers
    ]
    return space, Type("u", max(bits, 32) // pieces), addresses


@instruction("wmma", having=("load",))
def load(op: Operation) -> None:
    op.choice(("load",))
    space, piece, registers = _register_addresses(op, op.choice(("a", "b", "c")), 1)
    loaded = [
        pack(
            [op.code.load(piece, checked_pointer(op, address, space, piece.bits // 8, READS)) for address in addresses]
        )
        for addresses in registers
    ]
    op.result(*loaded * (len(op.items(0)) // len(loaded)))  # f16 fragments repeat, to fill the eight registers of Volta


@instruction("wmma", having=("store",))
def store(op: Operation) -> None:
    op.ignore(("store", "d"))
    space, type, registers = _register_addresses(op, "c", 0)
    for item, addresses in zip(op.items(1), registers, strict=True):
        pieces = unpack(op.read(item, Type("u", type.bits * len(addresses))), type)
        for piece, address in zip(pieces, addresses, strict=True):
            op.code.store(piece, checked_pointer(op, address, space, type.bits // 8, WRITES, [piece]))


@instruction("wmma", having=("mma",), stops=True)
def multiply(op: Operation) -> None:
    op.ignore(("mma", "popc"))
    m, n, k = _SHAPES[op.choice(_SHAPES)]
    types = [op.choice(_BITS) for _ in range(sum(modifier in _BITS for modifier in op.modifiers))]
    d_type, a_type, b_type, c_type = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    if a_type == "f64":
        multiply_doubles(op, m, k)
        return
    if _is_volta(op) and a_type == "f16":
        multiply_quad_pairs(op, d_type, c_type, steps=4)
        return
    op.ignore(LAYOUTS)
    a, b, c = words(op, 1), words(op, 2), words(op, 3)
    if n == 32:
        m, n, a, b, a_type, b_type = n, m, b, a, b_type, a_type
    b_count, tiles = k * _BITS[b_type] // 128, 1 if m == 8 else 2
    saturates, logic = d_type == "s32" and op.flag("satfinite"), op.option(("and", "xor"))
    product = Product(
        a_type, b_type, c_type, d_type, saturates, a_type == "tf32", op.function.kernel.capability, 4 * b_count, logic
    )
    if not product.exists or b_count not in (1, 2):
        raise op.instruction.unsupported(MISMATCH)

    def part(registers: list[Value], count: int, index: int) -> list[Value]:
        return registers[index * count : (index + 1) * count]

    parts = [
        (part(a, 2 * b_count, tile * (m == 32)), part(b, b_count, tile * (n == 16)), part(c, len(c) // tiles, tile))
        for tile in range(tiles)
    ]
    op.result(*multiply_tiles(op, product, parts)[: len(c)])
