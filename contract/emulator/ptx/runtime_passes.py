"""The rewrites that the runtime needs: where threads pause, and which loads may race."""

from dataclasses import replace

from .flow import BasicBlock, blocks_in_loops
from .syntax import Immediate, Instruction, Register, registers_in

_POLLING_LOADS = {"volatile", "relaxed", "acquire", "cv"}
_FENCES = {"release", "acq_rel", "sc", "membar", "fence"}
_OWN_ORDERING = {"mbarrier", "mbarrier_init", "barrier", "proxy", "tensormap", "wgmma"}


def insert_pauses(blocks: list[BasicBlock]) -> None:
    """Adds the points at which a thread lets others run, beyond barriers and warp instructions."""
    looping = blocks_in_loops(blocks)
    used = {register for block in blocks for instruction in block.instructions for register in instruction.read()}
    for block in blocks:
        rewritten = []
        for instruction in block.instructions:
            where, guard = instruction.location, instruction.guard
            converge = Instruction("bar", ("warp", "sync"), (Immediate(0xFFFFFFFF),), where, guard)
            if _is_lockstep(instruction) or (block in looping and _may_poll(instruction, used)):
                rewritten += [Instruction("pause", (), (), where, guard), instruction]
            elif _is_moved_by_warp(instruction):
                rewritten += [converge, instruction, converge]
            else:
                rewritten.append(instruction)
        block.instructions = rewritten


def may_await_blocks(instructions: list[Instruction]) -> bool:
    """Whether the kernel may learn how far another block has come, from a counter or a flag in global memory."""
    used = {register for instruction in instructions for register in instruction.read()}
    return any(
        (item.name == "atom" or (item.name == "ld" and not _POLLING_LOADS.isdisjoint(item.modifiers)))
        and not any(modifier.startswith(("shared", "local")) for modifier in item.modifiers)
        and not used.isdisjoint(item.written())
        for item in instructions
    )


def _is_moved_by_warp(instruction: Instruction) -> bool:
    """Each lane moves its own part of a tile or a tensor map, but the warp does so as one."""
    return (
        instruction.name == "wmma" and "mma" not in instruction.modifiers
    ) or "cp_fenceproxy" in instruction.modifiers


def is_fence(instruction: Instruction) -> bool:
    """Whether it orders ordinary accesses for a later flag or counter. mbarriers and proxy fences do not."""
    words = {instruction.name, *instruction.modifiers}
    return not words.isdisjoint(_FENCES) and words.isdisjoint(_OWN_ORDERING)


def _is_lockstep(instruction: Instruction) -> bool:
    """Older code passes values through volatile shared memory, and counts on a warp's lanes keeping step."""
    return "volatile" in instruction.modifiers and not {"global", "local"} & set(instruction.modifiers)


def _may_poll(instruction: Instruction, used: set[Register]) -> bool:
    """Whether a loop around this instruction may be waiting for another thread."""
    modifiers = set(instruction.modifiers)
    if instruction.name == "atom":
        only_reads = instruction.operands[-1:] == (Immediate(0),)
        return (only_reads or bool(modifiers & {"cas", "exch"})) and not used.isdisjoint(instruction.written())
    if instruction.name == "ld":
        return bool(modifiers & _POLLING_LOADS)
    return instruction.name == "nanosleep" or (instruction.name in ("membar", "fence") and is_fence(instruction))


_PLAIN_LOADS = {f"ld{space}.{kind}{bits}" for space in ("", ".shared") for kind in "busf" for bits in (16, 32, 64)}


def mark_guesses(blocks: list[BasicBlock]) -> None:
    """Marks the plain load that starts a compare-and-swap loop, so that it is not reported as racing with the swaps.

    Its value is only a guess, which the swap checks. CUDA's own headers build atomics this way.
    """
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
