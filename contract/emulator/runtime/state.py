"""The records that the scheduler, the checks and the generated code share."""

from __future__ import annotations

from ..llvm.native import call
from ..llvm.structs import Array, Bytes, Struct, Words, size_of

LANES = 32
ALL_LANES = 0xFFFFFFFF
BARRIERS = 16
EXCHANGE_ROWS = 80  # the least; a wgmma may need more
WARPGROUP_WARPS = 4
IN_ORDER, REVERSED = 0, 1  # schedules; any other shuffles

# A lane stops with a key: the number of its Stop in the high half, and a lane mask or barrier in the low half.
EXITED = 0
# It resumes at the offset of a step, whose low bits give the phase. The step gets that above its mask of lanes.
PHASE_MASK, PHASE_SHIFT = 7, 32
NO_RESUME = 1 << 32
VARIANT_ACCESS_SHIFT = 10  # the variant of a stop that touches memory has the access above these bits

RERUN, ONE_BY_ONE = 1, 2  # see `lane_conflicts`

# Kinds of Stop.
EXIT, PAUSE, MASKED, WHOLE_WARP, CONVERGED, BARRIER, PARKED, WARPGROUP = range(8)

# An access is described by one integer: its size in bytes, these flags, its state space, and its site.
SIZE_MASK = 0xFF
# A strong access is volatile or atomic. A remote one may reach another block of the cluster.
WRITES, READS, STRONG, GENERIC, ASYNC, REMOTE = (1 << bit for bit in range(8, 14))
SPACE_SHIFT, SITE_SHIFT = 14, 17
MAX_SITES = 1 << 16

# Events that native code hands to Python. The first eight are faults; from TRAPPED on they end the launch.
OUT_OF_BOUNDS, MISALIGNED, RACE, UNWRITTEN, RACE_OF_BLOCKS, UNFENCED, UNFINISHED, ABSENT_BLOCK = range(8)
PRINTED, STUCK = range(8, 10)
TRAPPED, ASSERTED, OUT_OF_STEPS, DEADLOCKED, NOT_IN_MASK, LANES_MISSING, OUT_OF_MEMORY = range(10, 17)
NO_MBARRIER, BAD_COUNT, EXTRA_ARRIVAL, TOO_MANY_MBARRIERS, WARPS_MISSING, DESCRIPTORS_DIFFER = range(17, 23)
UNALIGNED_COPY, UNALIGNED_BOX, NEGATIVE_BOX, MISPLACED_MAP, BAD_MAP, BAD_REDUCTION, INTERLEAVED = range(23, 30)
FAULTS_PER_KIND = 3


class SiteReach(Struct):
    """How far one instruction went into a sparse buffer."""

    end: int  # of its farthest access
    blocks: int  # how many blocks ran it there
    last_block: int  # the number of the latest, plus one


class SparseRegion(Struct):
    size: int
    sites: Array[SiteReach]


class GlobalRegion(Struct):
    start: int
    size: int  # 0 for a sparse buffer, so that no access to it is made
    host: int
    sparse: SparseRegion
    # See `lane_conflicts`.
    is_written: int
    has_backup: int
    read_turn: int
    write_turn: int
    # The footprint of one turn's accesses.
    footprint_turn: int
    low: int
    high: int
    pattern: int  # how each of them deals bytes out to the lanes, or 0 if they differ
    lanes: int
    are_apart: int
    are_strong: int


class Backup(Struct):
    """The bytes that the region had before the launch follow this record."""

    region: GlobalRegion
    earlier: Backup


class LoggedAccess(Struct):
    region: GlobalRegion
    lanes: int
    access: int
    fuel: int
    first: int
    each: Array[int]


class Touched(Struct):
    """Masks of the lanes that have touched some global bytes, with those of strong accesses in the high half."""

    start: int
    touched: int
    written: int


class Segment(Struct):
    space: int
    start: int
    size: int
    offset: int  # into the block's shared memory, the thread or the arguments; a constant's host address
    is_watched: int


