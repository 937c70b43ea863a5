"""cp.async. The data lands only when the thread waits for it, so that a missing wait shows."""

from ..addresses import SHARED
from ..llvm.native import allocate, copy, equal_words, fill, inline, lowest_bit, release
from ..llvm.structs import Array, Words, size_of
from .lane_conflicts import note_access
from .memory import locate_global
from .state import ASYNC, LANES, READS, SIZE_MASK, SPACE_SHIFT, WRITES, Copies, Warp, thread_at
from .warp_memory import gather, region_of, store_shared

MAX_IN_FLIGHT = 4096  # instructions of a warp; beyond it the oldest land unasked, as they would have long since
GROUPS, TARGETS, DATA = (size_of(Copies) + 4 * LANES * words for words in (0, 1, 3))
COPIES_BYTES = DATA + 16 * LANES


def copies_at(warp: Warp, index: int) -> Copies:
    return Copies(warp.copies + index * COPIES_BYTES)


def issue_copies(warp: Warp, lanes: int, access: int, size: int) -> None:
    """The launch's `addresses` are the sources. Its `data` holds the targets, and then how many bytes each lane reads.

    Zeros fill the rest of `size`.
    """
    machine = warp.machine
    if warp.copy_count == warp.copy_capacity and not make_room(warp):
        return
    entry = copies_at(warp, warp.copy_count)
    sources = machine.addresses
    used = Words(machine.data + 8 * LANES)
    data = entry.address + DATA
    whole = lanes & equal_words(used.address, size)
    rest = lanes & ~whole & ~equal_words(used.address, 0)
    fill(data, 0, LANES * size)
    if whole:
        region = region_of(machine, sources[lowest_bit(whole)])
        outside = gather(machine, region, whole, sources, data, size)
        if outside != whole:
            note_access(machine, region, whole & ~outside, access | READS, 0, sources.address)
        rest |= outside
    while rest:
        lane = lowest_bit(rest)
        rest &= rest - 1
        source = locate_global(thread_at(warp, lane), sources[lane], access | READS, used[lane])
        copy(data + lane * size, source, used[lane])
    copy(entry.address + GROUPS, warp.copy_groups.address, 4 * LANES)
    copy(entry.address + TARGETS, machine.data, 8 * LANES)
    entry.access = access | WRITES | ASYNC | SHARED << SPACE_SHIFT
    entry.lanes = store_shared(warp, lanes, Array[int](entry.address + TARGETS), entry.access | READS, data, size)
    warp.copy_count += 1


def make_room(warp: Warp) -> bool:
    capacity = max(16, 2 * warp.copy_capacity)
    larger = allocate(capacity * COPIES_BYTES) if capacity <= MAX_IN_FLIGHT else 0
    if larger:
        copy(larger, warp.copies, warp.copy_count * COPIES_BYTES)
        release(warp.copies)
        warp.copies = larger
        warp.copy_capacity = capacity
    else:
        for index in range(warp.copy_count // 2):
            land(warp, copies_at(warp, index), warp.present)
        drop_landed(warp)
    return warp.copy_count < warp.copy_capacity


def wait_for_copies(warp: Warp, lanes: int, groups_left: int) -> None:
    """With -1, also for those that are in no group yet."""
    for index in range(warp.copy_count):
        entry = copies_at(warp, index)
        land(warp, entry, lanes & due_lanes(warp, Words(entry.address + GROUPS), lanes & entry.lanes, groups_left))
    drop_landed(warp)


def due_lanes(warp: Warp, groups: Words, lanes: int, groups_left: int) -> int:
    """The lanes have nearly always committed the same groups, so one pass decides them all."""
    due = 0
    while lanes:
        issued = groups[lowest_bit(lanes)]
        committed = warp.copy_groups[lowest_bit(lanes)]
        alike = lanes & equal_words(groups.address, issued) & equal_words(warp.copy_groups.address, committed)
        due |= alike if committed - issued & 0xFFFFFFFF > groups_left else 0
        lanes &= ~alike
    return due


def land(warp: Warp, entry: Copies, lanes: int) -> None:
    lanes &= entry.lanes
    if not lanes:
        return
    entry.lanes &= ~lanes
    if entry.access & SIZE_MASK == 16:  # a constant size makes shorter code
        store_copies(warp, entry, lanes, 16)
    else:
        store_copies(warp, entry, lanes, entry.access & SIZE_MASK)


@inline
def store_copies(warp: Warp, entry: Copies, lanes: int, size: int) -> None:
    store_shared(warp, lanes, Array[int](entry.address + TARGETS), entry.access, entry.address + DATA, size)


def drop_landed(warp: Warp) -> None:
    kept = 0
    for index in range(warp.copy_count):
        if copies_at(warp, index).lanes:
            if kept != index:
                copy(copies_at(warp, kept).address, copies_at(warp, index).address, COPIES_BYTES)
            kept += 1
    warp.copy_count = kept
