"""mma.sync, and the instructions that move its fragments."""

from ..addresses import SHARED, generic_base
from ..codegen.operation import Operation, address_of, description, state_space
from ..llvm.ir import U16, U32, Value
from ..llvm.native import routine
from ..ptx.syntax import Operand
from ..runtime import byte_matrices, collectives
from ..runtime.block_scaled import ScaledProduct
from ..runtime.fragments import C_ROW, ROWS
from ..runtime.state import READS, WRITES
from ..runtime.tensor_core import BYTE_FLOATS, ELEMENT_BITS, Product
from .products import LAYOUTS, MISMATCH, multiply_doubles, multiply_quad_pairs, multiply_tiles, whole_warp, words
from .table import instruction

_ACCUMULATORS = ("f32", "f16", "s32")
_SHAPES = {f"m{m}n8k{k}": (m, k) for m in (16, 8) for k in (4, 8, 16, 32, 64, 128, 256)}
# The blocks that each kind has along k, unless a modifier counts them.
_SCALED_KINDS = {"kind::mxf8f6f4": 1, "kind::mxf4": 2, "kind::mxf4nvf4": 0}
_BLOCK_COUNTS = {f"scale_vec::{count}X": count for count in (1, 2, 4)}


@instruction("mma", stops=True)
def multiply(op: Operation) -> None:
    if "sp" in op.modifiers or "sp::ordered_metadata" in op.modifiers:
        raise op.instruction.unsupported("sparse products are not emulated")
    m, k = _SHAPES[op.choice(_SHAPES)]
    if (m, k) == (8, 4) and "f16" in op.modifiers:
        d, _, _, c = (op.choice(types) for types in (_ACCUMULATORS, ("f16",), ("f16",), _ACCUMULATORS))
        multiply_quad_pairs(op, d, c, steps=1)
    elif (op.choice(LAYOUTS), op.choice(LAYOUTS)) != ("row", "col"):
        raise op.instruction.unsupported("this shape has only .row.col")
    elif "f64" in op.modifiers:
        multiply_doubles(op, m, k)
    else:
        d, a, b, c = (op.choice(types) for types in (_ACCUMULATORS, ELEMENT_BITS, ELEMENT_BITS, _ACCUMULATORS))
        (_multiply_scaled if op.flag("block_scale") else _multiply_plain)(op, m, k, d, a, b, c)


def _multiply_plain(op: Operation, m: int, k: int, d: str, a: str, b: str, c: str) -> None:
    op.ignore(("kind::f8f6f4", "popc"))
    bits, sums = ELEMENT_BITS[a] * k, m // (8 if c == "f16" else 4)
    saturates, logic = d == "s32" and op.flag("satfinite"), op.option(("and", "xor"))
    product = Product(a, b, c, d, saturates, capability=op.function.kernel.capability, words=bits // 32, logic=logic)
    is_known = product.exists and (bits in (128, 256) if m == 16 else bits == 128 and d == "s32")
    if len(op.operands) != 4:
        raise op.instruction.unsupported("4 operands were expected")
    tile = words(op, 1), words(op, 2), words(op, 3)
    if not is_known or list(map(len, tile)) != [m * bits // 1024, bits // 128, sums]:
        raise op.instruction.unsupported(MISMATCH)
    op.result(*multiply_tiles(op, product, [tile])[:sums])


def _multiply_scaled(op: Operation, m: int, k: int, d: str, a: str, b: str, c: str) -> None:
    blocks = _BLOCK_COUNTS.get(op.option(_BLOCK_COUNTS), 0) or _SCALED_KINDS[op.choice(_SCALED_KINDS)]
    op.ignore(_SCALED_KINDS)
    rows = [*words(op, 1), *words(op, 2), *words(op, 3)]
    fits = k == 32 and {a, b} <= set(BYTE_FLOATS) if blocks == 1 else blocks and (k, a, b) == (64, "e2m1", "e2m1")
    if not fits or (m, d, c, len(rows), len(op.operands)) != (16, "f32", "f32", ROWS, 8):
        raise op.instruction.unsupported(MISMATCH)
    for scales in (4, 6):
        byte, lanes = (op.read(item, U16).to(U32) for item in op.items(scales + 1))
        rows += [op.read(op.operands[scales], U32) >> (byte & 3) * 8, lanes]
    whole_warp(op, ScaledProduct(a, b, op.choice(("ue8m0", "ue4m3")), blocks).routine(), 0, rows)
    op.result(*op.function.results(*range(C_ROW, ROWS)))


def _matrix_access(op: Operation, address: Operand, count: int, flags: int) -> tuple[Value, int, int]:
    """The address that each lane supplies, and the variant and the access for the runtime."""
    space = state_space(op)
    row = address_of(op, address, space)
    if space is None:
        row -= generic_base(SHARED)
        row = (row >> 32).eq(0).select(row, 0)
    return row, op.flag("trans") * collectives.TRANSPOSED | count, description(op, SHARED, 16, flags)


@instruction("ldmatrix", stops=True)
def load_matrices(op: Operation) -> None:
    count, shape = min(len(op.items(0)), 4), op.choice(("m8n8", "m8n16", "m16n16"))
    op.choice((f"x{count // 2 if shape == 'm16n16' else count}",))
    if shape == "m8n8":
        handler = collectives.load_matrices
        op.choice(("b16",))
    else:
        packing = op.choice(("b4x16_p64", "b6x16_p32")) if op.choice(("b8", "b8x16")) == "b8x16" else "b8"
        handler = byte_matrices.LOADS[int(packing[1])]
        if ("trans" in op.modifiers) != (shape == "m16n16"):
            raise op.instruction.unsupported("of the shapes for bytes, .m16n16 and no other is transposed")
    address, variant, access = _matrix_access(op, op.operands[1], count, READS)
    whole_warp(op, routine(handler), variant, [address], access)
    op.result(*op.function.results(*range(1, 1 + count)))


@instruction("stmatrix", stops=True)
def store_matrices(op: Operation) -> None:
    count, has_bytes = min(len(op.items(1)), 4), op.choice(("m8n8", "m16n8")) == "m16n8"
    for modifier in (f"x{count}", *(("b8", "trans") if has_bytes else ("b16",))):
        op.choice((modifier,))
    address, variant, access = _matrix_access(op, op.operands[0], count, WRITES)
    handler = byte_matrices.store_bytes if has_bytes else collectives.store_matrices
    whole_warp(op, routine(handler), variant, [address, *words(op, 1)[:4]], access)


@instruction("movmatrix", stops=True)
def transpose(op: Operation) -> None:
    op.ignore(("m8n8", "trans", "b16"))
    whole_warp(op, routine(collectives.transpose), 0, op.sources(U32))
    op.result(*op.function.results(0))
