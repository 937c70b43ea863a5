"""A load or a store by many lanes at once. Their addresses and data are in the launch's `addresses` and `data`.

Nearly always they all lie in one buffer or variable, which is then found once. A lane that lies elsewhere takes the
way of a single thread. In a run, each lane's address follows the last one's, and one comparison checks them all.
"""

from ..addresses import GLOBAL, RANK_SHIFT, REGION_BITS, SHARED
from ..llvm.native import copy, inline, is_below, lowest_bit
from ..llvm.structs import Array, Bytes
from .clocks import stamp_for
from .lane_conflicts import note_access
from .memory import STAGED_OFFSET, find_segment, locate, offset_in, read_shared, write_shared_from
from .shared_races import is_plain_read, is_plain_write, watch_read, watch_write
from .state import (
    GENERIC,
    LANES,
    READS,
    SPACE_SHIFT,
    GlobalRegion,
    LaunchState,
    Segment,
    Warp,
    thread_at,
)


def load_lanes(warp: Warp, lanes: int, access: int, is_run: bool, size: int) -> int:
    """Returns where the data is, one lane's after another."""
    machine = warp.machine
    addresses = machine.addresses
    access = with_space(addresses, lanes, access)
    space = access >> SPACE_SHIFT & 7
    if space == SHARED:
        load_shared(warp, lanes, addresses, access, machine.data, size)
        return machine.data
    region = region_of(machine, addresses[lowest_bit(lanes)])
    if space == GLOBAL and is_run and holds_run(region, addresses[0], size):
        note_access(machine, region, lanes, access, addresses[0], 0)
        return region.host + addresses[0] - region.start
    rest = gather(machine, region, lanes, addresses, machine.data, size) if space == GLOBAL else lanes
    if rest != lanes:
        note_access(machine, region, lanes & ~rest, access, 0, addresses.address)
    while rest:
        lane = lowest_bit(rest)
        rest &= rest - 1
        copy(machine.data + lane * size, locate(thread_at(warp, lane), addresses[lane], access), size)
    return machine.data


def store_lanes(warp: Warp, lanes: int, access: int, is_run: bool, size: int) -> None:
    machine = warp.machine
    addresses = machine.addresses
    access = with_space(addresses, lanes, access)
    space = access >> SPACE_SHIFT & 7
    if space == SHARED:
        store_shared(warp, lanes, addresses, access, machine.data, size)
        return
    region = region_of(machine, addresses[lowest_bit(lanes)])
    if space == GLOBAL and is_run and holds_run(region, addresses[0], size):
        note_access(machine, region, lanes, access, addresses[0], 0)
        copy(region.host + addresses[0] - region.start, machine.data, LANES * size)
        return
    inside = lanes_inside(region, lanes, addresses, size) if space == GLOBAL else 0
    if inside:
        note_access(machine, region, inside, access, 0, addresses.address)
    for position in range(LANES):
        lane = machine.lane_order[position]
        if inside >> lane & 1:
            copy(region.host + addresses[lane] - region.start, machine.data + lane * size, size)
        elif lanes >> lane & 1:
            thread = thread_at(warp, lane)
            copy(thread.address + STAGED_OFFSET, machine.data + lane * size, min(size, 16))
            copy(locate(thread, addresses[lane], access), machine.data + lane * size, size)


@inline
def with_space(addresses: Array[int], lanes: int, access: int) -> int:
    """A generic access in which every lane names shared memory becomes a shared one."""
    if not access & GENERIC or addresses[lowest_bit(lanes)] >> 32 != SHARED:
        return access
    for lane in range(LANES):
        if lanes >> lane & 1 and addresses[lane] >> 32 != SHARED:
            return access
    for lane in range(LANES):
        addresses[lane] &= 0xFFFFFFFF
    return access | SHARED << SPACE_SHIFT


