"""Keeps CuPy's pool near a size. It holds on to a freed block of every size it has seen, and others need the room."""

from typing import Any

import cupy

MOST_POOL_BYTES = 16 << 30
_SMALL_BYTES = 1 << 20


class Allowance:
    """An allocator. It never refuses: past the size, it only returns the unused blocks to the driver."""

    def __init__(self) -> None:
        self._pool = cupy.get_default_memory_pool()
        self._size: float = MOST_POOL_BYTES

    def __call__(self, size: int) -> Any:
        if size > self._size / 4:
            self._trim(size)
        memory = self._pool.malloc(size)
        if size > _SMALL_BYTES:
            self._trim(0)
        return memory

    def resize(self, size: float) -> None:
        self._size = min(size, MOST_POOL_BYTES)
        self._trim(0)

    def _trim(self, coming: int) -> None:
        if self._pool.total_bytes() + coming > self._size:
            self._pool.free_all_blocks()
