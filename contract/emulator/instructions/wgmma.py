"""Hopper's warpgroup matrix product, its groups and waits, and setmaxnreg."""

import re

from ..addresses import SHARED
from ..codegen.operation import Operation, description
from ..codegen.step import Meeting
from ..llvm.ir import BOOL, U32, U64, Value, unpack
from ..llvm.native import routine
from ..ptx.syntax import Group
from ..runtime import warpgroups
from ..runtime.state import ALL_LANES, READS, WARPGROUP
from ..runtime.waits import resize_registers
from ..runtime.warpgroup_products import OPERAND_BITS, WarpgroupProduct
from .products import whole_warp, words
from .table import instruction

_SHAPE = re.compile(r"m64n(\d+)k(\d+)")


def _number(op: Operation, index: int) -> int:
    value = op.literal(index)
    if value is None:
        raise op.instruction.unsupported("a constant was expected")
    return value


@instruction("wgmma", having=("mma_async",), stops=True)
def multiply(op: Operation) -> None:
    op.ignore(("mma_async", "sync", "aligned"))
    if "sp" in op.modifiers or "b1" in op.modifiers:
        raise op.instruction.unsupported("sparse and 1-bit products are not emulated")
    shape = _SHAPE.fullmatch(op.option([word for word in op.modifiers if _SHAPE.fullmatch(word)]))
    d, a, b = (op.choice(types) for types in (("f32", "f16", "s32"), OPERAND_BITS, OPERAND_BITS))
    product, sums = WarpgroupProduct(a, b, d, op.flag("satfinite")), words(op, 0)
    n = len(sums) * (4 if d == "f16" else 2)
    fits = n % 8 == 0 and n // 8 <= warpgroups.MAX_COLUMN_GROUPS
    if not (shape and product.exists and fits and (int(shape[1]), int(shape[2])) == (n, product.depth)):
        raise op.instruction.unsupported("this shape and these types are not emulated together")

    in_shared = not isinstance(op.operands[1], Group)
    options = [_number(op, index) for index in range(4, len(op.operands))]
    signs, transposes = options[:2], options[2:]  # an a in registers has no transpose
    variant = n // 8 | warpgroups.A_IN_SHARED * in_shared | warpgroups.NEGATED * (signs.count(-1) == 1)
    variant |= warpgroups.A_TRANSPOSED * any(transposes[:-1]) | warpgroups.B_TRANSPOSED * any(transposes[-1:])

    rows: list[Value | None] = [None] * warpgroups.SUMS
    if in_shared:
        rows[warpgroups.A_DESCRIPTOR : warpgroups.B_DESCRIPTOR] = unpack(op.read(op.operands[1], U64), U32)
    else:
        rows[0], rows[1], rows[2], rows[3] = words(op, 1)
    rows[warpgroups.B_DESCRIPTOR : warpgroups.ARITHMETIC] = unpack(op.read(op.operands[2], U64), U32)
    rows[warpgroups.ARITHMETIC : warpgroups.ADDS_TO_SUMS] = unpack(op.code.address_of(product.routine()), U32)
    rows[warpgroups.ADDS_TO_SUMS] = op.read(op.operands[3], BOOL)
    entry = Meeting(WARPGROUP, routine(warpgroups.multiply_in_warpgroup), variant, description(op, SHARED, 16, READS))
    op.function.stop(entry, op.code.constant(U32, ALL_LANES), [*rows, *sums])
    op.result(*op.function.results(*range(warpgroups.SUMS, warpgroups.SUMS + len(sums))))


@instruction("wgmma", having=("commit_group", "wait_group"), stops=True)
def commit_or_wait(op: Operation) -> None:
    if op.choice(("commit_group", "wait_group")) == "commit_group":
        whole_warp(op, routine(warpgroups.commit_products), 0, ())
    else:
        whole_warp(op, routine(warpgroups.wait_for_products), _number(op, 0), ())


@instruction("wgmma")
def fence(op: Operation) -> None:
    """ptxas adds one wherever it is missing."""
    op.choice(("fence",))
    op.ignore(("sync", "aligned"))


@instruction("take_ticket")
def take_ticket(op: Operation) -> None:
    op.result(op.function.call(warpgroups.ticket_for, op.function.site()))


@instruction("check_ticket")
def check_ticket(op: Operation) -> None:
    ticket = op.read(op.operands[0], U64)
    op.function.call(warpgroups.check_ticket, ticket, op.function.site())


@instruction("setmaxnreg", stops=True)
def set_register_count(op: Operation) -> None:
    op.ignore(("inc", "dec", "sync", "aligned", "u32"))
    op.function.wait_until(resize_registers, _number(op, 0))
