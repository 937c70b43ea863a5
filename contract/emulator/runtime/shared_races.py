"""Finds races in shared memory, and reads of what no thread has written.

Each block has a clock that ticks whenever threads synchronise. Each cell of shared memory keeps stamps (time, site
and thread) of its last write and of two reads. Two accesses race unless something ordered them in between: a
barrier, a __syncwarp, or a fence followed by a volatile or atomic read.

Each 16 bytes of shared memory, a granule, start as one cell. A narrower access halves the granule's cells until they
fit it, so a wide access checks few cells even where another part of its variable is used a byte at a time. Cells of one
width lie together, the widest first.
"""

from ..llvm.native import copy, lowest_bit
from ..llvm.structs import Array, Bytes, size_of
from .state import (
    ASYNC,
    LANES,
    RACE,
    READS,
    SITE_SHIFT,
    SIZE_MASK,
    STRONG,
    UNWRITTEN,
    Cell,
    LaunchState,
    Segment,
    Thread,
    ThreadBlock,
    Warp,
    fault,
    thread_at,
)

GRANULE_SHIFT = 4
GRANULE = 1 << GRANULE_SHIFT


def granules_of(machine: LaunchState) -> int:
    return machine.shared_bytes >> GRANULE_SHIFT if machine.watch_shared else 0


def cell_bytes(machine: LaunchState) -> int:
    return granules_of(machine) * (2 * GRANULE - 1) * size_of(Cell)


def cells_at(block: ThreadBlock, place: int, halvings: int) -> Array[Cell]:
    """From the cell of that width which holds this byte."""
    wider = (block.machine.shared_bytes >> GRANULE_SHIFT) * ((1 << halvings) - 1)
    return Array[Cell](block.cells[wider + (place >> GRANULE_SHIFT - halvings)].address)


def halvings_for(block: ThreadBlock, place: int, size: int) -> int:
    """Splits the granule as far as this access needs."""
    before = block.halvings[place >> GRANULE_SHIFT]
    if GRANULE >> before <= size:
        return before
    after = GRANULE_SHIFT - lowest_bit(size)
    wide = cells_at(block, place & -GRANULE, before)
    narrow = cells_at(block, place & -GRANULE, after)
    for index in range(1 << after):
        copy(narrow[index].address, wide[index >> after - before].address, size_of(Cell))
    block.halvings[place >> GRANULE_SHIFT] = after
    return after


def make_whole(block: ThreadBlock, place: int, write: int) -> None:
    """For a granule whose past can no longer matter."""
    block.halvings[place >> GRANULE_SHIFT] = 0
    cell = block.cells[place >> GRANULE_SHIFT]
    cell.write = write
    cell.read = cell.other_read = 0


THREAD_MASK = 0x3FF
WAS_STRONG = 1 << 10
IN_FLIGHT = 1 << 11  # a cp.async that has not been waited for
AGREED = 1 << 12  # several threads wrote this same value
OTHER_BLOCK = 1 << 13
STAMP_SITE_SHIFT, TIME_SHIFT = 14, 30


def tick(block: ThreadBlock) -> int:
    block.clock += 1
    return block.clock


def merge_clocks(into: Array[int], other: Array[int]) -> None:
    for index in range(LANES):
        into[index] = max(into[index], other[index])


def sync_lanes(warp: Warp, lanes: int, variant: int) -> None:
    """__syncwarp. With part of a warp, each lane learns what the others knew."""
    now = tick(warp.block)
    if lanes == warp.live:
        warp.sync_time = now
    elif warp.machine.watch_shared:
        known = thread_at(warp, lowest_bit(lanes)).knows
        for lane in range(LANES):
            if lanes >> lane & 1:
                merge_clocks(known, thread_at(warp, lane).knows)
                known[lane] = now
        for lane in range(LANES):
            if lanes >> lane & 1:
                merge_clocks(thread_at(warp, lane).knows, known)


def publish(thread: Thread) -> None:
    """A fence: what the warp has done so far is ordered before whatever follows a later `acquire`."""
    thread.warp.fence_time = thread.block.fence_time = tick(thread.block)


def acquire(thread: Thread) -> None:
    warp = thread.warp
    block = thread.block
    if warp.acquire_time < block.fence_time:
        warp.acquire_time = block.fence_time
        for index in range(thread.machine.warp_count):
            warp.knows[index] = max(warp.knows[index], block.warps[index].fence_time)


