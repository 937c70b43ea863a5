"""Finds two races in global memory that no schedule would show: lost updates and early handovers.

A lost update is `y[i] += x` from two threads where an atomic was needed. Threads take turns here, so such a sum would
come out right. Only stores to an address that the kernel also loads from are watched.

A handover is data that one block leaves for another, as in a split-K whose last block adds up the parts. A block runs
to its end here and its writes are visible at once. On a GPU a write is safe to read only if a fence, and for another
warp's write a barrier, came between it and the atomic or volatile write that signals it.

Each keeps a table of writes, which may forget one but never invents one.
"""

from ..addresses import REGION_BITS
from ..llvm.native import allocate_unset, fill
from ..llvm.structs import Array, Bytes, size_of
from .clocks import TIME_SHIFT, agent_of, is_ordered, stamp_of
from .memory import STAGED_OFFSET
from .shared_races import same_bytes
from .state import LANES, RACE, RACE_OF_BLOCKS, SIZE_MASK, Thread, Update, Warp, fault, thread_at

TABLE_SIZE = 32749  # a prime, so that no stride crowds a few entries
TABLE_BYTES = TABLE_SIZE * size_of(Update)
PART_SHIFT = 5  # a table is zeroed in parts, as they are needed, since most launches are small
PARTS = (TABLE_SIZE >> PART_SHIFT) + 1


def new_table(more_bytes: int) -> Array[Update]:
    """Null if there is no memory. A byte for each part follows it, and then so many more zeros."""
    table = allocate_unset(TABLE_BYTES + PARTS + more_bytes)
    if table:
        fill(table + TABLE_BYTES, 0, PARTS + more_bytes)
    return Array[Update](table)


def entry_for(table: Array[Update], address: int) -> Update:
    index = address % TABLE_SIZE
    is_zeroed = Bytes(table.address + TABLE_BYTES)
    if not is_zeroed[index >> PART_SHIFT]:
        is_zeroed[index >> PART_SHIFT] = 1
        first = index >> PART_SHIFT << PART_SHIFT
        fill(table[first].address, 0, min(1 << PART_SHIFT, TABLE_SIZE - first) * size_of(Update))
    return table[index]


def watch_update(thread: Thread, address: int, host: int, access: int, has_fences: bool) -> None:
    """Before a store whose value is staged. Blocks of a kernel with fences may have agreed on an order."""
    machine = thread.machine
    if not machine.watch_shared or address >> REGION_BITS <= 0 or host == machine.stray:
        return
    if same_bytes(Bytes(host), Bytes(thread.address + STAGED_OFFSET), 0, access & SIZE_MASK):
        return
    if not machine.updates.address:
        machine.updates = new_table(0)
        if not machine.updates.address:
            return
    earlier = entry_for(machine.updates, address)
    if earlier.target == address:
        if earlier.cluster != thread.cluster.number:
            if not has_fences:
                fault(thread, RACE_OF_BLOCKS, access, address, earlier.stamp)
        elif not is_ordered(thread, earlier.stamp):
            fault(thread, RACE, access, address, earlier.stamp)
    earlier.target = address
    earlier.cluster = thread.cluster.number
    earlier.stamp = stamp_of(thread, access)


WATCHED_BLOCKS = 4096


def is_watched(thread: Thread, address: int) -> bool:
    """Handovers are watched only where a cluster is one block."""
    machine = thread.machine
    if not machine.watch_shared or address >> REGION_BITS <= 0 or machine.cluster_size > 1:
        return False
    if not machine.handovers.address:
        blocks = min(machine.grid_x * machine.grid_y * machine.grid_z, WATCHED_BLOCKS)
        machine.handovers = new_table(8 * machine.warp_count * blocks)
    return machine.handovers.address != 0


def released_by(thread: Thread, block: int) -> Array[int]:
    """For each warp of a block, the time before which its writes are released; 0 until the block signals."""
    machine = thread.machine
    return Array[int](machine.handovers.address + TABLE_BYTES + PARTS + 8 * machine.warp_count * block)


def note_write(thread: Thread, address: int, host: int, access: int) -> None:
    """Before a plain store whose value is staged."""
    if not is_watched(thread, address) or host == thread.machine.stray:
        return
    write = entry_for(thread.machine.handovers, address)
    is_change = not same_bytes(Bytes(host), Bytes(thread.address + STAGED_OFFSET), 0, access & SIZE_MASK)
    write.target = address if is_change and thread.cluster.number < WATCHED_BLOCKS else 0
    write.cluster = thread.cluster.number
    write.stamp = stamp_of(thread, access)


def note_signal(thread: Thread, address: int) -> None:
    """An atomic or volatile write."""
    block = thread.block
    cluster = thread.cluster
    if not is_watched(thread, address) or cluster.number >= WATCHED_BLOCKS:
        return
    if thread.warp.signal_time == cluster.clock and thread.warp.signal_turn == thread.machine.turn:
        return  # another of its lanes has just said the same
    thread.warp.signal_time = cluster.clock
    thread.warp.signal_turn = thread.machine.turn
    released = released_by(thread, cluster.number)
    for index in range(thread.machine.warp_count):
        known = cluster.clock if index == thread.warp.index else max(block.barrier_time, thread.warp.knows[index])
        released[index] = max(released[index], max(1, min(known, cluster.fence_time)))


def check_reads(warp: Warp, lanes: int, access: int) -> None:
    """The addresses are in the launch's `addresses`. Without a table, nothing has been written yet."""
    machine = warp.machine
    for position in range(LANES if machine.handovers.address else 0):
        lane = machine.lane_order[position]
        if lanes >> lane & 1:
            check_read(thread_at(warp, lane), machine.addresses[lane], access)


def check_read(thread: Thread, address: int, access: int) -> None:
    if not is_watched(thread, address):
        return
    write = entry_for(thread.machine.handovers, address)
    if write.target == address and write.cluster != thread.cluster.number:
        released = released_by(thread, write.cluster)[agent_of(write.stamp)]
        if released and write.stamp >> TIME_SHIFT >= released:
            fault(thread, RACE_OF_BLOCKS, access, address, write.stamp)
