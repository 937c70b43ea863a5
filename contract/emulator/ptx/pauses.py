"""Adds the points at which a thread lets others run, beyond barriers and warp instructions."""

from .flow import BasicBlock, blocks_in_loops
from .syntax import Immediate, Instruction, Register

_POLLING_LOADS = {"volatile", "relaxed", "acquire", "cv"}


def insert_pauses(blocks: list[BasicBlock]) -> None:
    looping = blocks_in_loops(blocks)
    used = {register for block in blocks for instruction in block.instructions for register in instruction.read()}
    for block in blocks:
        rewritten = []
        for instruction in block.instructions:
            where, guard = instruction.location, instruction.guard
            converge = Instruction("bar", ("warp", "sync"), (Immediate(0xFFFFFFFF),), where, guard)
            if _is_lockstep(instruction) or (block in looping and _may_poll(instruction, used)):
                rewritten += [Instruction("pause", (), (), where, guard), instruction]
            elif instruction.name == "wmma" and "mma" not in instruction.modifiers:
                # Each lane moves its own part of the tile, but the warp does so as one.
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
    return instruction.name in ("nanosleep", "membar", "fence")
