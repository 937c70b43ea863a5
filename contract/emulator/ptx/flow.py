"""Basic blocks, and how registers are used across them: which are live, and whose NaN bits nothing reads."""

import heapq
from collections import Counter
from dataclasses import dataclass, field

from .syntax import Body, Group, Instruction, Label, Register

_ENDS_BLOCK = {"bra", "brx", "ret", "exit", "trap"}


@dataclass(eq=False)
class BasicBlock:
    index: int
    labels: list[Label] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)
    falls_through: bool = False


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
            block.falls_through = True
    return blocks


def in_running_order(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Each after those that lead to it, loops aside. A compiler often puts a rare branch after its join."""
    ahead: dict[BasicBlock, list[BasicBlock]] = {blocks[0]: []}
    path = {blocks[0]: iter(blocks[0].successors)}
    while path:
        block, successors = next(reversed(path.items()))
        if (successor := next(successors, None)) is None:
            del path[block]
        elif successor not in path:
            ahead[block].append(successor)
            if successor not in ahead:
                ahead[successor], path[successor] = [], iter(successor.successors)
    awaited = Counter(successor for successors in ahead.values() for successor in successors)
    ordered, ready = [], [0]
    while ready:
        ordered.append(blocks[heapq.heappop(ready)])
        for successor in ahead[ordered[-1]]:
            awaited[successor] -= 1
            if not awaited[successor]:
                heapq.heappush(ready, successor.index)
    return ordered + [block for block in blocks if block not in ahead]


def blocks_in_loops(blocks: list[BasicBlock]) -> set[BasicBlock]:
    """Every block that a backward branch spans. That includes all blocks on a cycle."""
    return {
        spanned for block in blocks for target in block.successors for spanned in blocks[target.index : block.index + 1]
    }


def _step_back(live: set[Register], instruction: Instruction) -> None:
    if instruction.guard is None:
        live.difference_update(instruction.written())
    live.update(instruction.read())


def live_registers(blocks: list[BasicBlock]) -> tuple[dict[BasicBlock, set[Register]], dict[BasicBlock, set[Register]]]:
    """At the start of each block, and at its end."""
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
    return needs, after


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