class Stop(Struct):
    """A reason for a thread to return to the scheduler."""

    kind: int
    handler: int  # called with the warp, the lanes that take part, and `variant`
    variant: int


class Update(Struct):
    """A store that changed global memory (see `global_races`)."""

    target: int
    cluster: int
    stamp: int


class LaunchState(Struct):
    """One launch."""

    fuel: int  # steps left before the launch counts as hung
    code: int  # the first step
    stops: Array[Stop]
    on_event: int
    halted: int
    steps: int
    max_steps: int
    schedule: int
    random: int
    stray_byte: int
    shared_byte: int
    watch_shared: int
    regions: Array[GlobalRegion]
    region_mask: int
    segments: Array[Segment]
    segment_count: int
    arguments: int
    tables: Array[int]
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    cluster_x: int
    cluster_y: int
    cluster_z: int
    cluster_size: int
    has_clusters: int  # whether the launch names one
    is_async: int  # whether the kernel has mbarriers, bulk copies, wgmma or clusters
    is_compact: int  # see `addresses`
    exchange_rows: int
    register_bytes: int  # of a warp
    literal_rows: int
    literal_bytes: int
    thread_count: int
    warp_count: int  # of a block
    cluster_warps: int
    thread_bytes: int
    local_offset: int
    shared_bytes: int
    dynamic_bytes: int
    lane_order: Words
    warp_order: Words
    stray: int  # 32 bytes that stand in for whatever a faulty access aimed at
    faulted_sites: Bytes  # a bit for each kind of fault
    fault_counts: Bytes
    prints_left: int
    updates: Array[Update]
    handovers: Array[Update]
    reached: Bytes  # 1 for each basic block that has run
    chosen: Array[int]  # if it is not null, only these clusters run
    chosen_count: int
    chosen_steps: int  # after which no more of them start
    blocks_run: int
    workspace: int  # outlives the launch, so that its pages need not be mapped and zeroed again
    addresses: Array[int]  # see `warp_memory`
    shared_addresses: Words
    places: Words
    data: int
    # See `lane_conflicts`.
    one_by_one: int
    rerun: int
    turn: int
    long_turn: int  # the last that has filled the log
    log: Array[LoggedAccess]
    logged: int
    touched: Array[Touched]
    backups: Backup


class Cell(Struct):
    """The latest accesses to a piece of shared memory, as stamps (see `shared_races`)."""

    write: int
    read: int
    other_read: int


class Barrier(Struct):
    expected: int  # warps; 0 for all that are left
    arrived: int
    waiting: int  # a mask of warps
    votes: int
    voters: int
    knows: Array[int]


class Completion(Struct):
    """A copy that has yet to tell its mbarrier that it is done."""

    size: int
    time: int


class Mbarrier(Struct):
    """The state of an mbarrier, or of a cluster's barrier. Shared memory holds only its number."""

    place: int  # its host address
    location: int  # its shared address
    made: int  # the stamp of its init
    agent: int  # stands for the copies that complete on it
    expected: int  # arrivals in each phase
    pending: int
    pending_bytes: int
    phase: int
    completion_time: int
    is_awaited: int
    gathered: Array[int]  # what the arrivals so far knew
    completed: Array[int]  # the same, when the last phase completed
    copies: Array[Completion]  # a ring
    copies_started: int
    copies_done: int


class AsyncGroups(Struct):
    """The wgmma of a warp, or the bulk stores of a thread. Their groups finish in order."""

    committed: int
    finished: int
    latest: int  # the time of the last operation
    times: Array[int]  # a ring, with that time for each group


class BlockCluster(Struct):
    """Room for blocks that run together: one, in most launches. It is used again when they end."""

    number: int
    machine: LaunchState
    blocks: Array[ThreadBlock]
    warps: Array[Warp]  # of all its blocks
    live_blocks: int
    clock: int
    start_time: int
    fence_time: int
    agents: int  # how many entries of a vector clock are in use (see `clocks`)
    barrier: Mbarrier
    mbarriers: Array[int]  # their addresses
    mbarrier_count: int
    idle_polls: int
    scratch: int
    next: BlockCluster


