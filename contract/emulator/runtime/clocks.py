"""Says which accesses are ordered: by a barrier, a __syncwarp, a fence and a flag, or a wait for asynchronous work.

A cluster's clock ticks whenever threads synchronise. The stamp of an access holds that time, its site and its author.
Each warp has a vector clock, `knows`: for every agent, the time up to which its accesses come before the warp's.
The agents are the warps and, in a kernel with asynchronous work, the engines that work for them. With W warps:

    0 to W      the warps
    W to 2W     the same, for the writes that a proxy fence has shown to the engines
    2W to 3W    the bulk stores of each warp
    3W to 4W    the tensor core, at the first warp of each warpgroup
    from 4W     the copies that complete on each mbarrier
"""

from ..llvm.native import inline, lowest_bit
from ..llvm.structs import Array
from .state import ASYNC, LANES, SITE_SHIFT, STRONG, AsyncGroups, BlockCluster, Thread, ThreadBlock, Warp, thread_at

FENCED, STORES, TENSOR_CORE, MBARRIERS = range(1, 5)  # where these agents start, in multiples of W

ENGINE = 1 << 14  # the author is this agent, and not a thread
AUTHOR_MASK = 2 * ENGINE - 1
WAS_STRONG = 1 << 15
IN_FLIGHT = 1 << 16  # a cp.async that has not been waited for
AGREED = 1 << 17  # several threads wrote this same value
COPIED = 1 << 18  # by a cp.async
STAMP_SITE_SHIFT, TIME_SHIFT = 19, 35
LATEST_START = 1 << 61 - TIME_SHIFT  # leaves a cluster most of the times that a stamp can hold

GROUPS_KEPT = 32


def tick(cluster: BlockCluster) -> int:
    cluster.clock += 1
    return cluster.clock


def stamp_of(thread: Thread, access: int) -> int:
    return stamp_for(thread.cluster, access, thread.author)


def stamp_for(cluster: BlockCluster, access: int, author: int) -> int:
    flags = (WAS_STRONG if access & STRONG else 0) | (COPIED if access & ASYNC else 0)
    return cluster.clock << TIME_SHIFT | access >> SITE_SHIFT << STAMP_SITE_SHIFT | flags | author


def engine_stamp(cluster: BlockCluster, agent: int, access: int) -> int:
    """Each operation of an engine has a time of its own."""
    return tick(cluster) << TIME_SHIFT | access >> SITE_SHIFT << STAMP_SITE_SHIFT | ENGINE | agent


def agent_of(stamp: int) -> int:
    return stamp & ENGINE - 1 if stamp & ENGINE else (stamp & AUTHOR_MASK) // LANES


def agent_for(warp: Warp, kind: int) -> int:
    return kind * warp.machine.cluster_warps + warp.number


def is_ordered(thread: Thread, stamp: int) -> bool:
    """Whether the stamped access comes before what the thread does now, in every schedule."""
    other = stamp & AUTHOR_MASK
    if is_ordered_in(thread.warp, thread.number, stamp):
        return True
    return other // LANES == thread.warp.number and stamp >> TIME_SHIFT < thread.knows[other % LANES]


@inline
def is_ordered_in(warp: Warp, thread_number: int, stamp: int) -> bool:
    """The same, unless a __syncwarp of only some lanes has come between them."""
    time = stamp >> TIME_SHIFT
    other = stamp & AUTHOR_MASK
    if time < warp.block.barrier_time or other == thread_number:
        return True
    return (other // LANES == warp.number and time < warp.sync_time) or time < warp.knows[agent_of(stamp)]


def is_finished_read(thread: Thread, stamp: int) -> bool:
    """A read is also over once its warp has met at a shuffle, vote or mma."""
    return is_ordered(thread, stamp) or is_before_meeting(thread.warp, stamp)


def is_before_meeting(warp: Warp, stamp: int) -> bool:
    return agent_of(stamp) == warp.number and stamp >> TIME_SHIFT < warp.meeting_time


def is_fenced(thread: Thread, write: int) -> bool:
    return write >> TIME_SHIFT < thread.warp.knows[FENCED * thread.machine.cluster_warps + agent_of(write)]


def has_met(warp: Warp, block: ThreadBlock) -> bool:
    """Whether the warp can know that another block of its cluster has started."""
    latest = 0
    for index in range(warp.machine.warp_count):
        latest = max(latest, warp.knows[block.warps[index].number])
    return latest > warp.cluster.start_time


def merge_clocks(into: Array[int], other: Array[int], count: int) -> None:
    for index in range(count):
        into[index] = max(into[index], other[index])


def learn_everything(block: ThreadBlock) -> None:
    """At a barrier of the whole block. It ends every earlier access, unless engines or other blocks are at work too."""
    cluster = block.cluster
    now = tick(cluster)
    if not block.machine.is_async:
        block.barrier_time = now
        return
    known = block.warps[0].knows
    for index in range(block.machine.warp_count):
        merge_clocks(known, block.warps[index].knows, cluster.agents)
        known[block.warps[index].number] = now
    for index in range(1, block.machine.warp_count):
        merge_clocks(block.warps[index].knows, known, cluster.agents)


def sync_lanes(warp: Warp, lanes: int, variant: int) -> None:
    """__syncwarp. With part of a warp, each lane learns what the others knew."""
    now = tick(warp.cluster)
    if lanes == warp.live:
        warp.sync_time = now
    elif warp.machine.watch_shared:
        warp.partial_sync_time = now
        known = thread_at(warp, lowest_bit(lanes)).knows
        for lane in range(LANES):
            if lanes >> lane & 1:
                merge_clocks(known, thread_at(warp, lane).knows, LANES)
                known[lane] = now
        for lane in range(LANES):
            if lanes >> lane & 1:
                merge_clocks(thread_at(warp, lane).knows, known, LANES)


def publish(thread: Thread) -> None:
    """A fence: what the warp has done so far is ordered before whatever follows a later `acquire`."""
    thread.warp.fence_time = thread.cluster.fence_time = tick(thread.cluster)


def acquire(thread: Thread) -> None:
    warp = thread.warp
    cluster = thread.cluster
    if warp.acquire_time < cluster.fence_time:
        for number in range(thread.machine.cluster_warps):
            other = cluster.warps[number]
            warp.knows[number] = max(warp.knows[number], other.fence_time)
            if thread.machine.is_async and other.fence_time > warp.acquire_time:
                merge_clocks(warp.knows, other.knows, cluster.agents)
        warp.acquire_time = cluster.fence_time
        warp.signal_time = 0


def fence_proxy(thread: Thread) -> None:
    """Shows the engines every write that is ordered before the fence, so the writer or the reader may have it."""
    warp = thread.warp
    count = thread.machine.cluster_warps
    merge_clocks(Array[int](warp.knows.address + 8 * FENCED * count), warp.knows, count)
    warp.knows[agent_for(warp, FENCED)] = tick(thread.cluster)


def commit_group(groups: AsyncGroups) -> None:
    groups.times[groups.committed % GROUPS_KEPT] = groups.latest
    groups.committed += 1


def finish_groups(groups: AsyncGroups, left: int) -> int:
    """Returns a time before which all their operations are over."""
    groups.finished = max(groups.finished, groups.committed - min(left, GROUPS_KEPT - 1))
    if groups.finished == 0 or groups.committed - groups.finished >= GROUPS_KEPT:
        return 0
    return groups.times[(groups.finished - 1) % GROUPS_KEPT] + 1