@inline
def region_of(machine: LaunchState, address: int) -> GlobalRegion:
    return machine.regions[address >> REGION_BITS & machine.region_mask]


@inline
def holds_run(region: GlobalRegion, address: int, size: int) -> bool:
    offset = address - region.start
    return offset >= 0 and offset <= region.size - LANES * size and not address & size - 1


@inline
def is_inside(offset: int, extent: int, size: int) -> bool:
    """For an object that is aligned to the access's size."""
    return is_below(offset, extent & -size) & (offset & size - 1 == 0)


@inline
def lanes_inside(region: GlobalRegion, lanes: int, addresses: Array[int], size: int) -> int:
    inside = 0
    for lane in range(LANES):
        inside |= is_inside(addresses[lane] - region.start, region.size, size) << lane
    return inside & lanes


@inline
def gather(machine: LaunchState, region: GlobalRegion, lanes: int, addresses: Array[int], to: int, size: int) -> int:
    """Reads for the lanes that lie in the region, and returns the others."""
    start = region.start
    extent = region.size
    host = region.host
    rest = 0
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        offset = addresses[lane] - start
        if is_inside(offset, extent, size):
            copy(to + lane * size, host + offset, size)
        else:
            rest |= 1 << lane
    return rest


@inline
def own_segment(warp: Warp, lanes: int, addresses: Array[int], access: int) -> Segment:
    """The variable of the warp's block that the first lane names. Segment 0 is empty."""
    machine = warp.machine
    lane = lowest_bit(lanes)
    segment = find_segment(thread_at(warp, lane), addresses[lane], access)
    is_own = not machine.is_compact or addresses[lane] >> RANK_SHIFT == warp.block.rank
    return segment if segment.address and is_own and not segment.start & 15 else machine.segments[0]


@inline
def load_shared(warp: Warp, lanes: int, addresses: Array[int], access: int, to: int, size: int) -> None:
    block = warp.block
    segment = own_segment(warp, lanes, addresses, access)
    start = addresses[lowest_bit(lanes)] - offset_in(segment, addresses[lowest_bit(lanes)])
    extent = segment.size
    first_place = segment.offset
    shared = block.shared
    stamp = stamp_for(warp.cluster, access, warp.number * LANES)
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        address = addresses[lane]
        place = first_place + address - start
        if not is_inside(address - start, extent, size):
            copy(to + lane * size, read_shared(thread_at(warp, lane), address, access), size)
            continue
        if segment.is_watched and not is_plain_read(warp, block, place, stamp + lane, size):
            watch_read(thread_at(warp, lane), block, place, address, access)
        copy(to + lane * size, shared + place, size)


@inline
def store_shared(warp: Warp, lanes: int, addresses: Array[int], access: int, data: int, size: int) -> int:
    """Returns the lanes that were not refused. A cp.async is only watched as it is issued, and stores when it lands."""
    machine = warp.machine
    block = warp.block
    segment = own_segment(warp, lanes, addresses, access)
    start = addresses[lowest_bit(lanes)] - offset_in(segment, addresses[lowest_bit(lanes)])
    extent = segment.size
    first_place = segment.offset
    shared = block.shared
    stamp = stamp_for(warp.cluster, access, 0)
    for position in range(LANES):
        lane = machine.lane_order[position]
        if not lanes >> lane & 1:
            continue
        address = addresses[lane]
        place = first_place + address - start
        value = Bytes(data + lane * size)
        to = shared + place
        writer = warp.number * LANES + lane
        author = warp.copies_for if warp.copies_for else writer
        if not is_inside(address - start, extent, size):
            to = write_shared_from(thread_at(warp, lane), address, access, value)
            lanes &= ~((to == machine.stray) << lane)
        elif segment.is_watched and not is_plain_write(warp, writer, place, access, stamp | author, size):
            watch_write(thread_at(warp, lane), block, place, address, access, value)
        if not access & READS:
            copy(to, value.address, size)
    return lanes