class ThreadBlock(Struct):
    x: int
    y: int
    z: int
    rank: int
    machine: LaunchState
    cluster: BlockCluster
    warps: Array[Warp]
    live_warps: int
    barriers: Array[Barrier]
    busy_barriers: int
    shared: int
    cells: Array[Cell]
    halvings: Bytes  # of each granule; see `shared_races`
    barrier_time: int
    spare_registers: int


class Warp(Struct):
    machine: LaunchState
    cluster: BlockCluster
    block: ThreadBlock
    index: int
    number: int  # in the cluster
    threads: int
    registers: int
    coordinates: Words  # a row each for x, y and z
    exchange: Words  # rows of 32 words, through which lanes pass operands and get results
    keys: Array[int]
    resumes: Words
    next_resume: int  # the least among the lanes that wait for the running ones to reach them
    # Masks of lanes.
    present: int
    live: int
    ready: int
    waiting: int
    running: int  # in this turn, and not at a stop yet
    woken: int  # ready from the next round on
    parked: int  # see `waits`
    product: int  # the key of the wgmma at which it waits for its warpgroup
    products: AsyncGroups
    # Times on the cluster's clock (see `clocks`).
    phase_time: int  # of the last phase that it has learnt from
    sync_time: int
    meeting_time: int
    fence_time: int
    acquire_time: int
    partial_sync_time: int
    signal_time: int  # see `global_races`
    signal_turn: int
    knows: Array[int]
    copies: int  # see `async_copies`
    copy_count: int
    copy_capacity: int
    copy_groups: Words  # how many each lane has committed
    copies_for: int  # the author of those that are landing, if that is an mbarrier


class Copies(Struct):
    """A cp.async in flight. Its lanes' groups, targets and data follow this record."""

    lanes: int
    access: int


GROUPS, TARGETS, DATA = (size_of(Copies) + 4 * LANES * words for words in (0, 1, 2))
COPIES_BYTES = DATA + 16 * LANES


class Thread(Struct):
    """Its local memory follows this record."""

    exchange: int  # this lane's column
    staged_low: int  # the value that a store is about to write
    staged_high: int
    machine: LaunchState
    cluster: BlockCluster
    block: ThreadBlock
    warp: Warp
    index: int
    number: int  # in the cluster
    author: int  # whom the stamps of its accesses name: itself, or an mbarrier that it copies for
    x: int
    y: int
    z: int
    knows: Array[int]
    carry: int
    stores: AsyncGroups
    awaited: int  # the address of the record that it is parked on
    arrivals: int  # at the cluster's barrier
    registers: int


def thread_at(warp: Warp, lane: int) -> Thread:
    return Thread(warp.threads + lane * warp.machine.thread_bytes)


def copies_at(warp: Warp, index: int) -> Copies:
    return Copies(warp.copies + index * COPIES_BYTES)


def halt(thread: Thread, event: int, detail: int, extra: int) -> None:
    machine = thread.machine
    if not machine.halted:
        machine.halted = 1
        call(machine.on_event, event, thread.address, detail, extra, 0)


def out_of_memory(machine: LaunchState) -> None:
    machine.halted = 1
    call(machine.on_event, OUT_OF_MEMORY, 0, 0, 0, 0)


def fault(thread: Thread, event: int, access: int, address: int, other: int) -> None:
    machine = thread.machine
    site = access >> SITE_SHIFT
    kind = RACE if event == RACE_OF_BLOCKS else event
    if machine.fault_counts[kind] < FAULTS_PER_KIND and not machine.faulted_sites[site] >> kind & 1:
        machine.fault_counts[kind] += 1
        machine.faulted_sites[site] |= 1 << kind
        call(machine.on_event, event, thread.address, access, address, other)


def print_formatted(thread: Thread, text: int, values: int) -> int:
    machine = thread.machine
    if machine.prints_left == 0:
        return 0
    machine.prints_left -= 1
    return call(machine.on_event, PRINTED, thread.address, text, values, 0)
