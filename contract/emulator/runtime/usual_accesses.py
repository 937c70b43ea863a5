"""Watches those of a warp's accesses to shared memory that are plainly in order, in short loops.

Each function returns the lanes that it has dealt with. It leaves the others untouched for `shared_races`, which has the
whole rule and makes the reports. The lanes' places in the block are in the launch's `places`.

Most often a whole warp touches what was finished with before the last barrier. The shortest loops take only that.
"""

from ..llvm.native import copy, inline, lowest_bit
from ..llvm.rows import repeated_words
from ..llvm.structs import size_of
from .clocks import AUTHOR_MASK, IN_FLIGHT, TIME_SHIFT, agent_of, is_before_meeting, is_ordered_in, stamp_for
from .shared_races import GRANULE_SHIFT, cells_at, is_settled, make_whole, split
from .state import ALL_LANES, ASYNC, IN_ORDER, LANES, READS, Cell, Warp


@inline
def watch_usual_reads(warp: Warp, lanes: int, first_stamp: int, size: int) -> int:
    block = warp.block
    if warp.partial_sync_time > block.barrier_time:
        return 0
    places = warp.machine.places
    wanted = GRANULE_SHIFT - lowest_bit(size)
    cells = cells_at(block, 0, wanted)
    all_halvings = block.halvings
    start = warp.cluster.start_time << TIME_SHIFT
    barrier = block.barrier_time << TIME_SHIFT
    first_thread = warp.number * LANES
    # Of neighbours that read one place, the first and the last stand for all: a cell keeps only two reads.
    follows = repeated_words(places.address) & lanes & lanes << 1
    between = follows & follows >> 1
    left = lanes & ~between
    if left == ALL_LANES:
        left &= -1 << read_after_barrier(warp, first_stamp, size)
    unusual = 0
    while left:
        lane = lowest_bit(left)
        left &= left - 1
        place = places[lane]
        halvings = all_halvings[place >> GRANULE_SHIFT]
        if halvings == wanted:
            unusual |= (
                not is_read(warp, cells[place // size], first_thread + lane, first_stamp + lane, start, barrier)
            ) << lane
            continue
        if halvings < wanted:
            split(block, place, halvings, wanted)
            halvings = wanted
        pieces = cells_at(block, place, halvings)
        for index in range(1 << halvings - wanted):
            if not is_read(warp, pieces[index], first_thread + lane, first_stamp + lane, start, barrier):
                unusual |= 1 << lane
    return lanes & ~(unusual | between) if unusual else lanes


@inline
def read_after_barrier(warp: Warp, first_stamp: int, size: int) -> int:
    """Returns the first lane that it leaves. Other warps may have read since the barrier."""
    block = warp.block
    places = warp.machine.places
    wanted = GRANULE_SHIFT - lowest_bit(size)
    cells = cells_at(block, 0, wanted)
    halvings = block.halvings
    start = warp.cluster.start_time << TIME_SHIFT
    barrier = block.barrier_time << TIME_SHIFT
    own = warp.number
    knows = warp.knows
    for lane in range(LANES):
        cell = cells[places[lane] // size]
        if halvings[places[lane] >> GRANULE_SHIFT] != wanted:
            return lane
        if cell.write < start or cell.write >= barrier or cell.write & IN_FLIGHT:
            return lane
        if cell.read >= barrier:
            reader = (cell.read & AUTHOR_MASK) // LANES
            if reader == own or cell.read >> TIME_SHIFT < knows[reader]:
                return lane
            cell.other_read = cell.read
        cell.read = first_stamp + lane
    return LANES


@inline
def is_read(warp: Warp, cell: Cell, thread: int, stamp: int, start: int, barrier: int) -> bool:
    write = cell.write
    if write < start or write & IN_FLIGHT or not is_over(warp, thread, write, barrier):
        return False
    read = cell.read
    if not is_over(warp, thread, read, barrier):
        other = cell.other_read
        if agent_of(read) != warp.number or is_over(warp, thread, other, barrier) or is_before_meeting(warp, other):
            cell.other_read = read
    cell.read = stamp
    return True


@inline
def is_over(warp: Warp, thread: int, stamp: int, barrier: int) -> bool:
    return stamp < barrier or is_ordered_in(warp, thread, stamp)


@inline
def watch_usual_writes(warp: Warp, lanes: int, access: int, size: int) -> int:
    """In the schedule's order, so that of lanes with one place the same one is first as in a turn of their own."""
    block = warp.block
    places = warp.machine.places
    order = warp.machine.lane_order
    wanted = GRANULE_SHIFT - lowest_bit(size)
    cells = cells_at(block, 0, wanted)
    all_halvings = block.halvings
    barrier = block.barrier_time << TIME_SHIFT
    first_thread = warp.number * LANES
    first_stamp = stamp_for(warp.cluster, access, warp.copies_for if warp.copies_for else first_thread)
    first_stamp |= IN_FLIGHT if access & READS else 0
    lane_mask = 0 if warp.copies_for else -1
    is_landing = access & ASYNC != 0 and not access & READS
    first = 0
    if lanes == ALL_LANES and warp.machine.schedule == IN_ORDER and not warp.copies_for:
        first = write_after_barrier(warp, first_stamp, is_landing, size)
    for position in range(first, LANES):
        lane = order[position]
        if not lanes >> lane & 1:
            continue
        place = places[lane]
        halvings = all_halvings[place >> GRANULE_SHIFT]
        cell = cells[place // size]
        if halvings < wanted:
            split(block, place, halvings, wanted)
        elif halvings > wanted:
            if wanted or not is_settled(block, cells_at(block, place, halvings), 1 << halvings):
                lanes &= ~(1 << lane)
                continue
            make_whole(block, place, 0)
        if is_free(warp, cell, first_thread + lane, barrier, is_landing):
            cell.write = first_stamp + (lane & lane_mask)
        else:
            lanes &= ~(1 << lane)
    return lanes


@inline
def write_after_barrier(warp: Warp, first_stamp: int, is_landing: bool, size: int) -> int:
    """Returns the first lane that it leaves. A copy that lands finds its own mark, however late that is."""
    block = warp.block
    places = warp.machine.places
    wanted = GRANULE_SHIFT - lowest_bit(size)
    whole = block.cells
    cells = cells_at(block, 0, wanted)
    halvings = block.halvings
    barrier = block.barrier_time << TIME_SHIFT
    in_flight = IN_FLIGHT if is_landing else 0
    latest_write = 1 << 62 if is_landing else barrier
    for lane in range(LANES):
        granule = places[lane] >> GRANULE_SHIFT
        cell = cells[places[lane] // size]
        if halvings[granule] != wanted:
            if halvings[granule]:
                return lane
            for piece in range(1 << wanted):
                copy(cells[(granule << wanted) + piece].address, whole[granule].address, size_of(Cell))
            halvings[granule] = wanted
        if cell.write & IN_FLIGHT != in_flight or cell.write >= latest_write:
            return lane
        if cell.read >= barrier or cell.other_read >= barrier:
            return lane
        cell.write = first_stamp + lane
    return LANES


@inline
def is_free(warp: Warp, cell: Cell, thread: int, barrier: int, is_landing: bool) -> bool:
    write = cell.write
    if not (is_landing if write & IN_FLIGHT else is_over(warp, thread, write, barrier)):
        return False
    return is_over(warp, thread, cell.read, barrier) and is_over(warp, thread, cell.other_read, barrier)
