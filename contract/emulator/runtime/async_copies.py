"""cp.async. The data lands only when the thread waits for it, so that a missing wait shows."""

from ..addresses import SHARED
from ..llvm.native import allocate, copy, fill, lowest_bit, release
from ..llvm.rows import equal_words
from ..llvm.structs import Words
from .memory import locate_global
from .state import (
    ASYNC,
    COPIES_BYTES,
    DATA,
    GROUPS,
    LANES,
    READS,
    SIZE_MASK,
    SPACE_SHIFT,
    TARGETS,
    WRITES,
    Copies,
    Warp,
    copies_at,
    thread_at,
)
from .warp_memory import gather, store_shared

MAX_IN_FLIGHT = 4096  # instructions of a warp; beyond it the oldest land unasked, as they would have long since


def issue_copies(warp: Warp, lanes: int, access: int, size: int) -> None:
    """From the launch's `addresses` to its `shared_addresses`. Its `data` says how many bytes each lane reads.

    Zeros fill the rest of `size`.
    """
    machine = warp.machine
    if warp.copy_count == warp.copy_capacity and not make_room(warp):
        return
    entry = copies_at(warp, warp.copy_count)
    used = Words(machine.data)
    data = entry.address + DATA
    whole = lanes & equal_words(used.address, size)
    rest = lanes & ~whole & ~equal_words(used.address, 0)
    if whole != lanes:
        fill(data, 0, LANES * size)
    if whole:
        rest |= gather(warp, whole, access | READS, data, size)
    while rest:
        lane = lowest_bit(rest)
        rest &= rest - 1
        source = locate_global(thread_at(warp, lane), machine.addresses[lane], access | READS, used[lane])
        copy(data + lane * size, source, used[lane])
    copy(entry.address + GROUPS, warp.copy_groups.address, 4 * LANES)
    copy(entry.address + TARGETS, machine.shared_addresses.address, 4 * LANES)
    entry.access = access | WRITES | ASYNC | SHARED << SPACE_SHIFT
    entry.lanes = lanes
    warp.copy_count += 1
    entry.lanes = store_shared(warp, lanes, machine.shared_addresses, entry.access | READS, data, size)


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
    targets = Words(entry.address + TARGETS)
    if entry.access & SIZE_MASK == 16:
        store_shared(warp, lanes, targets, entry.access, entry.address + DATA, 16)
    elif entry.access & SIZE_MASK == 8:
        store_shared(warp, lanes, targets, entry.access, entry.address + DATA, 8)
    else:
        store_shared(warp, lanes, targets, entry.access, entry.address + DATA, 4)


def drop_landed(warp: Warp) -> None:
    kept = 0
    for index in range(warp.copy_count):
        if copies_at(warp, index).lanes:
            if kept != index:
                copy(copies_at(warp, kept).address, copies_at(warp, index).address, COPIES_BYTES)
            kept += 1
    warp.copy_count = kept
