"""mbarriers. A phase completes when its arrivals have all come, and so have the bytes that it was told to expect.

A bulk copy moves its data at once, but tells its mbarrier as late as it can: when a thread waits there and no other can
run. In the reversed schedule it does so at once. A thread that touches the data without that wait is racing either way.
"""

from ..llvm.native import allocate, copy, lowest_bit
from ..llvm.rows import equal_words
from ..llvm.structs import Array, Bytes, size_of
from .async_copies import wait_for_copies
from .clocks import ENGINE, MBARRIERS, is_ordered, merge_clocks, stamp_of, tick
from .memory import reach_by_engine, write_shared_from
from .state import (
    BAD_COUNT,
    EXTRA_ARRIVAL,
    NO_MBARRIER,
    RACE,
    REVERSED,
    SITE_SHIFT,
    TOO_MANY_MBARRIERS,
    BlockCluster,
    Completion,
    LaunchState,
    Mbarrier,
    Thread,
    Warp,
    fault,
    halt,
    out_of_memory,
    thread_at,
)
from .waits import park, unpark

MAX_MBARRIERS = 1024  # in a cluster
MAX_COUNT = (1 << 20) - 1
COPIES_KEPT = 64  # beyond them the oldest completes unasked
MARK = 0x6D626172 << 32  # above the barrier's number, in its 8 bytes of shared memory
PENDING_SHIFT = 1  # an arrival's token holds the phase's parity, and above it the pending count


def most_agents(machine: LaunchState) -> int:
    return MBARRIERS * machine.cluster_warps + MAX_MBARRIERS if machine.is_async else machine.cluster_warps


def mbarrier_bytes(machine: LaunchState) -> int:
    return size_of(Mbarrier) + 16 * most_agents(machine) + COPIES_KEPT * size_of(Completion)


def lay_out_mbarrier(machine: LaunchState, barrier: Mbarrier) -> None:
    barrier.copies = Array[Completion](barrier.address + size_of(Mbarrier))
    barrier.gathered = Array[int](barrier.copies[COPIES_KEPT].address)
    barrier.completed = Array[int](barrier.gathered.address + 8 * most_agents(machine))


def restart(barrier: Mbarrier, count: int) -> None:
    barrier.expected = barrier.pending = count
    barrier.pending_bytes = barrier.phase = barrier.is_awaited = barrier.copies_started = barrier.copies_done = 0


def init_mbarrier(thread: Thread, address: int, access: int, count: int) -> None:
    cluster = thread.cluster
    place = write_shared_from(thread, address, access, Bytes(0))
    number = 0
    while number < cluster.mbarrier_count and Mbarrier(cluster.mbarriers[number]).place != place:
        number += 1
    if count < 1 or count > MAX_COUNT:
        halt(thread, BAD_COUNT, access >> SITE_SHIFT, count)
    elif number == MAX_MBARRIERS:
        halt(thread, TOO_MANY_MBARRIERS, access >> SITE_SHIFT, MAX_MBARRIERS)
    elif number < cluster.mbarrier_count or add_mbarrier(cluster):
        barrier = Mbarrier(cluster.mbarriers[number])
        barrier.place = place
        barrier.location = address
        barrier.made = stamp_of(thread, access)
        restart(barrier, count)
        Array[int](place)[0] = MARK | number


def add_mbarrier(cluster: BlockCluster) -> bool:
    """A record is kept for the clusters that follow."""
    number = cluster.mbarrier_count
    if not cluster.mbarriers[number]:
        barrier = Mbarrier(allocate(mbarrier_bytes(cluster.machine)))
        if not barrier.address:
            out_of_memory(cluster.machine)
            return False
        lay_out_mbarrier(cluster.machine, barrier)
        barrier.agent = cluster.agents
        cluster.mbarriers[number] = barrier.address
    cluster.mbarrier_count += 1
    cluster.agents += 1
    return True


def mbarrier_at(thread: Thread, address: int, access: int) -> Mbarrier:
    """Null, with the launch halted, if there is none."""
    cluster = thread.cluster
    place = reach_by_engine(thread, 1, address, access, 0)
    number = Array[int](place)[0] ^ MARK
    if number < 0 or number >= cluster.mbarrier_count or Mbarrier(cluster.mbarriers[number]).place != place:
        halt(thread, NO_MBARRIER, access >> SITE_SHIFT, address)
        return Mbarrier(0)
    barrier = Mbarrier(cluster.mbarriers[number])
    if thread.machine.watch_shared and not is_ordered(thread, barrier.made):
        fault(thread, RACE, access, address, barrier.made)
    return barrier


def gather(barrier: Mbarrier, warp: Warp) -> None:
    """What the warp has done so far is ordered before whatever follows a wait for this phase."""
    if warp.machine.watch_shared:
        merge_clocks(barrier.gathered, warp.knows, warp.cluster.agents)
        barrier.gathered[warp.number] = tick(warp.cluster)


