"""Guarded buffers in the GPU's memory, and the pool that they come from."""

import functools
from typing import Any

import cupy
import numpy as np

from contract.devices.cuda.utility_kernels import UtilityKernels
from contract.devices.device import ALIGNMENT, Buffer, HostBuffer, stray_offset
from contract.numerics.arrays import Array, on_device

MOST_POOL_BYTES = 16 << 30
SMALL_BYTES = 16 << 20
LARGE_BAND = 1 << 20
_BEFORE, _AFTER, _STRAYS = range(3)


class TrimmedPool:
    """CuPy keeps a freed block of every size that it has seen. This allocator keeps its pool near a size.

    It never refuses: past the size, it only returns the unused blocks to the driver.
    """

    def __init__(self) -> None:
        self._pool = cupy.get_default_memory_pool()
        # A small array cut from a large block would keep all of that block from being returned.
        self._small_pool = cupy.cuda.MemoryPool()
        self._size: float = MOST_POOL_BYTES

    def __call__(self, size: int) -> Any:
        if size <= SMALL_BYTES:
            return self._small_pool.malloc(size)
        if size > self._size / 4:
            self._trim(size)
        memory = self._pool.malloc(size)
        self._trim(0)
        return memory

    def resize(self, size: float) -> None:
        self._size = min(size, MOST_POOL_BYTES)
        self._trim(0)

    def release(self) -> None:
        self._pool.free_all_blocks()
        self._small_pool.free_all_blocks()

    def _trim(self, coming: int) -> None:
        if self._pool.total_bytes() + coming > self._size:
            self._pool.free_all_blocks()


class MirroredBuffer(HostBuffer):
    """A small buffer: built and inspected on the host, with one copy each way."""

    def __init__(self, content: np.ndarray | int, size: int, guard: int, *, is_bare: bool = False) -> None:
        # Wide enough to catch a kernel that runs a whole tile past the end of a short batch.
        band = 0 if is_bare else min(max(size, 16 << 10), 256 << 10) // ALIGNMENT * ALIGNMENT
        super().__init__(content, size, guard, band)
        self._on_gpu = cupy.empty(self.image.size, np.uint8)
        if self.image.size:
            self._on_gpu.set(self.image)
        self.data = self._on_gpu[band : band + size]
        self.pointer = self._on_gpu.data.ptr + band

    @functools.cached_property
    def _fetched(self) -> np.ndarray:
        return self._on_gpu.get(out=self.image) if self.image.size else self.image

    def read(self) -> np.ndarray:
        return self._fetched[self.band : self.band + self.size]

    def stray_write(self) -> int | None:
        self.read()
        return super().stray_write()


def banded_bytes(size: int) -> Array:
    """Memory with room for guards on both sides, so that a large input can be used where it lies."""
    return cupy.empty(size + 2 * LARGE_BAND, np.uint8)[LARGE_BAND : LARGE_BAND + size]


class ResidentBuffer(Buffer):
    """A large buffer, which never leaves the GPU."""

    def __init__(self, content: Array | int, size: int, guard: int, read_only: bool, utilities: UtilityKernels) -> None:
        self.size, self.guard, self._utilities = size, guard, utilities
        self.data = content if read_only and _is_banded(content) else _banded_copy(content, size)
        image = self.data.base
        self.pointer = image.data.ptr + LARGE_BAND
        self._bands = image[:LARGE_BAND], image[LARGE_BAND + size :]
        for band in self._bands:
            band.data.memset(guard, LARGE_BAND)
        self._read_only = read_only
        self._tallies = utilities.new_tallies(3)
        if read_only:
            utilities.add_checksum(self._tallies[_BEFORE:], self.data)

    def start_inspection(self) -> None:
        self._tallies[_AFTER:].data.memset(0, self._tallies[_AFTER:].nbytes)
        for band in self._bands:
            self._utilities.flag_other_bytes(self._tallies[_STRAYS:], band, self.guard)
        if self._read_only:
            self._utilities.add_checksum(self._tallies[_AFTER:], self.data)

    def read(self) -> Array:
        return self.data

    def stray_write(self) -> int | None:
        if not self._tallies.get()[_STRAYS]:
            return None
        before, after = (band.get() for band in self._bands)
        return stray_offset(before, after, self.size, self.guard)

    def change(self) -> str | None:
        tallies = self._tallies.get()
        return None if tallies[_BEFORE] == tallies[_AFTER] else "its checksum changed"


def _is_banded(content: Array | int) -> bool:
    image = getattr(content, "base", None)
    return (
        on_device(image)
        and not isinstance(content, int)
        and image.shape == (content.nbytes + 2 * LARGE_BAND,)  # type: ignore[union-attr]
        and content.data.ptr == image.data.ptr + LARGE_BAND  # type: ignore[union-attr]
    )


def _banded_copy(content: Array | int, size: int) -> Array:
    data = banded_bytes(size)
    if isinstance(content, int):
        data.data.memset(content, size)
    elif on_device(content):
        data.data.copy_from_device(content.data, size)
    elif size:
        data.set(content)
    return data
