"""Runs a grid. Blocks run one at a time, each to its end, unless one keeps polling for the work of another."""

from ..llvm.primitives import allocate, call, release
from ..llvm.records import Bytes, Words
from .blocks import block_bytes, free_block, new_block, run_block, start_block
from .order import IN_ORDER, REVERSED, arrange
from .state import OUT_OF_MEMORY, Block, Machine

MAX_RESIDENT_THREADS = 132 * 2048  # what an H100 holds at once
MAX_RESIDENT_BLOCKS = 132 * 32
MAX_RESIDENT_BYTES = 2 << 30
MAX_SHUFFLED_BLOCKS = 1 << 26


def run_grid(machine: Machine) -> None:
    count = machine.grid_x * machine.grid_y * machine.grid_z
    order = Words(0)
    if machine.schedule != IN_ORDER and machine.schedule != REVERSED and count <= MAX_SHUFFLED_BLOCKS:
        order = Words(allocate(4 * count + 4))
        if order.address:
            arrange(machine, order, count)
    block = new_block(machine)
    position = 0
    while block.address and position < count and not machine.halted:
        refuel(machine)
        start_block(block, block_at(machine, order, count, position))
        position += 1
        if not run_block(block) and not machine.halted:
            run_together(block, order, count, position)
            position = count
    if block.address:
        free_block(block)
    else:
        out_of_memory(machine)
    release(order.address)
    release(machine.updates.address)
    release(machine.handovers.address)
    refuel(machine)


def block_at(machine: Machine, order: Words, count: int, position: int) -> int:
    if order.address:
        return order[position]
    return position if machine.schedule == IN_ORDER else count - 1 - position


def refuel(machine: Machine) -> None:
    """Called when a block starts or ends, so that one which waits is not charged for the others' work."""
    machine.steps += machine.max_steps - machine.fuel
    machine.fuel = machine.max_steps


def out_of_memory(machine: Machine) -> None:
    machine.halted = 1
    call(machine.on_event, OUT_OF_MEMORY, 0, 0, 0, 0)


def run_together(first: Block, order: Words, count: int, position: int) -> None:
    """Finishes the grid with resident blocks taking turns. New ones start lowest first, which kernels count on."""
    machine = first.machine
    started = Bytes(allocate(count))
    if not started.address:
        out_of_memory(machine)
        return
    for earlier in range(position):
        started[block_at(machine, order, count, earlier)] = 1
    room = min(MAX_RESIDENT_BLOCKS, MAX_RESIDENT_THREADS // machine.thread_count)
    room = max(1, min(room, MAX_RESIDENT_BYTES // block_bytes(machine)))
    residents = 1
    candidate = 0
    busy = 1
    while not machine.halted and (busy or candidate < count):
        busy = 0
        stalled = True
        block = first
        while block.address and not machine.halted:
            while candidate < count and started[candidate]:
                candidate += 1
            if block.live_warps == 0 and candidate < count:
                refuel(machine)
                start_block(block, candidate)
                candidate += 1
            if block.live_warps and run_block(block):
                refuel(machine)
                stalled = False
            busy += block.live_warps != 0
            block = block.next
        if stalled and candidate < count:
            residents += add_residents(first, min(residents, room - residents))
    release(started.address)
    while first.next.address:
        block = first.next
        first.next = block.next
        free_block(block)


def add_residents(first: Block, wanted: int) -> int:
    for added in range(wanted):
        block = new_block(first.machine)
        if not block.address:
            return added
        block.next = first.next
        first.next = block
    return wanted