def complete_if_due(cluster: BlockCluster, barrier: Mbarrier) -> None:
    cluster.idle_polls = 0
    if barrier.pending == 0 and barrier.pending_bytes == 0:
        barrier.phase += 1
        barrier.pending = barrier.expected
        barrier.completion_time = tick(cluster)
        copy(barrier.completed.address, barrier.gathered.address, 8 * cluster.agents)
        if barrier.is_awaited:
            barrier.is_awaited = 0
            unpark(cluster, barrier.address)


def finish_wait(thread: Thread, barrier: Mbarrier, is_complete: bool) -> bool:
    warp = thread.warp
    if not is_complete:
        barrier.is_awaited = 1
        park(thread, barrier.address)
    elif warp.phase_time != barrier.completion_time:
        warp.phase_time = barrier.completion_time
        merge_clocks(warp.knows, barrier.completed, thread.cluster.agents)
    return is_complete


def test_phase(thread: Thread, address: int, access: int, parity: int) -> bool:
    barrier = mbarrier_at(thread, address, access)
    return barrier.address != 0 and finish_wait(thread, barrier, (barrier.phase ^ parity) & 1 == 1)


def arrive_at_mbarrier(thread: Thread, address: int, access: int, count: int, size: int, drops: bool) -> int:
    """`size` more bytes are expected first. Returns the token."""
    barrier = mbarrier_at(thread, address, access)
    if not barrier.address:
        return 0
    while barrier.pending == 0 and count and barrier.copies_done < barrier.copies_started:
        complete_copy(thread.cluster, barrier)  # a GPU may have been that quick
    if count > barrier.pending:
        halt(thread, EXTRA_ARRIVAL, access >> SITE_SHIFT, barrier.address)
        return 0
    token = barrier.pending << PENDING_SHIFT | barrier.phase & 1
    if count:
        gather(barrier, thread.warp)
    barrier.pending_bytes += size
    barrier.pending -= count
    barrier.expected -= count if drops else 0
    complete_if_due(thread.cluster, barrier)
    return token


def arrive_after_copies(warp: Warp, lanes: int, access: int, count: int) -> None:
    """cp.async.mbarrier.arrive. Row 0: addresses. The copies become the barrier's, and need a wait there."""
    while lanes:
        address = warp.exchange[lowest_bit(lanes)]
        group = lanes & equal_words(warp.exchange.address, address)
        lanes &= ~group
        barrier = mbarrier_at(thread_at(warp, lowest_bit(group)), address, access)
        if not barrier.address:
            return
        copy_for(warp, group, ENGINE | barrier.agent)
        wait_for_copies(warp, group, -1)
        copy_for(warp, group, 0)
        barrier.gathered[barrier.agent] = tick(warp.cluster)
        while group:
            arrive_at_mbarrier(thread_at(warp, lowest_bit(group)), address, access, count, 0, False)
            group &= group - 1


def copy_for(warp: Warp, lanes: int, author: int) -> None:
    warp.copies_for = author
    while lanes:
        thread = thread_at(warp, lowest_bit(lanes))
        thread.author = author if author else thread.number
        lanes &= lanes - 1


def start_async_store(thread: Thread, address: int, access: int) -> int:
    """st.async and red.async: the store that follows is the barrier's. Returns the barrier."""
    barrier = mbarrier_at(thread, address, access)
    if barrier.address:
        gather(barrier, thread.warp)
        thread.author = ENGINE | barrier.agent
    return barrier.address


def end_async_store(thread: Thread, barrier: Mbarrier, size: int) -> None:
    if barrier.address:
        thread.author = thread.number
        note_copy(thread.cluster, barrier, size)


def note_copy(cluster: BlockCluster, barrier: Mbarrier, size: int) -> None:
    """After its data has been moved."""
    while barrier.copies_started - barrier.copies_done == COPIES_KEPT:
        complete_copy(cluster, barrier)
    completion = barrier.copies[barrier.copies_started % COPIES_KEPT]
    completion.size = size
    completion.time = tick(cluster)
    barrier.copies_started += 1
    while cluster.machine.schedule == REVERSED and barrier.copies_done < barrier.copies_started:
        complete_copy(cluster, barrier)


def complete_copy(cluster: BlockCluster, barrier: Mbarrier) -> None:
    completion = barrier.copies[barrier.copies_done % COPIES_KEPT]
    if barrier.pending == 0 and barrier.pending_bytes > 0 and barrier.pending_bytes < completion.size:
        # The bytes arrive bit by bit, so a phase that expects too few completes in the middle of the copy.
        completion.size -= barrier.pending_bytes
        barrier.pending_bytes = 0
        complete_if_due(cluster, barrier)
        return
    barrier.copies_done += 1
    barrier.pending_bytes -= completion.size
    barrier.gathered[barrier.agent] = max(barrier.gathered[barrier.agent], completion.time)
    complete_if_due(cluster, barrier)


def complete_awaited_copies(cluster: BlockCluster) -> bool:
    """Only as many as each awaited phase needs. Returns whether there were any."""
    found = False
    for number in range(cluster.mbarrier_count):
        barrier = Mbarrier(cluster.mbarriers[number])
        while barrier.is_awaited and barrier.copies_done < barrier.copies_started:
            complete_copy(cluster, barrier)
            found = True
    return found
