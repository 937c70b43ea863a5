"""Notices when the order of a warp's lanes could change a result, which running them together would hide.

That is so if two lanes touch the same global bytes in one turn, in different instructions, and one of them writes. The
launch is then undone, and run again one lane at a time in the schedule's order. In shared memory it is a race, and is
reported. Atomics may come in any order, so among themselves they count only in the schedules that are there to vary it.

The accesses of a turn are logged, and compared at its end. A buffer is left out until it is first written.
"""

from ..llvm.native import allocate_unset, copy, count_bits, fill, inline, lowest_bit, release, separate
from ..llvm.rows import farthest_long, least_long, stepping_longs
from ..llvm.structs import Array, size_of
from .state import (
    ALL_LANES,
    IN_ORDER,
    LANES,
    ONE_BY_ONE,
    RERUN,
    SIZE_MASK,
    STRONG,
    WRITES,
    Backup,
    GlobalRegion,
    LaunchState,
    LoggedAccess,
    Touched,
    out_of_memory,
)

MOST_LOGGED = 4096  # of a longer turn only the footprint is kept, and whatever may conflict counts as a conflict
TOUCHED_BITS = 18
LOG_BYTES = MOST_LOGGED * (size_of(LoggedAccess) + 8 * LANES)
TOUCHED_BYTES = size_of(Touched) << TOUCHED_BITS


@inline
def note_access(machine: LaunchState, region: GlobalRegion, lanes: int, access: int, first: int, each: int) -> None:
    """Before it is made. `each` holds the lanes' addresses, or is null if they follow one another from `first`."""
    if region.is_written or access & WRITES:
        log_access(machine, region, lanes, access, first, each)
    else:
        region.read_turn = machine.turn


@separate
def log_access(machine: LaunchState, region: GlobalRegion, lanes: int, access: int, first: int, each: int) -> None:
    if not machine.watch_shared or machine.one_by_one:
        return
    if access & WRITES and not region.has_backup:
        back_up(machine, region)
    if machine.logged == MOST_LOGGED:
        machine.long_turn = machine.turn
        compare_accesses(machine)
        machine.logged = 0
    is_one = not each and lanes != ALL_LANES
    if each:
        first = Array[int](each)[lowest_bit(lanes)] - lowest_bit(lanes) * (access & SIZE_MASK)
        each = each if lanes & ~stepping_longs(each, first, access & SIZE_MASK) else 0
    if machine.schedule != IN_ORDER:
        access &= ~STRONG
    entry = machine.log[machine.logged - 1]
    # Fuel is spent in every basic block, so this is another lane of an instruction that goes thread by thread.
    is_same = machine.logged and entry.access == access and entry.fuel == machine.fuel
    if is_same and is_one and entry.region.address == region.address and not lanes & entry.lanes:
        join(machine, entry, lowest_bit(lanes), first)
        return
    entry = machine.log[machine.logged]
    entry.region = region
    entry.lanes = lanes
    entry.access = access
    entry.first = first
    entry.fuel = machine.fuel
    entry.each = addresses_for(machine, machine.logged) if each else Array[int](0)
    if each:
        copy(entry.each.address, each, 8 * LANES)
    machine.logged += 1
    if access & WRITES:
        region.write_turn = machine.turn


def addresses_for(machine: LaunchState, index: int) -> Array[int]:
    return Array[int](machine.log[MOST_LOGGED].address + 8 * LANES * index)


def join(machine: LaunchState, last: LoggedAccess, lane: int, first: int) -> None:
    size = last.access & SIZE_MASK
    if first != last.first and not last.each.address:
        last.each = addresses_for(machine, machine.logged - 1)
        for earlier in range(LANES):
            last.each[earlier] = last.first + earlier * size
    if last.each.address:
        last.each[lane] = first + lane * size
    last.lanes |= 1 << lane


def back_up(machine: LaunchState, region: GlobalRegion) -> None:
    backup = Backup(allocate_unset(size_of(Backup) + region.size))
    if not backup.address:
        out_of_memory(machine)
        return
    backup.region = region
    backup.earlier = machine.backups
    machine.backups = backup
    copy(backup.address + size_of(Backup), region.host, region.size)
    if region.read_turn == machine.turn:  # those reads were not logged
        ask_for_rerun(machine, RERUN)
    region.is_written = region.has_backup = 1


def ask_for_rerun(machine: LaunchState, how: int) -> None:
    machine.rerun = max(machine.rerun, how)
    machine.halted = 1
    machine.fuel = -1  # ends the loop that the lanes are in


