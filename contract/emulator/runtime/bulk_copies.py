"""Bulk copies (TMA): a box of a tensor or a plain range of bytes, between global and shared memory, 16 bytes at a time.

The thread's column of the exchange holds the box's coordinates. A plain copy is a box of one row.
"""

from ..addresses import CONST, GLOBAL, PARAM, RANK_SHIFT, REGION_BITS, SHARED, WINDOW_MASK
from ..llvm.native import allocate, call, copy, fill, signed_word
from ..llvm.structs import Array, Words, size_of
from .clocks import STORES, TIME_SHIFT, WAS_STRONG, agent_for, commit_group, engine_stamp, finish_groups
from .mbarriers import mbarrier_at, note_copy
from .memory import locate, locate_global, reach_by_engine, swizzled
from .residents import GROUPS_BYTES
from .state import (
    BAD_MAP,
    BAD_REDUCTION,
    GENERIC,
    INTERLEAVED,
    LANES,
    MISPLACED_MAP,
    NEGATIVE_BOX,
    READS,
    REMOTE,
    SITE_SHIFT,
    SPACE_SHIFT,
    UNALIGNED_BOX,
    UNALIGNED_COPY,
    WRITES,
    AsyncGroups,
    Thread,
    halt,
    out_of_memory,
)
from .tensor_maps import (
    ADDRESS,
    BOX,
    ELEMENT,
    ELEMENT_BYTES,
    ELEMENTS,
    INTERLEAVE,
    LAST_DIM,
    MAP_BYTES,
    NAN_FILL,
    SIZES,
    STEPS,
    STRIDES,
    SWIZZLE,
)

PIECE = 16
BOX_ALIGNMENT, MAP_ALIGNMENT = 128, 64
MOST_BOX = 256
MOST_BYTES = 1 << 18
EMPTY = 0xFFFFFFFF  # what `tensormap.replace` makes of a size of 0
NAN_WORD = 0x7FF77FF7  # a NaN in every float type

ELEMENT_COUNT, FIRST_TF32 = len(ELEMENTS), ELEMENTS.index("tf32")
SIZE_OF_ELEMENTS = sum(size << 4 * number for number, size in enumerate(ELEMENT_BYTES.values()))


def element_bytes(tensor: Words) -> int:
    return SIZE_OF_ELEMENTS >> 4 * tensor[ELEMENT] & 15


def wide_word(tensor: Words, index: int) -> int:
    return tensor[index] | tensor[index + 1] << 32


def coordinate(thread: Thread, dim: int) -> int:
    return signed_word(Words(thread.exchange)[dim * LANES])


def access_to(site: int, space: int, flags: int) -> int:
    return site << SITE_SHIFT | space << SPACE_SHIFT | flags


def describe_range(thread: Thread, site: int, address: int, shared: int, size: int, element: int) -> int:
    """Makes the map of a plain copy. Returns it, or null with the launch halted."""
    if (address | shared | size) % PIECE or size > MOST_BYTES:
        halt(thread, UNALIGNED_COPY, site, PIECE)
        return 0
    tensor = Words(thread.cluster.scratch)
    fill(tensor.address, 0, MAP_BYTES)
    Array[int](tensor.address)[ADDRESS] = address
    tensor[ELEMENT] = element
    tensor[BOX] = size // element_bytes(tensor)
    tensor[SIZES] = tensor[BOX] - 1
    Words(thread.exchange)[0] = 0
    return tensor.address


