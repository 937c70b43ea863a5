"""Host and device arrays. Data decides where work runs, and CuPy is never imported unless the data is CuPy's."""

import functools
import importlib
import math
import sys
from typing import Any

import numpy as np

Array = Any  # a NumPy or a CuPy array
Shape = tuple[int, ...]

# The most float64 elements that one array may hold: 1 GiB on the host, 4 GiB on the device.
HOST_ELEMENTS = 1 << 27
DEVICE_ELEMENTS = 1 << 29
ROOMY_DEVICE_BYTES = 64 << 30


def dtype_named(name: str) -> np.dtype:
    """One of NumPy's, or of ml_dtypes', which takes most of a second to import and is seldom needed."""
    return np.dtype(getattr(np, name, None) or getattr(importlib.import_module("ml_dtypes"), name))


def on_device(array: object) -> bool:
    return _is_of_device(type(array))  # type: ignore[arg-type]


@functools.cache
def _is_of_device(kind: type) -> bool:
    return hasattr(kind, "__cuda_array_interface__")


def module_of(*arrays: object) -> Any:
    """CuPy if any of the arrays is on the device, else NumPy."""
    return sys.modules["cupy"] if "cupy" in sys.modules and any(map(on_device, arrays)) else np


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_device(array) else np.asarray(array)


def moved(array: Array, xp: Any) -> Array:
    """The array in the memory of array module `xp`."""
    return to_host(array) if xp is np else xp.asarray(array)


def capacity(xp: Any) -> int:
    return HOST_ELEMENTS if xp is np else DEVICE_ELEMENTS


def room_factor(device_bytes: int) -> int:
    """By how much the blocks and pieces of a reference grow on a GPU with this much memory."""
    return 4 if device_bytes >= ROOMY_DEVICE_BYTES else 1


@functools.cache
def room_factor_of(xp: Any) -> int:
    return 1 if xp is np else room_factor(xp.cuda.runtime.memGetInfo()[1])


def require_room(shape: Shape, xp: Any) -> None:
    """Raises MemoryError before an array is made that the caller should split instead."""
    if math.prod(shape) > capacity(xp):
        place = "host" if xp is np else "device"
        raise MemoryError(f"a float64 array of shape {tuple(shape)} is too large to hold on the {place}")


def fits(shape: Shape, whole: Shape) -> bool:
    """Whether an array of this shape broadcasts to `whole`."""
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False))


def take_rows(array: Array, index: slice | np.ndarray) -> Array:
    if isinstance(index, slice):
        return array[index]
    return array.take(moved(np.asarray(index, np.int64), module_of(array)), axis=0)