def drop_backups(machine: LaunchState) -> None:
    """Before a rerun, the buffers get their bytes back."""
    while machine.backups.address:
        backup = machine.backups
        if machine.rerun:
            copy(backup.region.host, backup.address + size_of(Backup), backup.region.size)
        machine.backups = backup.earlier
        release(backup.address)


@inline
def end_turn(machine: LaunchState) -> None:
    if machine.logged > 1 or machine.long_turn == machine.turn:
        compare_accesses(machine)
    machine.logged = 0
    machine.turn += 1


@separate
def compare_accesses(machine: LaunchState) -> None:
    is_long = machine.long_turn == machine.turn
    for index in range(machine.logged):
        entry = machine.log[index]
        if is_long or entry.region.write_turn == machine.turn:
            add_to_footprint(machine, entry)
    backup = machine.backups
    while backup.address:
        region = backup.region
        if region.write_turn == machine.turn and may_conflict(region) and (is_long or has_conflict(machine, region)):
            ask_for_rerun(machine, ONE_BY_ONE)
        backup = backup.earlier


def address_of(entry: LoggedAccess, lane: int) -> int:
    return entry.each[lane] if entry.each.address else entry.first + lane * (entry.access & SIZE_MASK)


def add_to_footprint(machine: LaunchState, entry: LoggedAccess) -> None:
    region = entry.region
    size = entry.access & SIZE_MASK
    start = address_of(entry, lowest_bit(entry.lanes))
    end = entry.first + LANES * size
    pattern = (entry.first & LANES * size - 1) << 8 | size
    if entry.each.address:
        start = least_long(entry.each.address, entry.lanes)
        end = farthest_long(entry.each.address, entry.lanes) + size
        pattern = 0
    if region.footprint_turn != machine.turn:
        region.footprint_turn = machine.turn
        region.low = region.high = start
        region.pattern = pattern
        region.lanes = 0
        region.are_apart = region.are_strong = True
    region.pattern = pattern if pattern == region.pattern else 0
    region.are_apart &= start >= region.high or end <= region.low
    region.are_strong &= entry.access & STRONG != 0
    region.lanes |= entry.lanes
    region.low = min(region.low, start)
    region.high = max(region.high, end)


def may_conflict(region: GlobalRegion) -> bool:
    """Not if each access lies beyond those before it, or if all deal the bytes out to the lanes in the same way."""
    return region.lanes & region.lanes - 1 != 0 and not (region.are_apart or region.pattern or region.are_strong)


def has_conflict(machine: LaunchState, region: GlobalRegion) -> bool:
    """Compares them in pieces as wide as the narrowest. More pieces than its table holds count as a conflict."""
    unit = SIZE_MASK
    total = 0
    for index in range(machine.logged):
        entry = machine.log[index]
        if entry.region.address == region.address:
            unit = min(unit, entry.access & SIZE_MASK)
            total += count_bits(entry.lanes) * (entry.access & SIZE_MASK)
    bits = 1  # a small table stays in the cache
    while 1 << bits < 2 * min(total, region.high - region.low) // unit:
        bits += 1
    if bits > TOUCHED_BITS:
        return True
    fill(machine.touched.address, 0, size_of(Touched) << bits)
    for index in range(machine.logged):
        entry = machine.log[index]
        if entry.region.address == region.address:
            if visit(machine.touched, bits, entry, unit, False):
                return True
            visit(machine.touched, bits, entry, unit, True)
    return False


@inline
def visit(table: Array[Touched], bits: int, entry: LoggedAccess, unit: int, is_entered: bool) -> bool:
    """Enters the access in the table, or else returns whether it conflicts with those that are there."""
    lanes = entry.lanes
    shift = LANES if entry.access & STRONG else 0
    rivals = ALL_LANES if entry.access & STRONG else -1
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        address = address_of(entry, lane)
        end = address + (entry.access & SIZE_MASK)
        while address < end:
            piece = piece_at(table, bits, address)
            if is_entered:
                piece.start = address
                piece.touched |= 1 << lane + shift
                piece.written |= (entry.access & WRITES != 0) << lane + shift
            elif (piece.touched if entry.access & WRITES else piece.written) & rivals & ~((1 << LANES) + 1 << lane):
                return True
            address += unit
    return False


@inline
def piece_at(table: Array[Touched], bits: int, address: int) -> Touched:
    """Its own entry, or else an empty one."""
    mask = (1 << bits) - 1
    index = address * 0x2545F4914F6CDD1D >> 64 - bits & mask
    while table[index].start != address and table[index].start:
        index = index + 1 & mask
    return table[index]
