"""Turns emulated addresses into host pointers. A faulty access is reported and sent to a stand-in."""

from ..addresses import CONST, GLOBAL, LOCAL, PARAM, RANK_SHIFT, REGION_BITS, SEGMENT_BITS, SHARED, WINDOW_MASK
from ..llvm.native import fill, inline, separate
from ..llvm.structs import Bytes, fields
from .clocks import has_met
from .lane_conflicts import note_access
from .shared_races import watch_engine_read, watch_engine_write, watch_read, watch_write
from .state import (
    ABSENT_BLOCK,
    GENERIC,
    LANES,
    MISALIGNED,
    OUT_OF_BOUNDS,
    READS,
    REMOTE,
    SITE_SHIFT,
    SIZE_MASK,
    SPACE_SHIFT,
    WRITES,
    GlobalRegion,
    LaunchState,
    Segment,
    SparseRegion,
    Thread,
    ThreadBlock,
    fault,
)

STAGED_OFFSET = fields(Thread)["staged_low"][0]


@separate
def locate(thread: Thread, address: int, access: int) -> int:
    """Any access. The value of a store that may reach shared memory is staged in the thread."""
    space = access >> SPACE_SHIFT & 7
    if access & GENERIC and address >> 32 >= SHARED and address >> 32 <= PARAM:
        space = address >> 32
        access |= space << SPACE_SHIFT
    if space == GLOBAL:
        return locate_global(thread, address, access, access & SIZE_MASK)
    address &= 0xFFFFFFFF
    if space == SHARED:
        return write_shared(thread, address, access) if access & WRITES else read_shared(thread, address, access)
    segment = find_segment(thread.machine, address, access)
    if not segment.address or (access & WRITES and space != LOCAL):
        return refuse(thread, address, access)
    base = thread.address if space == LOCAL else 0 if space == CONST else thread.machine.arguments
    return base + segment.offset + address - segment.start


@separate
def locate_global(thread: Thread, address: int, access: int, used: int) -> int:
    """`used` is less than the access's size in a cp.async that fills the rest with zeros."""
    machine = thread.machine
    region = region_of(machine, address)
    offset = address - region.start
    if address & (access & SIZE_MASK) - 1:
        return refuse(thread, address, access)
    if offset >= 0 and offset <= region.size - used:
        return touch(thread, region, offset, access)
    if region.sparse.address and offset >= 0 and offset <= region.sparse.size - used:
        return touch_sparse(thread, region.sparse, offset + used, access)
    # A table of pointers that PyTorch code has filled holds the buffers' host addresses.
    for index in range(machine.region_mask + 1):
        region = machine.regions[index]
        if region.size > 0 and address >= region.host and address <= region.host + region.size - used:
            return touch(thread, region, address - region.host, access)
        if region.sparse.address and address >= region.host and address <= region.host + region.sparse.size - used:
            return touch_sparse(thread, region.sparse, address - region.host + used, access)
    return refuse(thread, address, access)


@inline
def region_of(machine: LaunchState, address: int) -> GlobalRegion:
    return machine.regions[address >> REGION_BITS & machine.region_mask]


def touch(thread: Thread, region: GlobalRegion, offset: int, access: int) -> int:
    lane = thread.index % LANES
    note_access(thread.machine, region, 1 << lane, access, region.start + offset - lane * (access & SIZE_MASK), 0)
    return region.host + offset


def touch_sparse(thread: Thread, region: SparseRegion, end: int, access: int) -> int:
    """A read finds zeros and a write is dropped, so the buffer takes no memory."""
    reach = region.sites[access >> SITE_SHIFT]
    reach.end = max(reach.end, end)
    if reach.last_block != thread.cluster.number + 1:
        reach.last_block = thread.cluster.number + 1
        reach.blocks += 1
    fill(thread.machine.stray, 0, 32)
    return thread.machine.stray


@inline
def find_segment(machine: LaunchState, address: int, access: int) -> Segment:
    """The variable that holds all of an aligned access, or null."""
    size = access & SIZE_MASK
    space = access >> SPACE_SHIFT & 7
    number = address >> SEGMENT_BITS
    if machine.is_compact and space == SHARED:
        address &= WINDOW_MASK
        number = compact_segment(machine, address)
    if number >= machine.segment_count or address & size - 1:
        return Segment(0)
    segment = machine.segments[number]
    offset = address - segment.start
    if segment.space != space or offset < 0 or offset + size > segment.size:
        return Segment(0)
    return segment


def compact_segment(machine: LaunchState, address: int) -> int:
    """The shared variables are listed from the highest address down."""
    for number in range(machine.segment_count):
        if machine.segments[number].space == SHARED and machine.segments[number].start <= address:
            return number
    return 0


def owner_of(thread: Thread, address: int, access: int) -> ThreadBlock:
    """The block whose shared memory the address names, or null."""
    rank = address >> RANK_SHIFT
    if not thread.machine.is_compact or rank == thread.block.rank:
        return thread.block
    if not access & (REMOTE | GENERIC):
        return ThreadBlock(0) if rank else thread.block
    if rank >= thread.machine.cluster_size:
        return ThreadBlock(0)
    block = thread.cluster.blocks[rank]
    if block.live_warps == 0 or not has_met(thread.warp, block):
        fault(thread, ABSENT_BLOCK, access, address, block.live_warps)
    return block


def offset_in(segment: Segment, address: int) -> int:
    return address - segment.start & WINDOW_MASK


@separate
def read_shared(thread: Thread, address: int, access: int) -> int:
    block = owner_of(thread, address, access)
    segment = find_segment(thread.machine, address, access)
    if not segment.address or not block.address:
        return refuse(thread, address, access)
    if segment.is_watched:
        watch_read(thread, block, segment.offset + offset_in(segment, address), address, access)
    return block.shared + segment.offset + offset_in(segment, address)


def write_shared(thread: Thread, address: int, access: int) -> int:
    value = 0 if access & READS else thread.address + STAGED_OFFSET
    return write_shared_from(thread, address, access, Bytes(value))


@separate
def write_shared_from(thread: Thread, address: int, access: int, value: Bytes) -> int:
    block = owner_of(thread, address, access)
    segment = find_segment(thread.machine, address, access)
    if not segment.address or not block.address:
        return refuse(thread, address, access)
    if segment.is_watched:
        watch_write(thread, block, segment.offset + offset_in(segment, address), address, access, value)
    return block.shared + segment.offset + offset_in(segment, address)


def reach_by_engine(thread: Thread, warps: int, address: int, access: int, stamp: int) -> int:
    """An access to shared memory by a bulk copy or a wgmma. With no stamp it is not watched."""
    block = owner_of(thread, address, access)
    segment = find_segment(thread.machine, address, access)
    if not segment.address or not block.address:
        return refuse(thread, address, access)
    place = segment.offset + offset_in(segment, address)
    if stamp and segment.is_watched:
        if access & WRITES:
            watch_engine_write(thread, block, place, address, access, stamp)
        else:
            watch_engine_read(thread, warps, place, address, access, stamp)
    return block.shared + place


def swizzled(address: int, span: int, first_row: int) -> int:
    """Within each `span` bytes, the row of 128 bytes decides which pieces of 16 change places."""
    return address ^ ((address >> 7) - first_row & (span >> 4) - 1) << 4


def refuse(thread: Thread, address: int, access: int) -> int:
    machine = thread.machine
    fault(thread, MISALIGNED if address & (access & SIZE_MASK) - 1 else OUT_OF_BOUNDS, access, address, 0)
    fill(machine.stray, machine.stray_byte, 32)
    return machine.stray
