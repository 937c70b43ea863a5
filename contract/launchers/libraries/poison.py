"""Fills the memory that a launcher is about to allocate for itself.

An output made by `empty` often gets the block that held the last run's, so `written` would see the same bytes twice.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

_M_PERTURB = -6
_mallopt: Any = getattr(ctypes.CDLL(None), "mallopt", None)


@contextlib.contextmanager
def poisoned_malloc(fill: int) -> Iterator[None]:
    """glibc only. Blocks under about 1 KiB come from caches that this does not reach."""
    if _mallopt:
        _mallopt(_M_PERTURB, 0x100 | fill ^ 0xFF)  # it fills with the complement of the low byte, and 0 means off
    try:
        yield
    finally:
        if _mallopt:
            _mallopt(_M_PERTURB, 0)


def poisoned_cupy_pool(cupy: Any, fill: int) -> contextlib.AbstractContextManager[None]:
    allocate = cupy.cuda.get_allocator()

    def allocate_and_fill(size: int) -> Any:
        memory = allocate(size)
        memory.memset_async(fill, size)
        return memory

    return cupy.cuda.using_allocator(allocate_and_fill)


def poison_torch_cache(torch: Any, cupy: Any, fill: int) -> None:
    """Fills the free blocks. Unlike a wrapper round `torch.empty`, this reaches C++ extensions too."""
    if torch.cuda.get_allocator_backend() != "native":
        return
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                cupy.cuda.runtime.memset(address, fill, block["size"])
            address += block["size"]
    # The launcher may work on a stream that does not wait for these.
    cupy.cuda.runtime.deviceSynchronize()
