"""What differs between the libraries: how a buffer becomes an array, and how their own memory is poisoned."""

import contextlib
import ctypes
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from contract.devices.device import Device
from contract.numerics.arrays import Array, Shape, dtype_named

MAX_IDLE_TORCH_BYTES = 256 << 20
_M_PERTURB = -6
_mallopt: Any = getattr(ctypes.CDLL(None), "mallopt", None)


class Library:
    """NumPy, and the defaults for the others."""

    def __init__(self, module: ModuleType, device: Device) -> None:
        self.module, self.device = module, device

    def array(self, data: Array, dtype: str, shape: Shape) -> Any:
        """A view of these bytes."""
        element = dtype_named(dtype)
        return data.view(element).reshape(shape) if data.size else self.module.empty(shape, element)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.ndarray)

    def apart_from(self, array: Any, others: list[Any]) -> Any:
        """The array, or a copy if writing to the others could change it."""
        return array.copy() if any(self.module.may_share_memory(array, other) for other in others) else array

    def assign(self, target: Any, source: Any) -> None:
        target[...] = source

    def poisoned(self, fill: int) -> contextlib.AbstractContextManager[None]:
        """While it lasts, the memory that `empty` returns starts as this byte, as the checker's outputs do."""
        return poisoned_malloc(fill)

    def release(self) -> None:
        """Returns cached memory, which the checker and its other workers cannot otherwise use."""


class Cupy(Library):
    def array(self, data: Array, dtype: str, shape: Shape) -> Any:
        return super().array(data, "uint8" if dtype.startswith("float8") else dtype, shape)

    def poisoned(self, fill: int) -> contextlib.AbstractContextManager[None]:
        return poisoned_cupy_pool(self.module, fill)


class Torch(Library):
    def array(self, data: Array, dtype: str, shape: Shape) -> Any:
        element = getattr(self.module, dtype)
        if not data.size:
            return self.module.empty(shape, dtype=element, device="cuda" if self.device.is_gpu else "cpu")
        return self.module.from_dlpack(data).view(element).view(shape)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.Tensor)

    def apart_from(self, array: Any, others: list[Any]) -> Any:
        starts = {other.untyped_storage().data_ptr() for other in others}
        return array.clone() if array.untyped_storage().data_ptr() in starts else array

    def assign(self, target: Any, source: Any) -> None:
        target.detach().copy_(source.detach())

    @contextlib.contextmanager
    def poisoned(self, fill: int) -> Iterator[None]:
        if self.device.is_gpu:
            poison_torch_cache(self.module, self.device.xp, fill)
        with contextlib.nullcontext() if self.device.is_gpu else poisoned_malloc(fill):
            yield

    def release(self) -> None:
        cuda = self.module.cuda
        if self.device.is_gpu and cuda.memory_reserved() - cuda.memory_allocated() > MAX_IDLE_TORCH_BYTES:
            cuda.empty_cache()


LIBRARIES: dict[str, type[Library]] = {"numpy": Library, "cupy": Cupy, "torch": Torch}


@contextlib.contextmanager
def poisoned_malloc(fill: int) -> Iterator[None]:
    """An `empty` output often gets the block that held the last run's, so `written` would see the same bytes twice.

    glibc only. Blocks under about 1 KiB come from caches that this does not reach.
    """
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
