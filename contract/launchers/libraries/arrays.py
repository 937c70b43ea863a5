"""What differs between the libraries: how a buffer becomes an array, and how their own memory is handed out."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from contract.devices.device import Device
from contract.launchers.libraries.poison import poison_torch_cache, poisoned_cupy_pool, poisoned_malloc
from contract.numerics.arrays import Array, Shape, dtype_named

MAX_IDLE_TORCH_BYTES = 256 << 20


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
