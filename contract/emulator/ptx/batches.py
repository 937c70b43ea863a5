"""Joins neighbouring mma instructions into one, so that the warp stops once for all of them.

A batch's first operand lists every result, and each product's a, b and c follow. A c that is the result of an
earlier product in the batch is replaced by that product's number.
"""

from dataclasses import replace

from .flow import BasicBlock
from .syntax import Group, Immediate, Instruction, Operand, registers_in

MAX_BATCH = 8


def batch_products(blocks: list[BasicBlock]) -> None:
    for block in blocks:
        joined: list[Instruction] = []
        for instruction in block.instructions:
            if joined and (batch := _extended(joined[-1], instruction)):
                joined[-1] = batch
            else:
                joined.append(instruction)
        block.instructions = joined


def _extended(batch: Instruction, product: Instruction) -> Instruction | None:
    if product.name != "mma" or product.opcode != batch.opcode or (batch.guard, product.guard) != (None, None):
        return None
    count = len(batch.operands) // 3
    if count in (0, MAX_BATCH) or len(product.operands) != 4:
        return None
    results, (d, a, b, c) = batch.operands[0], product.operands
    if not isinstance(results, Group) or not isinstance(d, Group) or len(results.items) != count * len(d.items):
        return None
    width = len(d.items)
    source: Operand = c
    for number in range(count):
        earlier = results.items[number * width : (number + 1) * width]
        if Group(earlier) == c:
            source = Immediate(number)
        elif not set(earlier).isdisjoint(registers_in(c)):
            return None
    if not set(results.items).isdisjoint(registers_in(Group((a, b)))):
        return None
    return replace(batch, operands=(Group(results.items + d.items), *batch.operands[1:], a, b, source))
