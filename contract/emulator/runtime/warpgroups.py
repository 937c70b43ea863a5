"""wgmma: reads the tiles that its descriptors name, and keeps track of the products that have not been waited for.

A product is computed as it is issued. What it has read stays in use, and its result out of bounds, until its wait.
"""

from ..llvm.native import call, copy
from ..llvm.structs import Words
from .clocks import TENSOR_CORE, TIME_SHIFT, agent_for, commit_group, engine_stamp, finish_groups, sync_lanes
from .collectives import row, transpose_into
from .memory import reach_by_engine, swizzled
from .state import (
    DESCRIPTORS_DIFFER,
    SITE_SHIFT,
    UNFINISHED,
    VARIANT_ACCESS_SHIFT,
    WARPGROUP_WARPS,
    Thread,
    Warp,
    fault,
    halt,
    thread_at,
)

# Rows of the exchange. The descriptors and the address of the arithmetic take two each.
A_ROWS, A_DESCRIPTOR, B_DESCRIPTOR, ARITHMETIC, ADDS_TO_SUMS, SUMS = 0, 4, 6, 8, 10, 11

# The variant: n / 8, these flags, and above them the access.
COLUMN_GROUPS = 63
A_IN_SHARED, A_TRANSPOSED, B_TRANSPOSED, NEGATED = (1 << bit for bit in range(6, 10))

MATRIX_BYTES = 128  # a core matrix has 8 rows of 16 bytes, and fills one register of each lane
MAX_COLUMN_GROUPS = 32
TICKET_SHIFT = 16  # a ticket holds the wgmma's site, and above it the number of its group


def operand_of(warp: Warp, index: int) -> int:
    return row(warp, index)[0] | row(warp, index + 1)[0] << 32


def field_of(descriptor: int, shift: int) -> int:
    return (descriptor >> shift & 0x3FFF) << 4


def piece_address(descriptor: int, group: int, half: int, line: int, is_transposed: bool) -> int:
    """Of one row of a core matrix. `group` counts eight rows of a or columns of b, and `half` 16 bytes of k."""
    leading = field_of(descriptor, 16)
    stride = field_of(descriptor, 32)
    mode = descriptor >> 62 & 3
    span = 256 >> mode if mode else 16
    if not mode:
        offset = group * stride + half * leading
    elif is_transposed:
        offset = 16 * group % span + 16 * group // span * leading + half * stride
    else:
        offset = group * stride + 16 * half
    return swizzled(field_of(descriptor, 0) + offset + line * span & 0x3FFFF, span, descriptor >> 49 & 7)


def read_matrix(warp: Warp, warps: int, to: int, descriptor: int, number: int, variant: int, stamp: int) -> None:
    """Core matrix `number` is half `number % 2` of group `number // 2`. `warps` from this one on use it."""
    is_transposed = variant & (A_TRANSPOSED if warps == 1 else B_TRANSPOSED) != 0
    lines = warp.cluster.scratch + 2 * MAX_COLUMN_GROUPS * MATRIX_BYTES if is_transposed else to
    for line in range(8):
        address = piece_address(descriptor, number // 2, number % 2, line, is_transposed)
        source = reach_by_engine(thread_at(warp, 0), warps, address, variant >> VARIANT_ACCESS_SHIFT, stamp)
        copy(lines + 16 * line, source, 16)
    if is_transposed:
        transpose_into(Words(to), Words(lines))


def multiply_in_warpgroup(first: Warp, lanes: int, variant: int) -> None:
    cluster = first.cluster
    access = variant >> VARIANT_ACCESS_SHIFT
    for index in range(WARPGROUP_WARPS):
        warp = cluster.warps[first.number + index]
        sync_lanes(warp, lanes, 0)
        has_other_a = variant & A_IN_SHARED and operand_of(warp, A_DESCRIPTOR) != operand_of(first, A_DESCRIPTOR)
        if has_other_a or operand_of(warp, B_DESCRIPTOR) != operand_of(first, B_DESCRIPTOR):
            halt(thread_at(warp, 0), DESCRIPTORS_DIFFER, access >> SITE_SHIFT, 0)
            return
    stamp = engine_stamp(cluster, agent_for(first, TENSOR_CORE), access)
    for index in range(WARPGROUP_WARPS):
        warp = cluster.warps[first.number + index]
        warp.products.latest = stamp >> TIME_SHIFT
        for register in range(4 if variant & A_IN_SHARED else 0):
            number = 4 * index + register % 2 * 2 + register // 2
            to = row(warp, A_ROWS + register).address
            read_matrix(warp, 1, to, operand_of(warp, A_DESCRIPTOR), number, variant, stamp)
    for number in range(2 * (variant & COLUMN_GROUPS)):
        to = cluster.scratch + number * MATRIX_BYTES
        read_matrix(first, WARPGROUP_WARPS, to, operand_of(first, B_DESCRIPTOR), number, variant, stamp)
    call(operand_of(first, ARITHMETIC), first.address, cluster.scratch, variant)


def commit_products(warp: Warp, lanes: int, variant: int) -> None:
    commit_group(warp.products)


def wait_for_products(warp: Warp, lanes: int, groups_left: int) -> None:
    """The four warps issued each product together, so one that waits speaks for all, as CUTLASS has it do."""
    time = finish_groups(warp.products, groups_left)
    first = warp.block.warps[warp.index & -WARPGROUP_WARPS]
    core = agent_for(first, TENSOR_CORE)
    warp.knows[core] = max(warp.knows[core], time)
    for number in range(first.number, first.number + (WARPGROUP_WARPS if time > warp.cluster.start_time else 0)):
        warp.knows[number] = max(warp.knows[number], time - 1)


def ticket_for(thread: Thread, site: int) -> int:
    return thread.warp.products.committed + 1 << TICKET_SHIFT | site


def check_ticket(thread: Thread, ticket: int, site: int) -> None:
    if ticket >> TICKET_SHIFT > thread.warp.products.finished:
        fault(thread, UNFINISHED, site << SITE_SHIFT, 0, ticket & (1 << TICKET_SHIFT) - 1)
