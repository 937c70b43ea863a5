"""Runs a warp: each ready lane up to its next stop, then the warp instructions whose lanes have all arrived.

A block has 16 barriers. As on the GPU they count whole warps, and a warp that has exited is not waited for.
"""

from ..llvm.native import call, count_bits, lowest_bit
from .clocks import learn_everything, merge_clocks, tick
from .clusters import leave_cluster
from .lanes import lanes_at, meet_at_once, run_lanes
from .state import (
    ALL_LANES,
    BARRIER,
    BARRIERS,
    CONVERGED,
    EXITED,
    LANES,
    LANES_MISSING,
    NOT_IN_MASK,
    PARKED,
    PAUSE,
    WARPGROUP,
    WARPGROUP_WARPS,
    WARPS_MISSING,
    WHOLE_WARP,
    Barrier,
    ThreadBlock,
    Warp,
    halt,
    thread_at,
)


def run_warp(warp: Warp) -> bool:
    """Runs until no lane can go on in this round. Returns whether any paused."""
    machine = warp.machine
    paused = False
    while warp.ready and not machine.halted:
        together = run_lanes(warp)
        if machine.halted:
            break
        if together and warp.keys[lowest_bit(warp.live)] != EXITED:
            paused |= resolve(warp, warp.live)
            continue
        retire(warp, warp.live if together else lanes_at(warp, warp.waiting, EXITED))
        rest = warp.waiting
        while rest:
            group = lanes_at(warp, rest, warp.keys[lowest_bit(rest)])
            rest &= ~group
            paused |= resolve(warp, group)
        if not warp.ready:
            release_earliest(warp)
    return paused


def retire(warp: Warp, lanes: int) -> None:
    warp.live &= ~lanes
    warp.waiting &= ~lanes
    if lanes and warp.machine.is_async:
        leave_cluster(warp, lanes)
    if lanes and not warp.live:
        warp.block.live_warps -= 1
        warp.cluster.live_blocks -= warp.block.live_warps == 0
        release_barriers(warp.block)


def resolve(warp: Warp, group: int) -> bool:
    """Lets lanes with the same key go on, if no other lane is expected. Returns whether they paused."""
    key = warp.keys[lowest_bit(group)]
    stop = warp.machine.stops[key >> 32]
    mask = key & ALL_LANES
    if stop.kind == PAUSE:
        warp.waiting &= ~group
        warp.woken |= group
        return True
    if stop.kind == PARKED:
        warp.waiting &= ~group
    elif stop.kind == BARRIER:
        if group == warp.live:
            warp.waiting = 0
            arrive(warp, mask, stop.variant)
    elif group & ~mask:
        halt(thread_at(warp, lowest_bit(group & ~mask)), NOT_IN_MASK, mask, 0)
    elif group == mask & warp.live:
        if stop.kind in (WHOLE_WARP, WARPGROUP) and group != ALL_LANES:
            halt(thread_at(warp, lowest_bit(group)), LANES_MISSING, group, 0)
        elif stop.kind == WARPGROUP:
            join_warpgroup(warp, key)
        else:
            perform(warp, group)
    return False


def perform(warp: Warp, group: int) -> None:
    meet_at_once(warp, group, warp.keys[lowest_bit(group)] >> 32)
    warp.waiting &= ~group
    warp.ready |= group


def join_warpgroup(warp: Warp, key: int) -> None:
    """The last of the four warps to arrive runs the instruction for all of them."""
    first = warp.index & -WARPGROUP_WARPS
    if first + WARPGROUP_WARPS > warp.machine.warp_count:
        halt(thread_at(warp, 0), WARPS_MISSING, 0, 0)
        return
    warps = warp.block.warps
    warp.waiting = 0
    warp.product = key
    for index in range(first, first + WARPGROUP_WARPS):
        if warps[index].product != key:
            return
    stop = warp.machine.stops[key >> 32]
    call(stop.handler, warps[first].address, ALL_LANES, stop.variant)
    for index in range(first, first + WARPGROUP_WARPS):
        warps[index].product = 0
        warps[index].woken = ALL_LANES


def release_earliest(warp: Warp) -> None:
    """Of the lanes that ask who is active, those earliest in the code go first, so that they may catch up."""
    earliest = 0
    lanes = warp.waiting
    while lanes:
        key = warp.keys[lowest_bit(lanes)]
        lanes &= lanes - 1
        if warp.machine.stops[key >> 32].kind == CONVERGED:
            earliest = min(earliest, key) if earliest else key
    if earliest:
        perform(warp, lanes_at(warp, warp.waiting, earliest))


SYNC, ARRIVE, REDUCE = range(3)
COUNT_SHIFT = 4  # a key holds the barrier's number, and above it the thread count


def arrive(warp: Warp, operands: int, variant: int) -> None:
    block = warp.block
    number = operands % BARRIERS
    barrier = block.barriers[number]
    block.busy_barriers |= 1 << number
    barrier.expected = ((operands >> COUNT_SHIFT) + LANES - 1) // LANES
    barrier.arrived += 1
    warp.sync_time = tick(warp.cluster)
    if barrier.expected:
        merge_clocks(barrier.knows, warp.knows, warp.cluster.agents)
        barrier.knows[warp.number] = warp.sync_time
    if variant == REDUCE:
        barrier.voters += count_bits(warp.live)
        for lane in range(LANES):
            barrier.votes += warp.exchange[lane] & warp.live >> lane & 1
    if variant == ARRIVE:
        warp.ready = warp.live
    else:
        barrier.waiting |= 1 << warp.index
    release_barriers(block)


def release_barriers(block: ThreadBlock) -> None:
    busy = block.busy_barriers
    while busy:
        number = lowest_bit(busy)
        busy &= busy - 1
        barrier = block.barriers[number]
        everyone = count_bits(barrier.waiting) == block.live_warps
        if everyone or (barrier.expected and barrier.arrived >= barrier.expected):
            if everyone:
                learn_everything(block)
            wake(block, barrier, everyone)
            clear(block, barrier)
            block.busy_barriers &= ~(1 << number)


def wake(block: ThreadBlock, barrier: Barrier, everyone: bool) -> None:
    waiting = barrier.waiting
    while waiting:
        warp = block.warps[lowest_bit(waiting)]
        waiting &= waiting - 1
        warp.woken = warp.live
        if not everyone:
            merge_clocks(warp.knows, barrier.knows, block.cluster.agents)
        if barrier.voters:
            for lane in range(LANES):
                warp.exchange[lane] = barrier.votes
                warp.exchange[LANES + lane] = barrier.voters


def clear(block: ThreadBlock, barrier: Barrier) -> None:
    if barrier.expected:
        for index in range(block.cluster.agents):
            barrier.knows[index] = 0
    barrier.expected = barrier.arrived = barrier.waiting = barrier.votes = barrier.voters = 0


def clear_barriers(block: ThreadBlock) -> None:
    while block.busy_barriers:
        clear(block, block.barriers[lowest_bit(block.busy_barriers)])
        block.busy_barriers &= block.busy_barriers - 1
