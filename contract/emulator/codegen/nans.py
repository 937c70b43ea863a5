"""Finds the f32 results whose NaN need not be made the GPU's own, because nothing looks at its bits."""

from ..ptx.flow import BasicBlock
from ..ptx.syntax import Instruction, Register

_ARITHMETIC = {"add", "sub", "mul", "fma", "mad", "div", "min", "max", "setp", "ex2", "rcp", "sqrt", "rsqrt"}
_NARROW_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "e4m3x2"}


def _ignores_nan_bits(instruction: Instruction) -> bool:
    if instruction.modifiers[-1:] != ("f32",):
        return False
    if instruction.name == "cvt":
        return not _NARROW_FLOATS.isdisjoint(instruction.modifiers)
    return instruction.name in _ARITHMETIC


def unseen_nans(blocks: list[BasicBlock]) -> set[Register]:
    everything: set[Register] = set()
    copied_from: dict[Register, list[Register]] = {}
    pending: list[Register] = []
    for block in blocks:
        for instruction in block.instructions:
            everything.update(instruction.written())
            if instruction.name in ("mov", "selp"):
                for register in instruction.written():
                    copied_from.setdefault(register, []).extend(instruction.read())
            elif not _ignores_nan_bits(instruction):
                pending += instruction.read()
    while pending:
        register = pending.pop()
        everything.discard(register)
        pending += copied_from.pop(register, [])
    return everything
