"""Finds lost updates in global memory, such as `y[i] += x` from two threads where an atomic was needed.

Threads take turns here, so such a sum would come out right in every schedule. Only stores to an address that the
kernel also loads from are watched, in a table that may forget one but never invents one.
"""

from ..addresses import REGION_BITS
from ..llvm.primitives import allocate
from ..llvm.records import Array, Bytes, size_of
from .memory import STAGED_OFFSET
from .races import OTHER_BLOCK, is_ordered, same_bytes, stamp_of
from .state import RACE, SIZE_MASK, Thread, Update, fault

TABLE_SIZE = 32749  # a prime, so that no stride crowds a few entries


def watch_update(thread: Thread, address: int, host: int, access: int, has_fences: bool) -> None:
    """Before a store whose value is staged. Blocks of a kernel with fences may have agreed on an order."""
    machine = thread.machine
    if not machine.watch_shared or address >> REGION_BITS <= 0 or host == machine.stray:
        return
    if same_bytes(Bytes(host), Bytes(thread.address + STAGED_OFFSET), 0, access & SIZE_MASK):
        return
    if not machine.updates.address:
        machine.updates = Array[Update](allocate(TABLE_SIZE * size_of(Update)))
        if not machine.updates.address:
            return
    earlier = machine.updates[address % TABLE_SIZE]
    if earlier.target == address:
        if earlier.block != thread.block.number:
            if not has_fences:
                fault(thread, RACE, access, address, earlier.stamp | OTHER_BLOCK)
        elif not is_ordered(thread, earlier.stamp):
            fault(thread, RACE, access, address, earlier.stamp)
    earlier.target = address
    earlier.block = thread.block.number
    earlier.stamp = stamp_of(thread, access)
