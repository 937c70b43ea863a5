"""Runs a grid: gives clusters, blocks, warps and lanes their turns in the schedule's order.

Clusters run one at a time, each to its end, unless one keeps polling for the work of another. Without a cluster launch,
each block is a cluster of its own.
"""

from ..llvm.native import allocate, call, lowest_bit, release
from ..llvm.structs import Array, Bytes, Words
from .lane_conflicts import LOG_BYTES, TOUCHED_BYTES, drop_backups
from .mbarriers import complete_awaited_copies
from .residents import CACHE_LINE, cluster_bytes, free_cluster, lines, new_cluster, start_cluster
from .state import (
    DEADLOCKED,
    IN_ORDER,
    LANES,
    REVERSED,
    STUCK,
    BlockCluster,
    LaunchState,
    LoggedAccess,
    ThreadBlock,
    Touched,
    halt,
    out_of_memory,
    thread_at,
)
from .waits import ANYTHING, time_out, unpark
from .warps import run_warp

MAX_RESIDENT_THREADS = 132 * 2048  # what an H100 holds at once
MAX_RESIDENT_BLOCKS = 132 * 32
MAX_RESIDENT_BYTES = 2 << 30
MAX_SHUFFLED_CLUSTERS = 1 << 26
DATA_BYTES = 32 * LANES  # of the widest access
WORKSPACE_BYTES = CACHE_LINE + 16 * LANES + DATA_BYTES + LOG_BYTES + TOUCHED_BYTES
PATIENCE = 64  # rounds of polling, after which a cluster lets others run


def run_grid(machine: LaunchState) -> None:
    count = machine.grid_x * machine.grid_y * machine.grid_z // machine.cluster_size
    order = Words(0)
    if is_shuffled(machine) and count <= MAX_SHUFFLED_CLUSTERS:
        order = Words(allocate(4 * count + 4))
        if order.address:
            arrange(machine, order, count)
    arrange_threads(machine)
    lay_out_workspace(machine)
    cluster = new_cluster(machine)
    position = 0
    if cluster.address and machine.chosen.address:
        run_chosen(cluster)
        position = count
    while cluster.address and position < count and not machine.halted:
        start(cluster, number_at(machine, order, count, position))
        position += 1
        if not run_cluster(cluster) and not machine.halted:
            run_together(cluster, order, count, position)
            position = count
    if cluster.address:
        free_cluster(cluster)
    else:
        out_of_memory(machine)
    release(order.address)
    release(machine.updates.address)
    release(machine.handovers.address)
    drop_backups(machine)
    refuel(machine)


def lay_out_workspace(machine: LaunchState) -> None:
    """Only one warp runs at a time, so all use the same."""
    machine.turn = 1
    machine.addresses = Array[int](lines(machine.workspace))
    machine.shared_addresses = Words(machine.addresses.address + 8 * LANES)
    machine.places = Words(machine.shared_addresses.address + 4 * LANES)
    machine.data = machine.places.address + 4 * LANES
    machine.log = Array[LoggedAccess](machine.data + DATA_BYTES)
    machine.touched = Array[Touched](machine.log.address + LOG_BYTES)


def run_chosen(cluster: BlockCluster) -> None:
    """Each runs alone, so one that waits for another runs out of steps."""
    machine = cluster.machine
    while machine.blocks_run < machine.chosen_count and machine.steps <= machine.chosen_steps and not machine.halted:
        start(cluster, machine.chosen[machine.blocks_run])
        has_ended = False
        while not has_ended and not machine.halted:
            has_ended = run_cluster(cluster)
        machine.blocks_run += 1
        refuel(machine)


def number_at(machine: LaunchState, order: Words, count: int, position: int) -> int:
    if order.address:
        return order[position]
    return position if machine.schedule == IN_ORDER else count - 1 - position


def start(cluster: BlockCluster, number: int) -> None:
    refuel(cluster.machine)
    start_cluster(cluster, number)
    if is_shuffled(cluster.machine):
        arrange_threads(cluster.machine)


def refuel(machine: LaunchState) -> None:
    """Called when a cluster starts or ends, so that one which waits is not charged for the others' work."""
    machine.steps += machine.max_steps - machine.fuel
    machine.fuel = machine.max_steps


