"""Does what ptxas does to approximate instructions before it fuses anything.

It expands a fast division into a reciprocal and a multiply, which may then be fused with an add. And where it knows
the argument of an approximation, it computes the correctly rounded result instead of asking the hardware.
"""

from collections import Counter
from dataclasses import replace

from .flow import BasicBlock
from .syntax import Immediate, Instruction, Operand, Register

_PURE = {"mov", "cvt", "neg", "abs", "add", "sub", "mul", "fma", "min", "max", "divisor_scale"}


def rewrite_approximations(blocks: list[BasicBlock]) -> None:
    for block in blocks:
        block.instructions = [new for old in block.instructions for new in _expanded(old)]
    writes = Counter(register for block in blocks for item in block.instructions for register in item.written())
    constants: set[Operand] = set()
    for block in blocks:
        for index, item in enumerate(block.instructions):
            is_approximate = "approx" in item.modifiers and item.name not in _PURE
            if not (is_approximate or item.name in _PURE):
                continue
            if all(isinstance(source, Immediate) or source in constants for source in item.operands[1:]):
                constants.update(register for register in item.written() if writes[register] == 1)
                if is_approximate:
                    block.instructions[index] = replace(item, modifiers=(*item.modifiers, "constant"))


def _expanded(division: Instruction) -> list[Instruction]:
    if division.opcode.replace(".ftz", "") not in ("div.approx.f32", "div.full.f32") or len(division.operands) != 3:
        return [division]
    result, dividend, divisor = division.operands
    single = ("ftz", "f32") if "ftz" in division.modifiers else ("f32",)
    steps = []

    def step(name: str, modifiers: tuple[str, ...], *sources: Operand) -> Register:
        temporary = Register(name, 32)
        steps.append(Instruction(name, modifiers, (temporary, *sources), division.location))
        return temporary

    if division.opcode != "div.approx.ftz.f32":
        scale = step("divisor_scale", division.modifiers, divisor)
        dividend, divisor = (step("mul", ("rn", *single), operand, scale) for operand in (dividend, divisor))
    reciprocal = step("rcp", ("approx", "ftz", "f32"), divisor)
    return [*steps, replace(division, name="mul", modifiers=single, operands=(result, dividend, reciprocal))]
