"""A load or a store by many lanes at once. Their data is in the launch's `data`, one lane's after another.

Nearly always they all lie in one buffer or variable, which is then found once. A lane that lies elsewhere takes the
way of a single thread. In a run, each lane's address follows the last one's, and one comparison checks them all.
"""

from ..addresses import GLOBAL, RANK_SHIFT, SHARED
from ..llvm.native import copy, each_bit, fill, inline, lowest_bit, separate
from ..llvm.rows import farthest_long, longs_within, words_within
from ..llvm.structs import Bytes, Words
from .clocks import stamp_for
from .lane_conflicts import note_access
from .memory import (
    STAGED_OFFSET,
    find_segment,
    locate,
    offset_in,
    read_shared,
    region_of,
    touch_sparse,
    write_shared_from,
)
from .state import GENERIC, LANES, READS, SIZE_MASK, SPACE_SHIFT, GlobalRegion, LaunchState, Warp, thread_at
from .usual_accesses import watch_usual_reads, watch_usual_writes

# Global memory. The addresses are in the launch's `addresses`.


def locate_run(warp: Warp, lanes: int, access: int, first: int) -> int:
    """The host address of a run that lies in a buffer, or else 0."""
    machine = warp.machine
    region = region_of(machine, first)
    offset = first - region.start
    size = access & SIZE_MASK
    if offset < 0 or offset > region.size - LANES * size or offset & size - 1:
        return 0
    note_access(machine, region, lanes, access, first, 0)
    return region.host + offset


def load_lanes(warp: Warp, lanes: int, access: int, size: int) -> None:
    machine = warp.machine
    if access & GENERIC and size <= 16 and are_shared(machine, lanes):
        load_shared(warp, lanes, machine.shared_addresses, access | SHARED << SPACE_SHIFT, machine.data, size)
        return
    rest = gather(warp, lanes, access, machine.data, size) if access >> SPACE_SHIFT & 7 == GLOBAL else lanes
    while rest:
        lane = lowest_bit(rest)
        rest &= rest - 1
        copy(machine.data + lane * size, locate(thread_at(warp, lane), machine.addresses[lane], access), size)


def store_lanes(warp: Warp, lanes: int, access: int, size: int) -> None:
    machine = warp.machine
    addresses = machine.addresses
    data = machine.data
    if access & GENERIC and size <= 16 and are_shared(machine, lanes):
        store_shared(warp, lanes, machine.shared_addresses, access | SHARED << SPACE_SHIFT, data, size)
        return
    region = region_of(machine, addresses[lowest_bit(lanes)])
    inside = 0
    if access >> SPACE_SHIFT & 7 == GLOBAL:
        inside = lanes & longs_within(addresses.address, region.start, region.size, size)
        lanes &= ~reach_sparse(warp, region, lanes, access)
    if inside:
        note_access(machine, region, inside, access, 0, addresses.address)
    to = region.host - region.start
    order = machine.lane_order
    for position in range(LANES if lanes else 0):
        lane = order[position]
        if inside >> lane & 1:
            copy(to + addresses[lane], data + lane * size, size)
        elif lanes >> lane & 1:
            thread = thread_at(warp, lane)
            copy(thread.address + STAGED_OFFSET, data + lane * size, min(size, 16))
            copy(locate(thread, addresses[lane], access), data + lane * size, size)


@inline
def gather(warp: Warp, lanes: int, access: int, to: int, size: int) -> int:
    """Reads for the lanes that lie in the first one's buffer, and returns the others."""
    machine = warp.machine
    addresses = machine.addresses
    region = region_of(machine, addresses[lowest_bit(lanes)])
    inside = lanes & longs_within(addresses.address, region.start, region.size, size)
    if not inside:
        fill(to, 0, LANES * size)
        return lanes & ~reach_sparse(warp, region, lanes, access)
    note_access(machine, region, inside, access, 0, addresses.address)
    source = region.host - region.start
    for lane in each_bit(inside):
        copy(to + lane * size, source + addresses[lane], size)
    return lanes & ~inside


@separate
def reach_sparse(warp: Warp, region: GlobalRegion, lanes: int, access: int) -> int:
    """Returns the lanes that lie in the region, if it is sparse."""
    if not region.sparse.address:
        return 0
    addresses = warp.machine.addresses.address
    inside = lanes & longs_within(addresses, region.start, region.sparse.size, access & SIZE_MASK)
    if inside:
        end = farthest_long(addresses, inside) - region.start + (access & SIZE_MASK)
        touch_sparse(thread_at(warp, 0), region.sparse, end, access)
    return inside


def are_shared(machine: LaunchState, lanes: int) -> bool:
    """Whether generic addresses all name shared memory. If so, they are put in `shared_addresses`."""
    if lanes & ~longs_within(machine.addresses.address, SHARED << 32, 1 << 32, 1):
        return False
    for lane in range(LANES):
        machine.shared_addresses[lane] = machine.addresses[lane]
    return True


# Shared memory


def load_shared_lanes(warp: Warp, lanes: int, access: int, size: int) -> None:
    load_shared(warp, lanes, warp.machine.shared_addresses, access, warp.machine.data, size)


def store_shared_lanes(warp: Warp, lanes: int, access: int, size: int) -> None:
    store_shared(warp, lanes, warp.machine.shared_addresses, access, warp.machine.data, size)


@separate
def load_shared(warp: Warp, lanes: int, addresses: Words, access: int, to: int, size: int) -> None:
    machine = warp.machine
    usual = find_places(warp, lanes, addresses, access)
    places = machine.places
    if usual and machine.watch_shared:
        usual = watch_usual_reads(warp, usual, stamp_for(warp.cluster, access, warp.number * LANES), size)
    rest = lanes & ~usual
    shared = warp.block.shared
    for lane in each_bit(usual):
        copy(to + lane * size, shared + places[lane], size)
    while rest:
        lane = lowest_bit(rest)
        rest &= rest - 1
        copy(to + lane * size, read_shared(thread_at(warp, lane), addresses[lane], access), size)


@separate
def store_shared(warp: Warp, lanes: int, addresses: Words, access: int, data: int, size: int) -> int:
    """Returns the lanes that were not refused. A cp.async is only watched as it is issued, and stores when it lands."""
    machine = warp.machine
    usual = find_places(warp, lanes, addresses, access)
    places = machine.places
    if usual and machine.watch_shared:
        usual = watch_usual_writes(warp, usual, access, size)
    rest = lanes & ~usual
    shared = warp.block.shared
    for lane in each_bit(0 if access & READS else usual):
        copy(shared + places[lane], data + lane * size, size)
    for position in range(LANES if rest else 0):
        lane = machine.lane_order[position]
        if rest >> lane & 1:
            to = write_shared_from(thread_at(warp, lane), addresses[lane], access, Bytes(data + lane * size))
            lanes &= ~((to == machine.stray) << lane)
            if not access & READS:
                copy(to, data + lane * size, size)
    return lanes


@inline
def find_places(warp: Warp, lanes: int, addresses: Words, access: int) -> int:
    """Returns the lanes that lie in the first one's variable, and puts where that is in the block in `places`."""
    machine = warp.machine
    first = addresses[lowest_bit(lanes)]
    segment = find_segment(machine, first, access)
    if not segment.address or segment.is_watched != machine.watch_shared:
        return 0
    if machine.is_compact and first >> RANK_SHIFT != warp.block.rank:
        return 0
    start = first - offset_in(segment, first)
    size = access & SIZE_MASK
    return lanes & words_within(addresses.address, start, segment.size, size, segment.offset, machine.places.address)
