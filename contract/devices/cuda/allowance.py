"""Keeps CuPy's pool near a size. It holds on to a freed block of every size it has seen, and others need the room."""

from typing import Any

import cupy

MOST_POOL_BYTES = 16 << 30
SMALL_BYTES = 16 << 20


class Allowance:
    """An allocator. It never refuses: past the size, it only returns the unused blocks to the driver."""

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
