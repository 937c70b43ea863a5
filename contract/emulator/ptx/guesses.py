"""Marks the plain load that starts a compare-and-swap loop, so that it is not reported as racing with the swaps.

Its value is only a guess, which the swap checks. CUDA's own headers build atomics this way.
"""

from dataclasses import replace

from .flow import BasicBlock
from .syntax import Instruction, Register, registers_in

_PLAIN_LOADS = {f"ld{space}.{kind}{bits}" for space in ("", ".shared") for kind in "busf" for bits in (16, 32, 64)}


def mark_guesses(blocks: list[BasicBlock]) -> None:
    instructions = [instruction for block in blocks for instruction in block.instructions]
    swaps = [item for item in instructions if item.name == "atom" and "cas" in item.modifiers]
    expected = {register for swap in swaps for operand in swap.operands[2:3] for register in registers_in(operand)}
    if not expected:
        return
    copies = [item for item in instructions if item.name == "mov"]
    while more := {r for item in copies if not expected.isdisjoint(item.written()) for r in item.read()} - expected:
        expected |= more
    for block in blocks:
        block.instructions = [_marked(instruction, expected) for instruction in block.instructions]


def _marked(item: Instruction, expected: set[Register]) -> Instruction:
    if item.opcode in _PLAIN_LOADS and not expected.isdisjoint(item.written()):
        return replace(item, modifiers=("relaxed", *item.modifiers))
    return item
