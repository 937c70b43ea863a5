"""Finds races in shared memory, and reads of what no thread has written.

Each cell of shared memory keeps the stamps of its last write and of two reads. Two accesses race unless something
ordered them in between (see `clocks`).

Each 16 bytes of shared memory, a granule, start as one cell. A narrower access halves the granule's cells until they
fit it, so a wide access checks few cells even where another part of its variable is used a byte at a time. Cells of one
width lie together, the widest first.
"""

from ..llvm.native import copy, inline, lowest_bit
from ..llvm.structs import Array, Bytes, Words, size_of
from .clocks import (
    AGREED,
    COPIED,
    ENGINE,
    IN_FLIGHT,
    TIME_SHIFT,
    WAS_STRONG,
    agent_of,
    is_fenced,
    is_finished_read,
    is_ordered,
    stamp_of,
)
from .state import (
    ASYNC,
    DATA,
    LANES,
    RACE,
    READS,
    SIZE_MASK,
    TARGETS,
    UNFENCED,
    UNWRITTEN,
    Cell,
    LaunchState,
    Thread,
    ThreadBlock,
    copies_at,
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
    split(block, place, before, after)
    return after


@inline
def split(block: ThreadBlock, place: int, before: int, after: int) -> None:
    wide = cells_at(block, place & -GRANULE, before)
    narrow = cells_at(block, place & -GRANULE, after)
    for index in range(1 << after):
        copy(narrow[index].address, wide[index >> after - before].address, size_of(Cell))
    block.halvings[place >> GRANULE_SHIFT] = after


@inline
def make_whole(block: ThreadBlock, place: int, write: int) -> None:
    """For a granule whose past can no longer matter."""
    block.halvings[place >> GRANULE_SHIFT] = 0
    cell = block.cells[place >> GRANULE_SHIFT]
    cell.write = write
    cell.read = cell.other_read = 0


def watch_read(thread: Thread, block: ThreadBlock, place: int, address: int, access: int) -> None:
    halvings = halvings_for(block, place, access & SIZE_MASK)
    cells = cells_at(block, place, halvings)
    stamp = stamp_of(thread, access)
    for index in range((access & SIZE_MASK) >> GRANULE_SHIFT - halvings):
        cell = cells[index]
        write = cell.write
        if write >> TIME_SHIFT < thread.cluster.start_time:
            fault(thread, UNWRITTEN, access, address, 0)
        elif write & IN_FLIGHT or not (is_ordered(thread, write) or write & (AGREED | stamp & WAS_STRONG)):
            fault(thread, RACE, access, address, write)
        remember_read(thread, cell, stamp)


def remember_read(thread: Thread, cell: Cell, stamp: int) -> None:
    """Keeps an earlier read that this one does not follow, from another agent if there is one."""
    is_open = not is_ordered(thread, cell.read)
    if is_open and (agent_of(cell.read) != agent_of(stamp) or is_finished_read(thread, cell.other_read)):
        cell.other_read = cell.read
    cell.read = stamp


def watch_write(thread: Thread, block: ThreadBlock, place: int, address: int, access: int, value: Bytes) -> None:
    """`value` is about to be stored. An atomic has none, and counts as a change."""
    halvings = halvings_for(block, place, access & SIZE_MASK)
    cells = cells_at(block, place, halvings)
    shift = GRANULE_SHIFT - halvings
    stamp = stamp_of(thread, access)
    is_issue = access & ASYNC and access & READS  # a cp.async reads as it is issued, and only writes as it lands
    is_plain = is_issue or not access & READS
    if access & SIZE_MASK == GRANULE and is_plain and is_settled(block, cells, 1 << halvings):
        make_whole(block, place, stamp | IN_FLIGHT if is_issue else stamp)
        return
    for piece in range((access & SIZE_MASK) >> shift):
        cell = cells[piece]
        is_written = cell.write >> TIME_SHIFT >= thread.cluster.start_time
        if not is_written and access & READS and not is_issue:
            fault(thread, UNWRITTEN, access, address, 0)
        rival = rival_of_write(thread, cell, stamp, access)
        if is_issue and is_written and cell.write & IN_FLIGHT:
            is_same = is_on_its_way(
                thread, cell.write, address + (piece << shift), value.address + (piece << shift), 1 << shift
            )
            rival = rival if is_same else cell.write
        if rival and is_written and value.address and not cell.write & IN_FLIGHT:
            held = block.shared + place
            if same_bytes(Bytes(held), value, piece << shift, 1 << shift):
                # It changes nothing, so it conflicts only with a later change, as a read would.
                cell.write |= AGREED if rival == cell.write else 0
                remember_read(thread, cell, stamp)
                continue
        if rival:
            fault(thread, RACE, access, address, rival)
        cell.write = stamp | IN_FLIGHT if is_issue else stamp


def is_on_its_way(thread: Thread, stamp: int, address: int, value: int, count: int) -> bool:
    """Whether the stamped thread's copies to this address all bring these bytes. Copies land in any order."""
    warp = thread.cluster.warps[agent_of(stamp)]
    lane = stamp % LANES
    for index in range(warp.copy_count):
        entry = copies_at(warp, index)
        size = entry.access & SIZE_MASK
        offset = address - Words(entry.address + TARGETS)[lane]
        pending = Bytes(entry.address + DATA + lane * size + offset)
        if (
            entry.lanes >> lane & 1
            and offset >= 0
            and offset < size
            and not same_bytes(pending, Bytes(value), 0, count)
        ):
            return False
    return True


@inline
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
        if not access & ASYNC and cell.write >> TIME_SHIFT >= thread.cluster.start_time:
            return cell.write
    elif not (is_ordered(thread, cell.write) or cell.write & both_strong):
        return cell.write
    if not (is_finished_read(thread, cell.read) or cell.read & both_strong):
        return cell.read
    if not (is_finished_read(thread, cell.other_read) or cell.other_read & both_strong):
        return cell.other_read
    return 0


def watch_engine_write(thread: Thread, block: ThreadBlock, place: int, address: int, access: int, stamp: int) -> None:
    """A bulk copy that this thread starts writes a granule."""
    halvings = block.halvings[place >> GRANULE_SHIFT]
    cells = cells_at(block, place, halvings)
    for index in range(1 << halvings):
        rival = rival_of_write(thread, cells[index], stamp, access)
        if rival:
            fault(thread, RACE, access, address, rival)
    make_whole(block, place, stamp)


def watch_engine_read(thread: Thread, warps: int, place: int, address: int, access: int, stamp: int) -> None:
    """A bulk copy or a wgmma reads a granule, for this thread and its like in the warps that follow."""
    halvings = thread.block.halvings[place >> GRANULE_SHIFT]
    cells = cells_at(thread.block, place, halvings)
    for index in range(1 << halvings):
        cell = cells[index]
        if cell.write >> TIME_SHIFT < thread.cluster.start_time:
            fault(thread, UNWRITTEN, access, address, 0)
        else:
            for other in range(warps):
                reader = thread_at(thread.block.warps[thread.warp.index + other], thread.index % LANES)
                check_source(reader, cell.write, address, access)
        remember_read(thread, cell, stamp)


def check_source(thread: Thread, write: int, address: int, access: int) -> None:
    """Triton and CUTLASS put no proxy fence after a cp.async, so none is asked for there."""
    if write & IN_FLIGHT or not (is_ordered(thread, write) or write & AGREED):
        fault(thread, RACE, access, address, write)
    elif not (write & (ENGINE | COPIED) or is_fenced(thread, write)):
        fault(thread, UNFENCED, access, address, write)


def same_bytes(left: Bytes, right: Bytes, start: int, count: int) -> bool:
    differences = 0
    for index in range(start, start + count):
        differences |= left[index] ^ right[index]
    return differences == 0