def run_together(first: BlockCluster, order: Words, count: int, position: int) -> None:
    """Finishes the grid with resident clusters taking turns. New ones start lowest first, which kernels count on."""
    machine = first.machine
    started = Bytes(allocate(count))
    if not started.address:
        out_of_memory(machine)
        return
    for earlier in range(position):
        started[number_at(machine, order, count, earlier)] = 1
    room = min(MAX_RESIDENT_BLOCKS, MAX_RESIDENT_THREADS // machine.thread_count) // machine.cluster_size
    room = max(1, min(room, MAX_RESIDENT_BYTES // cluster_bytes(machine)))
    residents = 1
    candidate = 0
    busy = 1
    while not machine.halted and (busy or candidate < count):
        busy = 0
        stalled = True
        cluster = first
        while cluster.address and not machine.halted:
            while candidate < count and started[candidate]:
                candidate += 1
            if cluster.live_blocks == 0 and candidate < count:
                start(cluster, candidate)
                candidate += 1
            if cluster.live_blocks and run_cluster(cluster):
                refuel(machine)
                stalled = False
            busy += cluster.live_blocks != 0
            cluster = cluster.next
        if stalled and candidate < count:
            residents += add_residents(first, min(residents, room - residents))
    release(started.address)
    while first.next.address:
        cluster = first.next
        first.next = cluster.next
        free_cluster(cluster)


def add_residents(first: BlockCluster, wanted: int) -> int:
    for added in range(wanted):
        cluster = new_cluster(first.machine)
        if not cluster.address:
            return added
        cluster.next = first.next
        first.next = cluster
    return wanted


def run_cluster(cluster: BlockCluster) -> bool:
    """Whether it has ended. If not, the launch has halted or the cluster is polling."""
    machine = cluster.machine
    polls = 0
    while polls < PATIENCE:
        paused = False
        for position in range(machine.cluster_size):
            paused |= run_block(cluster.blocks[number_at(machine, Words(0), machine.cluster_size, position)])
            if machine.halted:
                return False
        if cluster.live_blocks == 0:
            return True
        polls += paused
        if paused:
            complete_awaited_copies(cluster)
        elif not (can_go_on(cluster) or complete_awaited_copies(cluster) or time_out(cluster)):
            report_deadlock(cluster)
            return False
    unpark(cluster, ANYTHING)  # the polling threads may be waiting for one that has only tried an mbarrier
    return False


def run_block(block: ThreadBlock) -> bool:
    """Runs it as far ahead of its cluster as it can go. Returns whether it has paused."""
    machine = block.machine
    paused = False
    while not paused and start_round(block):
        for position in range(machine.warp_count):
            paused |= run_warp(block.warps[machine.warp_order[position]])
            if machine.halted:
                return False
    return paused


def start_round(block: ThreadBlock) -> bool:
    """Returns whether any lane is ready."""
    ready = 0
    for index in range(block.machine.warp_count):
        warp = block.warps[index]
        warp.ready |= warp.woken
        warp.woken = 0
        ready |= warp.ready
    return ready != 0


def can_go_on(cluster: BlockCluster) -> bool:
    woken = 0
    for number in range(cluster.machine.cluster_warps):
        woken |= cluster.warps[number].woken
    return woken != 0


def report_deadlock(cluster: BlockCluster) -> None:
    """Blames a warp whose own lanes are stuck, if there is one, rather than the warps that wait for it."""
    stuck = cluster.warps[0]
    for number in range(cluster.machine.cluster_warps):
        warp = cluster.warps[number]
        if not stuck.live or (warp.waiting and not stuck.waiting):
            stuck = warp
        if warp.parked:
            call(cluster.machine.on_event, STUCK, thread_at(warp, lowest_bit(warp.parked)).address, 0, 0, 0)
    halt(thread_at(stuck, lowest_bit(stuck.live)), DEADLOCKED, 0, 0)


def is_shuffled(machine: LaunchState) -> bool:
    return machine.schedule != IN_ORDER and machine.schedule != REVERSED


def arrange_threads(machine: LaunchState) -> None:
    arrange(machine, machine.lane_order, LANES)
    arrange(machine, machine.warp_order, machine.warp_count)


def arrange(machine: LaunchState, order: Words, count: int) -> None:
    """Fills `order` with the numbers below `count`."""
    for index in range(count):
        order[index] = count - 1 - index if machine.schedule == REVERSED else index
        if is_shuffled(machine):
            other = random_below(machine, index + 1)
            order[index] = order[other]
            order[other] = index


def random_below(machine: LaunchState, bound: int) -> int:
    machine.random = machine.random * 6364136223846793005 + 1442695040888963407  # Knuth's 64-bit generator
    return (machine.random >> 33 & 0x7FFFFFFF) * bound >> 31
