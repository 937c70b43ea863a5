"""Notices when the order of a warp's lanes could change a result, which running them together would hide.

That is so if two lanes touch the same global bytes in one turn, in different instructions, and one of them writes. The
launch is then undone, and run again one lane at a time in the schedule's order. In shared memory it is a race, and is
reported. Atomics may come in any order, so among themselves they count only in the schedules that are there to vary it.

The accesses of a turn are logged, and compared at its end. A buffer is left out until it is first written.
"""

from ..llvm.native import allocate_unset, copy, inline, lowest_bit, release, separate
from ..llvm.rows import stepping_longs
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

MOST_LOGGED = 4096  # a longer turn is compared in parts
TOUCHED_BITS = 14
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
        end_turn(machine)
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
    if machine.logged > 1:
        compare_accesses(machine)
    machine.logged = 0
    machine.turn += 1


@separate
def compare_accesses(machine: LaunchState) -> None:
    backup = machine.backups
    while backup.address:
        region = backup.region
        if region.write_turn == machine.turn and may_conflict(machine, region) and has_conflict(machine, region):
            ask_for_rerun(machine, ONE_BY_ONE)
        backup = backup.earlier


def address_of(entry: LoggedAccess, lane: int) -> int:
    return entry.each[lane] if entry.each.address else entry.first + lane * (entry.access & SIZE_MASK)


def may_conflict(machine: LaunchState, region: GlobalRegion) -> bool:
    """Not if each access lies beyond those before it, or if all deal the bytes out to the lanes in the same way."""
    low = 1 << 62
    high = pattern = lanes = 0
    are_apart = are_alike = are_strong = True
    for index in range(machine.logged):
        entry = machine.log[index]
        if entry.region.address != region.address:
            continue
        size = entry.access & SIZE_MASK
        start = address_of(entry, lowest_bit(entry.lanes))
        end = entry.first + LANES * size
        if entry.each.address:
            end = 0
            for lane in range(LANES):
                if entry.lanes >> lane & 1:
                    start = min(start, entry.each[lane])
                    end = max(end, entry.each[lane] + size)
        own = (entry.first & LANES * size - 1) << 8 | size
        are_alike = are_alike and not entry.each.address and (not pattern or own == pattern)
        are_apart = are_apart and (start >= high or end <= low)
        are_strong = are_strong and entry.access & STRONG != 0
        pattern = own
        lanes |= entry.lanes
        low = min(low, start)
        high = max(high, end)
    return lanes & lanes - 1 != 0 and not (are_apart or are_alike or are_strong)


def has_conflict(machine: LaunchState, region: GlobalRegion) -> bool:
    """Compares them in pieces as wide as the narrowest. Its table may forget a piece, but never invents one."""
    unit = SIZE_MASK
    for index in range(machine.logged):
        if machine.log[index].region.address == region.address:
            unit = min(unit, machine.log[index].access & SIZE_MASK)
    for index in range(machine.logged):
        entry = machine.log[index]
        if entry.region.address == region.address:
            if visit(machine, entry, unit, False):
                return True
            visit(machine, entry, unit, True)
    return False


@inline
def visit(machine: LaunchState, entry: LoggedAccess, unit: int, is_entered: bool) -> bool:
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
            piece = machine.touched[address * 0x2545F4914F6CDD1D >> 64 - TOUCHED_BITS & (1 << TOUCHED_BITS) - 1]
            is_known = piece.start == address and piece.turn == machine.turn
            if is_entered:
                piece.start = address
                piece.turn = machine.turn
                piece.touched = (piece.touched if is_known else 0) | 1 << lane + shift
                piece.written = (piece.written if is_known else 0) | (entry.access & WRITES != 0) << lane + shift
            elif is_known:
                others = piece.touched if entry.access & WRITES else piece.written
                if others & rivals & ~((1 << LANES) + 1 << lane):
                    return True
            address += unit
    return False