def fetch_map(thread: Thread, site: int, address: int, shared: int, rank: int, is_store: bool) -> int:
    """Reads the map at a generic address. Returns it, or null with the launch halted."""
    tensor = Words(thread.cluster.scratch)
    if address % MAP_ALIGNMENT or not (address >> REGION_BITS > 0 or address >> 32 in (CONST, PARAM)):
        halt(thread, MISPLACED_MAP, site, MAP_ALIGNMENT)
        return 0
    for piece in range(MAP_BYTES // PIECE):
        source = locate(thread, address + PIECE * piece, access_to(site, GLOBAL, GENERIC | READS | PIECE))
        copy(tensor.address + PIECE * piece, source, PIECE)
    if not is_sound(tensor, rank):
        halt(thread, BAD_MAP, site, rank)
    elif tensor[INTERLEAVE]:
        halt(thread, INTERLEAVED, site, 0)
    elif shared % BOX_ALIGNMENT:
        halt(thread, UNALIGNED_COPY, site, BOX_ALIGNMENT)
    elif coordinate(thread, 0) * element_bytes(tensor) & PIECE - 1:
        halt(thread, UNALIGNED_BOX, site, coordinate(thread, 0))
    for dim in range(rank if is_store else 0):
        if coordinate(thread, dim) < 0:
            halt(thread, NEGATIVE_BOX, site, coordinate(thread, dim))
    return 0 if thread.machine.halted else tensor.address


def is_sound(tensor: Words, rank: int) -> bool:
    if tensor[LAST_DIM] != rank - 1 or tensor[ELEMENT] >= ELEMENT_COUNT or tensor[SWIZZLE] > 3:
        return False
    size = element_bytes(tensor)
    for dim in range(rank):
        if tensor[BOX + dim] < 1 or tensor[BOX + dim] > MOST_BOX or tensor[STEPS + dim] < 1:
            return False
        if tensor[SIZES + dim] == EMPTY:
            return False
        size *= extent(tensor, dim)
    return size <= MOST_BYTES and tensor[BOX] * element_bytes(tensor) % PIECE == 0


def extent(tensor: Words, dim: int) -> int:
    """How many elements the box has along a dim."""
    return (tensor[BOX + dim] + tensor[STEPS + dim] - 1) // tensor[STEPS + dim] if dim else tensor[BOX]


def row_start(thread: Thread, tensor: Words, row: int) -> int:
    """The address of the tensor's row that this row of the box lies in, or -1 outside the tensor."""
    address = wide_word(tensor, ADDRESS)
    for dim in range(1, tensor[LAST_DIM] + 1):
        index = coordinate(thread, dim) + row % extent(tensor, dim) * tensor[STEPS + dim]
        if index < 0 or index > tensor[SIZES + dim]:
            return -1
        address += index * wide_word(tensor, STRIDES + 2 * (dim - 1))
        row //= extent(tensor, dim)
    return address


def move_box(thread: Thread, tensor: Words, shared: int, access: int, stamp: int, reducer: int) -> int:
    """`access` is the one to shared memory, and so gives the direction. Returns the bytes of the box."""
    size = element_bytes(tensor)
    width = tensor[BOX] * size
    span = PIECE << tensor[SWIZZLE]
    first = coordinate(thread, 0) * size
    end = (tensor[SIZES] + 1) * size
    rows = 1
    for dim in range(1, tensor[LAST_DIM] + 1):
        rows *= extent(tensor, dim)
    other_side = access_to(access >> SITE_SHIFT, GLOBAL, PIECE | (READS if access & WRITES else WRITES))
    for row in range(rows):
        start = row_start(thread, tensor, row)
        for piece in range(width // PIECE):
            offset = first + PIECE * piece
            used = 0 if start == -1 or offset < 0 else max(0, min(PIECE, end - offset))
            if not access & WRITES:
                if not used:
                    continue
                used = PIECE  # a GPU stores the whole of a row's last piece, also past the tensor's edge
            address = swizzled(shared + row * max(width, span) + PIECE * piece, span, 0)
            near = reach_by_engine(thread, 1, address, access, stamp)
            far = locate_global(thread, start + offset, other_side, used) if used else 0
            if access & WRITES:
                load_piece(tensor, Words(near), far, used)
            elif reducer:
                reduce_piece(thread, tensor, access, reducer, far, near)
            else:
                copy(far, near, PIECE)
    return rows * width


def reduce_piece(thread: Thread, tensor: Words, access: int, reducer: int, to: int, source: int) -> None:
    if not call(reducer, tensor[ELEMENT], to, source):
        halt(thread, BAD_REDUCTION, access >> SITE_SHIFT, 0)


def load_piece(tensor: Words, to: Words, source: int, used: int) -> None:
    if used < PIECE:
        for index in range(PIECE // 4):
            to[index] = NAN_WORD if tensor[NAN_FILL] else 0
    copy_piece(to.address, source, used)
    for index in range(used // 4 if tensor[ELEMENT] >= FIRST_TF32 else 0):
        to[index] = rounded_to_tf32(to[index])


def rounded_to_tf32(bits: int) -> int:
    if bits & 0x7FFFFFFF > 0x7F800000:
        return 0x7FFFE000
    return bits + 0xFFF + (bits >> 13 & 1) & -0x2000


def load_box(thread: Thread, site: int, tensor: Words, shared: int, mbarrier: int, ranks: int) -> None:
    """With a mask of `ranks`, the box and the signal go to the same addresses in each of those blocks."""
    if ranks < 0:
        load_into(thread, site, tensor, shared, mbarrier)
    for rank in range(16 if ranks > 0 else 0):
        if ranks >> rank & 1:
            window = rank << RANK_SHIFT
            load_into(thread, site, tensor, window | shared & WINDOW_MASK, window | mbarrier & WINDOW_MASK)


def load_into(thread: Thread, site: int, tensor: Words, shared: int, mbarrier: int) -> None:
    barrier = mbarrier_at(thread, mbarrier, access_to(site, SHARED, REMOTE | READS | 8))
    if barrier.address and tensor.address:
        access = access_to(site, SHARED, REMOTE | WRITES | PIECE)
        stamp = engine_stamp(thread.cluster, barrier.agent, access)
        note_copy(thread.cluster, barrier, move_box(thread, tensor, shared, access, stamp, 0))


def store_box(thread: Thread, site: int, tensor: Words, shared: int, reducer: int) -> None:
    if tensor.address and has_store_groups(thread):
        access = access_to(site, SHARED, READS | PIECE)
        stamp = engine_stamp(thread.cluster, agent_for(thread.warp, STORES), access)
        thread.stores.latest = stamp >> TIME_SHIFT
        move_box(thread, tensor, shared, access, stamp, reducer)


def copy_to_block(thread: Thread, site: int, tensor: Words, shared: int, mbarrier: int, reducer: int) -> None:
    """From this block's shared memory to another's, whose address stands in the map for a global one."""
    barrier = mbarrier_at(thread, mbarrier, access_to(site, SHARED, REMOTE | READS | 8))
    if not barrier.address or not tensor.address:
        return
    reads = access_to(site, SHARED, READS | PIECE)
    writes = access_to(site, SHARED, REMOTE | WRITES | PIECE)
    stamp = engine_stamp(thread.cluster, barrier.agent, reads)
    size = tensor[BOX] * element_bytes(tensor)
    for piece in range(size // PIECE):
        source = reach_by_engine(thread, 1, shared + PIECE * piece, reads, stamp)
        target = wide_word(tensor, ADDRESS) + PIECE * piece
        to = reach_by_engine(thread, 1, target, writes, stamp | WAS_STRONG if reducer else stamp)
        if reducer:
            reduce_piece(thread, tensor, writes, reducer, to, source)
        else:
            copy(to, source, PIECE)
    note_copy(thread.cluster, barrier, size)


def has_store_groups(thread: Thread) -> bool:
    """Few threads start bulk stores, so each gets its record only then."""
    if not thread.stores.address:
        thread.stores = AsyncGroups(allocate(GROUPS_BYTES))
        if not thread.stores.address:
            out_of_memory(thread.machine)
            return False
        thread.stores.times = Array[int](thread.stores.address + size_of(AsyncGroups))
    return True


def commit_stores(thread: Thread) -> None:
    if thread.stores.address:
        commit_group(thread.stores)


def wait_for_stores(thread: Thread, groups_left: int) -> None:
    if thread.stores.address:
        agent = agent_for(thread.warp, STORES)
        thread.warp.knows[agent] = max(thread.warp.knows[agent], finish_groups(thread.stores, groups_left))


def copy_piece(to: int, source: int, size: int) -> None:
    if size == PIECE:  # a constant size needs no call
        copy(to, source, PIECE)
    else:
        copy(to, source, size)
