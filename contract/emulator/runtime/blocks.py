"""Sets up a block and gives its warps their turns."""

from ..llvm.primitives import allocate, fill, lowest_bit, release
from ..llvm.records import Array, Bytes, Words, size_of
from .barriers import clear_barriers
from .cells import cell_bytes, granules_of
from .order import IN_ORDER, REVERSED, arrange
from .races import tick
from .state import (
    BARRIERS,
    DEADLOCKED,
    EXCHANGE_ROWS,
    LANES,
    Barrier,
    Block,
    Cell,
    Machine,
    Warp,
    halt,
    thread_at,
)
from .warps import run_warp

PATIENCE = 64  # rounds of polling, after which a block lets other blocks run
CACHE_LINE = 64
CLOCKS_BYTES = 8 * LANES
EXCHANGE_BYTES = 4 * LANES * EXCHANGE_ROWS


def block_bytes(machine: Machine) -> int:
    warp_bytes = size_of(Warp) + EXCHANGE_BYTES + (2 + LANES) * CLOCKS_BYTES + LANES * machine.thread_bytes
    fixed_bytes = size_of(Block) + BARRIERS * (size_of(Barrier) + CLOCKS_BYTES) + granules_of(machine) + CACHE_LINE
    return fixed_bytes + machine.warp_count * warp_bytes + machine.shared_bytes + cell_bytes(machine)


def new_block(machine: Machine) -> Block:
    """One allocation holds all of a block. Its address is 0 if there is no memory."""
    block = Block(allocate(block_bytes(machine)))
    if not block.address:
        return block
    block.machine = machine
    block.warps = Array[Warp](block.address + size_of(Block))
    block.barriers = Array[Barrier](block.warps[machine.warp_count].address)
    free = block.barriers[BARRIERS].address + CACHE_LINE - 1 & -CACHE_LINE
    for index in range(BARRIERS):
        block.barriers[index].knows = Array[int](free)
        free += CLOCKS_BYTES
    for index in range(machine.warp_count):
        free = place_warp(block, index, free)
    block.shared = free
    block.cells = Array[Cell](free + machine.shared_bytes)
    block.halvings = Bytes(block.cells.address + cell_bytes(machine))
    arrange(machine, machine.lane_order, LANES)
    arrange(machine, machine.warp_order, machine.warp_count)
    return block


def place_warp(block: Block, index: int, free: int) -> int:
    machine = block.machine
    warp = block.warps[index]
    warp.machine = machine
    warp.block = block
    warp.index = index
    warp.exchange = Words(free)
    warp.keys = Array[int](free + EXCHANGE_BYTES)
    warp.knows = Array[int](warp.keys.address + CLOCKS_BYTES)
    warp.threads = warp.knows.address + (1 + LANES) * CLOCKS_BYTES
    for lane in range(min(LANES, machine.thread_count - index * LANES)):
        warp.present |= 1 << lane
        thread = thread_at(warp, lane)
        thread.machine = machine
        thread.block = block
        thread.warp = warp
        thread.exchange = warp.exchange.address + 4 * lane
        thread.knows = Array[int](warp.knows.address + (1 + lane) * CLOCKS_BYTES)
        thread.index = index * LANES + lane
        thread.x = thread.index % machine.block_x
        thread.y = thread.index // machine.block_x % machine.block_y
        thread.z = thread.index // (machine.block_x * machine.block_y)
    return warp.threads + LANES * machine.thread_bytes


def free_block(block: Block) -> None:
    for index in range(block.machine.thread_count):
        release(thread_at(block.warps[index // LANES], index % LANES).copies.address)
    release(block.address)


def start_block(block: Block, number: int) -> None:
    machine = block.machine
    block.number = number
    block.x = number % machine.grid_x
    block.y = number // machine.grid_x % machine.grid_y
    block.z = number // (machine.grid_x * machine.grid_y)
    block.live_warps = machine.warp_count
    block.start_time = block.barrier_time = tick(block)
    clear_barriers(block)
    fill(block.shared, machine.shared_byte, machine.shared_bytes)
    local_bytes = machine.thread_bytes - machine.local_offset
    for index in range(machine.warp_count):
        warp = block.warps[index]
        warp.live = warp.ready = warp.present
        warp.waiting = warp.woken = 0
        for lane in range(LANES):
            thread = thread_at(warp, lane)
            thread.resume = thread.copy_count = 0
            if local_bytes:
                fill(thread.address + machine.local_offset, machine.shared_byte, local_bytes)
    if machine.schedule != IN_ORDER and machine.schedule != REVERSED:
        arrange(machine, machine.lane_order, LANES)
        arrange(machine, machine.warp_order, machine.warp_count)


def run_block(block: Block) -> bool:
    """Whether the block has ended. If not, the launch has halted or the block is polling."""
    machine = block.machine
    polls = 0
    while polls < PATIENCE:
        paused = False
        for position in range(machine.warp_count):
            paused |= run_warp(block.warps[machine.warp_order[position]])
            if machine.halted:
                return False
        if block.live_warps == 0:
            return True
        polls += paused
        ready = 0
        for index in range(machine.warp_count):
            warp = block.warps[index]
            warp.ready |= warp.woken
            warp.woken = 0
            ready |= warp.ready
        if not ready:
            report_deadlock(block)
            return False
    return False


def report_deadlock(block: Block) -> None:
    """Blames a warp whose own lanes are stuck, if there is one, rather than the warps that wait for it."""
    stuck = block.warps[0]
    for index in range(block.machine.warp_count):
        warp = block.warps[index]
        if not stuck.live or (warp.waiting and not stuck.waiting):
            stuck = warp
    halt(thread_at(stuck, lowest_bit(stuck.live)), DEADLOCKED, 0, 0)
