"""The memory of a resident cluster, which is one allocation, and the state that its blocks start in."""

from ..llvm.native import allocate_unset, copy, fill, release
from ..llvm.structs import Array, Bytes, Words, size_of
from .clocks import GROUPS_KEPT, LATEST_START, MBARRIERS, tick
from .mbarriers import MAX_MBARRIERS, lay_out_mbarrier, mbarrier_bytes, most_agents, restart
from .shared_races import cell_bytes, granules_of
from .state import (
    BARRIERS,
    LANES,
    WARPGROUP_WARPS,
    AsyncGroups,
    Barrier,
    BlockCluster,
    Cell,
    LaunchState,
    Mbarrier,
    ThreadBlock,
    Warp,
    thread_at,
)
from .warps import clear_barriers

CACHE_LINE = 64
LANE_CLOCK_BYTES = 8 * LANES
GROUPS_BYTES = size_of(AsyncGroups) + 8 * GROUPS_KEPT
SCRATCH_BYTES = 256 * 32 + 4 * LANES  # the widest b of a wgmma, and room to transpose a piece of it
BLOCK_REGISTERS = 65_536
OWN_ROWS = 5  # of a warp: where its lanes resume, their groups of copies, and three coordinates


def lines(size: int) -> int:
    return size + CACHE_LINE - 1 & -CACHE_LINE


def clock_bytes(machine: LaunchState) -> int:
    return lines(8 * most_agents(machine))


def warp_bytes(machine: LaunchState) -> int:
    lanes = (1 + LANES) * LANE_CLOCK_BYTES + LANES * machine.thread_bytes
    rows = lines(machine.register_bytes) + 4 * LANES * (machine.exchange_rows + OWN_ROWS)
    return rows + clock_bytes(machine) + lanes + lines(GROUPS_BYTES)


def block_bytes(machine: LaunchState) -> int:
    barriers = lines(BARRIERS * size_of(Barrier)) + BARRIERS * clock_bytes(machine)
    return barriers + lines(granules_of(machine)) + machine.warp_count * warp_bytes(machine)


def shared_bytes(machine: LaunchState) -> int:
    """A block's shared memory and its cells. Most of them are never touched, so they are not zeroed."""
    return lines(machine.shared_bytes + cell_bytes(machine))


def cluster_bytes(machine: LaunchState) -> int:
    return zeroed_bytes(machine) + CACHE_LINE + machine.cluster_size * shared_bytes(machine)


def zeroed_bytes(machine: LaunchState) -> int:
    records = (
        size_of(BlockCluster) + machine.cluster_size * size_of(ThreadBlock) + machine.cluster_warps * size_of(Warp)
    )
    engines = SCRATCH_BYTES + 8 * MAX_MBARRIERS + mbarrier_bytes(machine) if machine.is_async else 0
    return records + CACHE_LINE + machine.cluster_size * block_bytes(machine) + engines


def new_cluster(machine: LaunchState) -> BlockCluster:
    """Its address is 0 if there is no memory."""
    cluster = BlockCluster(allocate_unset(cluster_bytes(machine)))
    if cluster.address:
        lay_out_cluster(machine, cluster)
    return cluster


def lay_out_cluster(machine: LaunchState, cluster: BlockCluster) -> None:
    fill(cluster.address, 0, zeroed_bytes(machine))
    cluster.machine = machine
    cluster.blocks = Array[ThreadBlock](cluster.address + size_of(BlockCluster))
    cluster.warps = Array[Warp](cluster.blocks[machine.cluster_size].address)
    free = lines(cluster.warps[machine.cluster_warps].address)
    for rank in range(machine.cluster_size):
        lay_out_block(cluster, rank, free)
        free += block_bytes(machine)
    if machine.is_async:
        cluster.scratch = free
        cluster.mbarriers = Array[int](free + SCRATCH_BYTES)
        cluster.barrier = Mbarrier(cluster.mbarriers.address + 8 * MAX_MBARRIERS)
        lay_out_mbarrier(machine, cluster.barrier)


def lay_out_block(cluster: BlockCluster, rank: int, free: int) -> None:
    machine = cluster.machine
    block = cluster.blocks[rank]
    block.machine = machine
    block.cluster = cluster
    block.rank = rank
    block.warps = Array[Warp](cluster.warps[rank * machine.warp_count].address)
    block.barriers = Array[Barrier](free)
    free += lines(BARRIERS * size_of(Barrier))
    for index in range(BARRIERS):
        block.barriers[index].knows = Array[int](free)
        free += clock_bytes(machine)
    for index in range(machine.warp_count):
        lay_out_warp(block, index, free)
        free += warp_bytes(machine)
    block.halvings = Bytes(free)
    block.shared = lines(cluster.address + zeroed_bytes(machine)) + rank * shared_bytes(machine)
    block.cells = Array[Cell](block.shared + machine.shared_bytes)
    fill(block.cells.address, 0, granules_of(machine) * size_of(Cell))  # the narrower ones are copied from these


