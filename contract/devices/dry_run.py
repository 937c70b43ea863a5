"""The device of a dry run: launches are checked and recorded, and nothing is run or stored."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from contract.compile.entries import Entry
from contract.compile.modules import Binary
from contract.devices.device import Allocation, Buffer, Conditions, Device
from contract.devices.failures import Diagnostic
from contract.devices.launch_limits import Launch
from contract.numerics.arrays import Array

_SPACING = 1 << 42
_addresses = (address for _ in itertools.count() for address in range(1 << 50, 1 << 62, _SPACING))
"""Outside the host's address space, and far enough apart for any size."""


class DryDevice(Device):
    is_gpu = has_memory = False
    xp = np

    def place(self, name: str, buffer: Buffer) -> Allocation:
        return self.allocate(name, buffer.size, Conditions())

    def allocate(self, name: str, size: int, conditions: Conditions) -> Allocation:
        return self.allocations.add(Allocation(name, next(_addresses), size), self.allocations.free_slot())

    def prepare(self, module: Binary, entry: Entry, name: str) -> list[Diagnostic]:
        return []

    def launch(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> list[Diagnostic]:
        return []

    def spread(self, pool: np.ndarray, rows: int, seed: int, turn: int) -> Array:
        raise NotImplementedError("a dry run has no inputs")


@functools.cache
def dry_device(arch: str) -> DryDevice:
    """One for each architecture, since host code may keep what it allocated in an earlier dry run."""
    return DryDevice(arch)