def is_ordered(thread: Thread, stamp: int) -> bool:
    """Whether the stamped access comes before what the thread does now, in every schedule."""
    time = stamp >> TIME_SHIFT
    other = stamp & THREAD_MASK
    if time < thread.block.barrier_time or other == thread.index:
        return True
    warp = thread.warp
    if other // LANES == warp.index and (time < warp.sync_time or time < thread.knows[other % LANES]):
        return True
    return time < warp.knows[other // LANES]


def is_finished_read(thread: Thread, stamp: int) -> bool:
    """A read is also over once its warp has met at a shuffle, vote or mma."""
    if is_ordered(thread, stamp):
        return True
    return (stamp & THREAD_MASK) // LANES == thread.warp.index and stamp >> TIME_SHIFT < thread.warp.meeting_time


def stamp_of(thread: Thread, access: int) -> int:
    strength = WAS_STRONG if access & STRONG else 0
    return thread.block.clock << TIME_SHIFT | access >> SITE_SHIFT << STAMP_SITE_SHIFT | strength | thread.index


def watch_read(thread: Thread, segment: Segment, offset: int, access: int) -> None:
    block = thread.block
    halvings = halvings_for(block, segment.offset + offset, access & SIZE_MASK)
    cells = cells_at(block, segment.offset + offset, halvings)
    stamp = stamp_of(thread, access)
    for index in range((access & SIZE_MASK) >> GRANULE_SHIFT - halvings):
        cell = cells[index]
        write = cell.write
        if write >> TIME_SHIFT < block.start_time:
            fault(thread, UNWRITTEN, access, segment.start + offset, 0)
        elif write & IN_FLIGHT or not (is_ordered(thread, write) or write & (AGREED | stamp & WAS_STRONG)):
            fault(thread, RACE, access, segment.start + offset, write)
        remember_read(thread, cell, stamp)


def remember_read(thread: Thread, cell: Cell, stamp: int) -> None:
    """Keeps an earlier read that this one does not follow, from another warp if there is one."""
    if not is_ordered(thread, cell.read):
        same_warp = (cell.read & THREAD_MASK) // LANES == thread.warp.index
        if not same_warp or is_finished_read(thread, cell.other_read):
            cell.other_read = cell.read
    cell.read = stamp


def watch_write(thread: Thread, segment: Segment, offset: int, access: int, value: Bytes) -> None:
    """`value` is about to be stored. An atomic has none, and counts as a change."""
    block = thread.block
    halvings = halvings_for(block, segment.offset + offset, access & SIZE_MASK)
    cells = cells_at(block, segment.offset + offset, halvings)
    shift = GRANULE_SHIFT - halvings
    stamp = stamp_of(thread, access)
    is_issue = access & ASYNC and access & READS  # a cp.async reads as it is issued, and only writes as it lands
    is_plain = is_issue or not access & READS
    if access & SIZE_MASK == GRANULE and is_plain and is_settled(block, cells, 1 << halvings):
        make_whole(block, segment.offset + offset, stamp | IN_FLIGHT if is_issue else stamp)
        return
    for piece in range((access & SIZE_MASK) >> shift):
        cell = cells[piece]
        is_written = cell.write >> TIME_SHIFT >= block.start_time
        if not is_written and access & READS and not is_issue:
            fault(thread, UNWRITTEN, access, segment.start + offset, 0)
        rival = rival_of_write(thread, cell, stamp, access)
        if rival and is_written and value.address and not cell.write & IN_FLIGHT:
            held = block.shared + segment.offset + offset
            if same_bytes(Bytes(held), value, piece << shift, 1 << shift):
                # It changes nothing, so it conflicts only with a later change, as a read would.
                cell.write |= AGREED if rival == cell.write else 0
                remember_read(thread, cell, stamp)
                continue
        if rival:
            fault(thread, RACE, access, segment.start + offset, rival)
        cell.write = stamp | IN_FLIGHT if is_issue else stamp


def is_settled(block: ThreadBlock, cells: Array[Cell], count: int) -> bool:
    """Whether every access to these cells was over before the last barrier, so that none can race with any to come."""
    latest = 0
    for index in range(count):
        cell = cells[index]
        if cell.write & IN_FLIGHT:
            return False
        latest = max(max(latest, cell.write), max(cell.read, cell.other_read))
    return latest >> TIME_SHIFT < block.barrier_time


def rival_of_write(thread: Thread, cell: Cell, stamp: int, access: int) -> int:
    """The stamp of an access that this write is not ordered after, or 0."""
    both_strong = stamp & WAS_STRONG
    if cell.write & IN_FLIGHT:
        if not access & ASYNC and cell.write >> TIME_SHIFT >= thread.block.start_time:
            return cell.write
    elif not (is_ordered(thread, cell.write) or cell.write & both_strong):
        return cell.write
    if not (is_finished_read(thread, cell.read) or cell.read & both_strong):
        return cell.read
    if not (is_finished_read(thread, cell.other_read) or cell.other_read & both_strong):
        return cell.other_read
    return 0


def same_bytes(left: Bytes, right: Bytes, start: int, count: int) -> bool:
    differences = 0
    for index in range(start, start + count):
        differences |= left[index] ^ right[index]
    return differences == 0