def lay_out_warp(block: ThreadBlock, index: int, free: int) -> None:
    machine = block.machine
    warp = block.warps[index]
    warp.machine = machine
    warp.cluster = block.cluster
    warp.block = block
    warp.index = index
    warp.number = block.rank * machine.warp_count + index
    warp.registers = free
    copy(free, machine.literal_rows, machine.literal_bytes)
    free += lines(machine.register_bytes)
    warp.resumes = Words(free)
    warp.copy_groups = Words(free + 4 * LANES)
    warp.coordinates = Words(free + 8 * LANES)
    free += 4 * LANES * OWN_ROWS
    warp.exchange = Words(free)
    warp.knows = Array[int](free + 4 * LANES * machine.exchange_rows)
    warp.products = AsyncGroups(warp.knows.address + clock_bytes(machine))
    warp.products.times = Array[int](warp.products.address + size_of(AsyncGroups))
    warp.keys = Array[int](warp.products.address + lines(GROUPS_BYTES))
    warp.threads = warp.keys.address + (1 + LANES) * LANE_CLOCK_BYTES
    for lane in range(min(LANES, machine.thread_count - index * LANES)):
        warp.present |= 1 << lane
        thread = thread_at(warp, lane)
        thread.machine = machine
        thread.cluster = block.cluster
        thread.block = block
        thread.warp = warp
        thread.exchange = warp.exchange.address + 4 * lane
        thread.knows = Array[int](warp.keys.address + (1 + lane) * LANE_CLOCK_BYTES)
        thread.index = index * LANES + lane
        thread.number = thread.author = warp.number * LANES + lane
        thread.x = warp.coordinates[lane] = thread.index % machine.block_x
        thread.y = warp.coordinates[LANES + lane] = thread.index // machine.block_x % machine.block_y
        thread.z = warp.coordinates[2 * LANES + lane] = thread.index // (machine.block_x * machine.block_y)


def free_records(cluster: BlockCluster) -> None:
    """Those that its threads have allocated."""
    for number in range(cluster.machine.cluster_warps):
        release(cluster.warps[number].copies)
        for lane in range(LANES if cluster.machine.is_async else 0):
            release(thread_at(cluster.warps[number], lane).stores.address)
    for number in range(MAX_MBARRIERS if cluster.machine.is_async else 0):
        release(cluster.mbarriers[number])


def free_cluster(cluster: BlockCluster) -> None:
    free_records(cluster)
    release(cluster.address)


def forget_past(cluster: BlockCluster) -> None:
    """Old stamps are harmless only while the clock goes on, and it cannot do that for ever."""
    machine = cluster.machine
    following = cluster.next
    free_records(cluster)
    lay_out_cluster(machine, cluster)
    cluster.next = following


def start_cluster(cluster: BlockCluster, number: int) -> None:
    machine = cluster.machine
    if cluster.clock > LATEST_START:
        forget_past(cluster)
    cluster.number = number
    cluster.live_blocks = machine.cluster_size
    cluster.start_time = tick(cluster)
    across = machine.grid_x // machine.cluster_x
    down = machine.grid_y // machine.cluster_y
    for rank in range(machine.cluster_size):
        block = cluster.blocks[rank]
        block.x = number % across * machine.cluster_x + rank % machine.cluster_x
        block.y = number // across % down * machine.cluster_y + rank // machine.cluster_x % machine.cluster_y
        block.z = number // (across * down) * machine.cluster_z + rank // (machine.cluster_x * machine.cluster_y)
        start_block(block)
    cluster.mbarrier_count = cluster.idle_polls = 0
    cluster.agents = machine.cluster_warps * (MBARRIERS if machine.is_async else 1)
    if machine.is_async:
        restart(cluster.barrier, machine.cluster_size * machine.thread_count)


def start_block(block: ThreadBlock) -> None:
    machine = block.machine
    block.live_warps = machine.warp_count
    block.barrier_time = block.cluster.start_time
    block.spare_registers = 0
    clear_barriers(block)
    fill(block.shared, machine.shared_byte, machine.shared_bytes)
    fill(block.halvings.address, 0, granules_of(machine))  # the whole cells hold only stamps of earlier blocks
    local_bytes = machine.thread_bytes - machine.local_offset
    # The most that ptxas can have given each thread.
    registers = BLOCK_REGISTERS // (LANES * (machine.warp_count + WARPGROUP_WARPS - 1 & -WARPGROUP_WARPS)) & -8
    for index in range(machine.warp_count):
        warp = block.warps[index]
        warp.live = warp.ready = warp.present
        warp.waiting = warp.woken = warp.products.committed = warp.products.finished = warp.copy_count = 0
        fill(warp.resumes.address, 0, 4 * LANES)
        for lane in range(LANES if local_bytes or machine.is_async else 0):
            thread = thread_at(warp, lane)
            thread.arrivals = 0
            thread.registers = registers
            if local_bytes:
                fill(thread.address + machine.local_offset, machine.shared_byte, local_bytes)
