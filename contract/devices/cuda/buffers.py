"""Guarded buffers in the GPU's memory, and the pool that they come from."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from contract.devices.cuda.utility_kernels import UtilityKernels
from contract.devices.device import ALIGNMENT, Buffer, BufferRequest, HostBuffer, stray_offset
from contract.numerics.arrays import Array, on_device, room_factor_of, to_host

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
        self._most = MOST_POOL_BYTES * (2 if room_factor_of(cupy) > 1 else 1)
        self._size: float = self._most

    def __call__(self, size: int) -> Any:
        if size <= SMALL_BYTES:
            return self._small_pool.malloc(size)
        if size > self._size / 4:
            self._trim(size)
        memory = self._pool.malloc(size)
        self._trim(0)
        return memory

    def resize(self, size: float) -> None:
        self._size = min(size, self._most)
        self._trim(0)

    def release(self) -> None:
        self._pool.free_all_blocks()
        self._small_pool.free_all_blocks()

    def _trim(self, coming: int) -> None:
        if self._pool.total_bytes() + coming > self._size:
            self._pool.free_all_blocks()


class Mirror:
    """Bytes on the host and on the GPU. A copy costs more than its bytes do, so a call's buffers share one."""

    def __init__(self, size: int) -> None:
        self.on_host, self.on_gpu = np.empty(size, np.uint8), cupy.empty(size, np.uint8)
        self._is_fetched = not size

    def send(self) -> None:
        if self.on_host.size:
            self.on_gpu.set(self.on_host)

    def fetch(self) -> None:
        if not self._is_fetched:
            self.on_gpu.get(out=self.on_host)
            self._is_fetched = True


class MirroredBuffer(HostBuffer):
    """A small buffer, which is built and inspected on the host."""

    def __init__(self, request: BufferRequest, guard: int, mirror: Mirror, start: int, band: int) -> None:
        content, size, _ = request
        image = mirror.on_host[start : start + size + 2 * band]
        super().__init__(content if isinstance(content, int) else to_host(content), size, guard, image)
        self._mirror, self.pointer = mirror, mirror.on_gpu.data.ptr + start + band
        self.data = mirror.on_gpu[start + band : start + band + size]

    def read(self) -> np.ndarray:
        """A copy, since a remembered output would keep the whole mirror."""
        self._mirror.fetch()
        return super().read().copy()

    def stray_write(self) -> int | None:
        self._mirror.fetch()
        return super().stray_write()


def mirrored_buffers(requests: Sequence[BufferRequest], guard: int, *, is_bare: bool = False) -> list[Buffer]:
    # Wide enough to catch a kernel that runs a whole tile past the end of a short batch.
    bands = [0 if is_bare else min(max(each.size, 16 << 10), 256 << 10) // ALIGNMENT * ALIGNMENT for each in requests]
    ends = [each.size + 2 * band for each, band in zip(requests, bands, strict=True)]
    starts = [0, *itertools.accumulate(-(-end // ALIGNMENT) * ALIGNMENT for end in ends[:-1])]
    mirror = Mirror(starts[-1] + ends[-1] if ends else 0)
    buffers: list[Buffer] = [
        MirroredBuffer(request, guard, mirror, start, band)
        for request, start, band in zip(requests, starts, bands, strict=False)
    ]
    mirror.send()
    return buffers


class Checksums:
    """Of the large inputs that their last call left unchanged. The next call need not read them before it starts."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref, np.uint64]] = {}

    def take(self, image: Array) -> np.uint64 | None:
        """It is known again only once the call has been inspected."""
        return self._known.pop(id(image), (None, None))[1]

    def keep(self, image: Array, checksum: np.uint64) -> None:
        key = id(image)
        self._known[key] = weakref.ref(image, lambda _: self._known.pop(key, None)), checksum

    def clear(self) -> None:
        self._known.clear()


def resident_buffers(
    requests: Sequence[BufferRequest], guard: int, utilities: UtilityKernels, checksums: Checksums
) -> list[Buffer]:
    # A copy from the host waits for the kernels before it, so those copies go first.
    contents = [
        _banded_copy(content, size) if read_only and isinstance(content, np.ndarray) else content
        for content, size, read_only in requests
    ]
    return [
        ResidentBuffer(each._replace(content=content), guard, utilities, checksums)
        for content, each in zip(contents, requests, strict=True)
    ]


def banded_bytes(size: int) -> Array:
    """Memory with room for guards on both sides, so that a large input can be used where it lies."""
    return cupy.empty(size + 2 * LARGE_BAND, np.uint8)[LARGE_BAND : LARGE_BAND + size]


class ResidentBuffer(Buffer):
    """A large buffer, which never leaves the GPU."""

    def __init__(self, request: BufferRequest, guard: int, utilities: UtilityKernels, checksums: Checksums) -> None:
        content, size, read_only = request
        self.size, self.guard, self._utilities, self._checksums = size, guard, utilities, checksums
        self.data = content if read_only and _is_banded(content) else _banded_copy(content, size)
        image = self.data.base
        self.pointer = image.data.ptr + LARGE_BAND
        self._bands = image[:LARGE_BAND], image[LARGE_BAND + size :]
        for band in self._bands:
            band.data.memset(guard, LARGE_BAND)
        self._read_only = read_only
        self._fetched: np.ndarray | None = None
        self._tallies = utilities.new_tallies(3)
        self._before = checksums.take(image)
        if read_only and self._before is None:
            utilities.add_checksum(self._tallies[_BEFORE:], self.data)

    def start_inspection(self) -> None:
        self._fetched = None
        self._tallies[_AFTER:].data.memset(0, self._tallies[_AFTER:].nbytes)
        for band in self._bands:
            self._utilities.flag_other_bytes(self._tallies[_STRAYS:], band, self.guard)
        if self._read_only:
            self._utilities.add_checksum(self._tallies[_AFTER:], self.data)

    def read(self) -> Array:
        return self.data

    def stray_write(self) -> int | None:
        if not self._fetched_tallies()[_STRAYS]:
            return None
        before, after = (band.get() for band in self._bands)
        return stray_offset(before, after, self.size, self.guard)

    def change(self) -> str | None:
        tallies = self._fetched_tallies()
        if tallies[_AFTER] != (tallies[_BEFORE] if self._before is None else self._before):
            return "its checksum changed"
        self._checksums.keep(self.data.base, tallies[_AFTER])
        return None

    def _fetched_tallies(self) -> np.ndarray:
        self._fetched = self._tallies.get() if self._fetched is None else self._fetched
        return self._fetched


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
