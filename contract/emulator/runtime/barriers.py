"""A block's 16 barriers. As on the GPU they count whole warps, and a warp that has exited is not waited for."""

from ..llvm.native import count_bits, lowest_bit
from .shared_races import merge_clocks, tick
from .state import BARRIERS, LANES, Barrier, ThreadBlock, Warp

SYNC, ARRIVE, REDUCE = range(3)
COUNT_SHIFT = 4  # a key holds the barrier's number, and above it the thread count


def arrive(warp: Warp, operands: int, variant: int) -> None:
    block = warp.block
    number = operands % BARRIERS
    barrier = block.barriers[number]
    block.busy_barriers |= 1 << number
    barrier.expected = ((operands >> COUNT_SHIFT) + LANES - 1) // LANES
    barrier.arrived += 1
    warp.sync_time = tick(block)
    if barrier.expected:
        merge_clocks(barrier.knows, warp.knows)
        barrier.knows[warp.index] = warp.sync_time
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
                block.barrier_time = tick(block)
            wake(block, barrier, everyone)
            clear(barrier)
            block.busy_barriers &= ~(1 << number)


def wake(block: ThreadBlock, barrier: Barrier, everyone: bool) -> None:
    waiting = barrier.waiting
    while waiting:
        warp = block.warps[lowest_bit(waiting)]
        waiting &= waiting - 1
        warp.woken = warp.live
        if not everyone:
            merge_clocks(warp.knows, barrier.knows)
        if barrier.voters:
            for lane in range(LANES):
                warp.exchange[lane] = barrier.votes
                warp.exchange[LANES + lane] = barrier.voters


def clear(barrier: Barrier) -> None:
    if barrier.expected:
        for index in range(LANES):
            barrier.knows[index] = 0
    barrier.expected = barrier.arrived = barrier.waiting = barrier.votes = barrier.voters = 0


def clear_barriers(block: ThreadBlock) -> None:
    while block.busy_barriers:
        clear(block.barriers[lowest_bit(block.busy_barriers)])
        block.busy_barriers &= block.busy_barriers - 1
