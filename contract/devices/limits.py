"""Whether a GPU of some architecture would accept a launch."""

import math

from contract.compile.entries import Entry
from contract.launchers.launches import Launch
from contract.spec.targets import SHARED_KIB, base_architecture

GRID_CAP = 65_535
MAX_GRID = (2**31 - 1, GRID_CAP, GRID_CAP)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
REGISTERS_PER_BLOCK = 65_536


def limit_broken(launch: Launch, entry: Entry, arch: str) -> str | None:
    for what, sizes, limits in (("grid", launch.grid, MAX_GRID), ("block", launch.block, MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if size < 1:
                return f"{what} {axis} is {size}, and CUDA refuses an empty {what}"
            if size > limit:
                return f"{what} {axis} is {size:,}, and the limit is {limit:,}"
    threads = math.prod(launch.block)
    if threads > MAX_THREADS:
        return f"the block has {threads:,} threads, and the limit is {MAX_THREADS:,}"
    if entry.max_threads and threads > entry.max_threads:
        return f"the block has {threads:,} threads, and __launch_bounds__ allows {entry.max_threads:,}"
    if entry.required_block and launch.block != entry.required_block:
        return f"the entry requires the block {entry.required_block}"
    # Registers are handed out eight a thread at a time, to warps counted in fours.
    registers = _round_up(entry.registers, 8) * _round_up(threads, 128)
    if registers > REGISTERS_PER_BLOCK:
        return (
            f"{entry.registers} registers for each of {threads:,} threads take {registers:,}, "
            f"and a block has {REGISTERS_PER_BLOCK:,}"
        )
    if launch.shared < 0:
        return f"dynamic shared memory is {launch.shared} bytes"
    shared, kib = entry.static_shared + launch.shared, SHARED_KIB.get(base_architecture(arch))
    if kib and shared > kib * 1024:
        return f"the block takes {shared:,} bytes of shared memory, and {arch} allows {kib * 1024:,}"
    return None


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
