"""The cells in which `races` keeps its stamps.

Each 16 bytes of shared memory, a granule, start as one cell. A narrower access halves the granule's cells until they
fit it, so a wide access checks few cells even where another part of its variable is used a byte at a time. Cells of one
width lie together, the widest first.
"""

from ..llvm.primitives import copy, lowest_bit
from ..llvm.records import Array, size_of
from .state import Block, Cell, Machine

GRANULE_SHIFT = 4
GRANULE = 1 << GRANULE_SHIFT


def granules_of(machine: Machine) -> int:
    return machine.shared_bytes >> GRANULE_SHIFT if machine.watch_shared else 0


def cell_bytes(machine: Machine) -> int:
    return granules_of(machine) * (2 * GRANULE - 1) * size_of(Cell)


def cells_at(block: Block, place: int, halvings: int) -> Array[Cell]:
    """From the cell of that width which holds this byte."""
    wider = (block.machine.shared_bytes >> GRANULE_SHIFT) * ((1 << halvings) - 1)
    return Array[Cell](block.cells[wider + (place >> GRANULE_SHIFT - halvings)].address)


def halvings_for(block: Block, place: int, size: int) -> int:
    """Splits the granule as far as this access needs."""
    before = block.halvings[place >> GRANULE_SHIFT]
    if GRANULE >> before <= size:
        return before
    after = GRANULE_SHIFT - lowest_bit(size)
    wide = cells_at(block, place & -GRANULE, before)
    narrow = cells_at(block, place & -GRANULE, after)
    for index in range(1 << after):
        copy(narrow[index].address, wide[index >> after - before].address, size_of(Cell))
    block.halvings[place >> GRANULE_SHIFT] = after
    return after


def make_whole(block: Block, place: int, write: int) -> None:
    """For a granule whose past can no longer matter."""
    block.halvings[place >> GRANULE_SHIFT] = 0
    cell = block.cells[place >> GRANULE_SHIFT]
    cell.write = write
    cell.read = cell.other_read = 0
