"""The order in which blocks, warps and lanes run."""

from ..llvm.records import Words
from .state import Machine

IN_ORDER, REVERSED = 0, 1


def arrange(machine: Machine, order: Words, count: int) -> None:
    """Fills `order` with the numbers below `count`."""
    for index in range(count):
        order[index] = count - 1 - index if machine.schedule == REVERSED else index
        if machine.schedule != IN_ORDER and machine.schedule != REVERSED:
            other = random_below(machine, index + 1)
            order[index] = order[other]
            order[other] = index


def random_below(machine: Machine, bound: int) -> int:
    machine.random = machine.random * 6364136223846793005 + 1442695040888963407  # Knuth's 64-bit generator
    return (machine.random >> 33 & 0x7FFFFFFF) * bound >> 31
