"""cp.async. The data lands only when the thread waits for it, so that a missing wait shows."""

from ..addresses import SHARED
from ..llvm.native import allocate, copy, release
from ..llvm.structs import Array, Bytes, size_of
from .memory import locate_global, write_shared_from
from .state import ASYNC, READS, SIZE_MASK, SPACE_SHIFT, WRITES, Copy, Thread

MAX_IN_FLIGHT = 4096  # for each thread; beyond it the oldest land unasked, as they would have long since


def issue_copy(thread: Thread, target: int, source: int, used: int, access: int) -> None:
    """Copies `used` bytes and fills the rest of the access's size with zeros."""
    if thread.copy_count == thread.copy_capacity and not make_room(thread):
        return
    entry = thread.copies[thread.copy_count]
    entry.low = entry.high = 0
    used = min(used, access & SIZE_MASK)
    if used:
        copy_piece(entry.address, locate_global(thread, source, access | READS, used), used)
    entry.target = target
    entry.access = access | WRITES | ASYNC | SHARED << SPACE_SHIFT
    entry.group = thread.copy_group
    if write_shared_from(thread, target, entry.access | READS, Bytes(entry.address)) != thread.machine.stray:
        thread.copy_count += 1


def copy_piece(to: int, source: int, size: int) -> None:
    if size == 16:  # a constant size needs no call
        copy(to, source, 16)
    else:
        copy(to, source, size)


def make_room(thread: Thread) -> bool:
    capacity = max(16, 2 * thread.copy_capacity)
    larger = allocate(capacity * size_of(Copy)) if capacity <= MAX_IN_FLIGHT else 0
    if larger:
        copy(larger, thread.copies.address, thread.copy_count * size_of(Copy))
        release(thread.copies.address)
        thread.copies = Array[Copy](larger)
        thread.copy_capacity = capacity
    else:
        land(thread, thread.copy_count // 2)
    return thread.copy_count < thread.copy_capacity


def wait_for_copies(thread: Thread, groups_left: int) -> None:
    due = 0
    while due < thread.copy_count and thread.copies[due].group < thread.copy_group - groups_left:
        due += 1
    if due:
        land(thread, due)


def land(thread: Thread, count: int) -> None:
    for index in range(count):
        entry = thread.copies[index]
        to = write_shared_from(thread, entry.target, entry.access, Bytes(entry.address))
        copy_piece(to, entry.address, entry.access & SIZE_MASK)
    thread.copy_count -= count
    copy(thread.copies.address, thread.copies[count].address, thread.copy_count * size_of(Copy))
