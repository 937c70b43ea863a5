"""Basic blocks, and how registers are used across them: which are live, and whose NaN bits nothing reads."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .syntax import Body, Group, Instruction, Label, Register

_ENDS_BLOCK = {"bra", "brx", "ret", "exit", "trap"}


@dataclass(eq=False)
class BasicBlock:
    index: int
    labels: list[Label] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)


def branch_targets(instruction: Instruction) -> list[Label]:
    if instruction.name not in ("bra", "brx"):
        return []
    target = instruction.operands[-1] if instruction.operands else None
    targets = target.items if isinstance(target, Group) else (target,)
    labels = [item for item in targets if isinstance(item, Label)]
    if len(labels) != len(targets):
        raise instruction.unsupported("its target is not a label")
    return labels


def basic_blocks(body: Body) -> list[BasicBlock]:
    """Splits at branches and at the labels they use; debug information adds many others."""
    used = {label for item in body if isinstance(item, Instruction) for label in branch_targets(item)}
    blocks = [BasicBlock(0)]
    for item in body:
        if isinstance(item, Instruction):
            blocks[-1].instructions.append(item)
            if item.name in _ENDS_BLOCK:
                blocks.append(BasicBlock(len(blocks)))
        elif item in used:
            if blocks[-1].instructions:
                blocks.append(BasicBlock(len(blocks)))
            blocks[-1].labels.append(item)

    block_at = {label: block for block in blocks for label in block.labels}
    for block in blocks[:-1]:
        last = block.instructions[-1]
        block.successors = [block_at[label] for label in branch_targets(last)]
        if last.name not in _ENDS_BLOCK or last.guard is not None:
            block.successors.append(blocks[block.index + 1])
    return blocks


def blocks_in_loops(blocks: list[BasicBlock]) -> set[BasicBlock]:
    """Every block that a backward branch spans. That includes all blocks on a cycle."""
    return {
        spanned for block in blocks for target in block.successors for spanned in blocks[target.index : block.index + 1]
    }


def _step_back(live: set[Register], instruction: Instruction) -> None:
    if instruction.guard is None:
        live.difference_update(instruction.written())
    live.update(instruction.read())


def live_out(blocks: list[BasicBlock]) -> dict[BasicBlock, set[Register]]:
    needs: dict[BasicBlock, set[Register]] = {}
    defines: dict[BasicBlock, set[Register]] = {}
    for block in blocks:
        needs[block] = set()
        for instruction in reversed(block.instructions):
            _step_back(needs[block], instruction)
        defines[block] = {r for item in block.instructions if item.guard is None for r in item.written()}

    after: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = set().union(*(needs[successor] for successor in block.successors))
            if len(live) != len(after[block]):
                after[block] = live
                needs[block] |= live - defines[block]
                changed = True
    return after


def live_across(blocks: list[BasicBlock], suspends: Callable[[Instruction], bool]) -> set[Register]:
    """Registers whose value must outlast a suspension of the thread, or that may be read before any write."""
    kept: set[Register] = set()
    for block, live in live_out(blocks).items():
        for instruction in reversed(block.instructions):
            if suspends(instruction):
                kept |= live.difference(instruction.written()) if instruction.guard is None else live
            _step_back(live, instruction)
        if block.index == 0:
            kept |= live
    return kept


_ARITHMETIC = {"add", "sub", "mul", "fma", "mad", "div", "min", "max", "setp", "ex2", "rcp", "sqrt", "rsqrt"}
_NARROW_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "e4m3x2"}


def _ignores_nan_bits(instruction: Instruction) -> bool:
    if instruction.modifiers[-1:] != ("f32",):
        return False
    if instruction.name == "cvt":
        return not _NARROW_FLOATS.isdisjoint(instruction.modifiers)
    return instruction.name in _ARITHMETIC


def unseen_nans(blocks: list[BasicBlock]) -> set[Register]:
    """Finds the f32 results whose NaN need not be made the GPU's own, because nothing looks at its bits."""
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
