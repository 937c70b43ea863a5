"""The one table of the memory that a device's kernels can reach: the checker's buffers, and what host code asks for."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from contract.devices.device import Buffer

NEARBY = 4096
"""A pointer this close to an allocation is within its guards, and so is no other's."""
MOST_RESTING = 64


@dataclass(eq=False)
class Allocation:
    name: str
    address: int
    """As kernels see it."""
    size: int
    buffer: "Buffer | None" = None
    """None in a rehearsal."""
    host_address: int | None = None


class Allocations:
    def __init__(self) -> None:
        self._slots: list[Allocation | None] = []
        self._slot_of: dict[Allocation, int] = {}
        self._resting: deque[int] = deque(maxlen=MOST_RESTING)
        """Slots freed of late. They stay empty for a while, so that a use after free finds nothing."""

    def __iter__(self) -> Iterator[Allocation]:
        return iter(list(self._slot_of))  # a copy, since the garbage collector may free a tensor meanwhile

    def by_slot(self) -> list[Allocation | None]:
        return list(self._slots)

    def free_slot(self) -> int:
        empty = (slot for slot, held in enumerate(self._slots) if held is None and slot not in self._resting)
        return next(empty, len(self._slots))

    def add(self, allocation: Allocation, slot: int) -> Allocation:
        self._slots += [None] * (slot + 1 - len(self._slots))
        self._slots[slot], self._slot_of[allocation] = allocation, slot
        return allocation

    def remove(self, allocation: Allocation) -> None:
        slot = self._slot_of.pop(allocation)
        self._slots[slot] = None
        self._resting.append(slot)

    def end_call(self) -> None:
        self._resting.clear()

    def find(self, pointer: int) -> tuple[Allocation, int] | None:
        """The allocation that a pointer of the device or of the host lies in or near, and the offset."""
        near = None
        for each in self:
            for start in (each.address, each.host_address):
                if start is not None and -NEARBY <= pointer - start <= each.size + NEARBY:
                    if 0 <= pointer - start < each.size:
                        return each, pointer - start
                    near = near or (each, pointer - start)
        return near
