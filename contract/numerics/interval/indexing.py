"""Reading and assigning parts of an interval."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, module_of, moved, on_device, require_room, to_host
from ..rules.bounds import combine
from .core import Interval, UnsupportedOperation, bounds_of_operand, derived, implements
from .elementwise import where
from .lazy import Lazy

Key = tuple[Any, ...]


def _normal_key(key: Any) -> Key:
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, Interval) for part in parts):
        raise UnsupportedOperation("Indexing by an interval or a comparison", "Use np.where")
    parts = tuple(np.zeros(0, int) if isinstance(part, list) and not part else part for part in parts)
    return tuple(to_host(part) if isinstance(part, list | range | tuple) or on_device(part) else part for part in parts)


def _is_basic(key: Key) -> bool:
    return not any(isinstance(part, np.ndarray) for part in key)


def _key_on(xp: Any, key: Key) -> Key:
    return tuple(moved(part, xp) if isinstance(part, np.ndarray) else part for part in key)


def _indexed(lazy: Lazy, key: Key) -> Lazy:
    if not _is_basic(key):
        # Index arrays may repeat entries, so the result can be far larger than the tensor.
        require_room(np.broadcast_to(np.zeros((), []), lazy.shape)[key].shape, lazy.xp)
    if lazy.is_large:
        if _is_basic(key) and (viewed := lazy.viewed(lambda array: array[key])):
            return viewed
        first, *rest = key
        if lazy.axis == 0 and isinstance(first, slice) and first != slice(None):
            return _indexed(lazy.entries(np.arange(lazy.shape[0])[first]), (slice(None), *rest))
        if lazy.axis == 0 and np.asarray(first).dtype.kind in "iu":
            used, places = np.unique(np.arange(lazy.shape[0])[first], return_inverse=True)
            lazy, key = lazy.entries(used), (places.reshape(np.shape(first)) if np.ndim(first) else 0, *rest)
    key = _key_on(lazy.xp, key)
    return Lazy.of(lazy.whole().map(lambda array: array[key]))


def _fields_after(fields: Callable[[str], Interval | None], shape: tuple[int, ...], key: Key) -> Any:
    """The fields of a slice: the same slice of each field, where the field has the axes that it cuts."""
    if any(part is Ellipsis for part in key):
        at = next(i for i, part in enumerate(key) if part is Ellipsis)
        key = (*key[:at], *[slice(None)] * (len(shape) + 1 - sum(part is not None for part in key)), *key[at + 1 :])
    while key and isinstance(key[-1], slice) and key[-1] == slice(None):
        key = key[:-1]
    axes = [part for part in key if part is not None]

    def field(name: str) -> Interval | None:
        whole = fields(name)
        if whole is None:
            return None
        kept = min(len(axes), whole.ndim)
        per_matrix = whole.ndim < len(shape) and len(axes) == len(key)
        if whole.shape[:kept] == shape[:kept] and (kept == len(axes) or per_matrix):
            return whole[key[:kept] if per_matrix else key]
        raise UnsupportedOperation(f"Field .{name} of a slice that cuts its blocks", "Read the field first")

    return field


@implements(method="__getitem__")
def getitem(x: Interval, key: Any) -> Interval:
    key = _normal_key(key)
    part = derived(_indexed(x.lazy, key), x)
    if x.fields is not None:
        part.fields = _fields_after(x.fields, x.shape, key)
    if _is_basic(key) and part.ndim:
        part.as_view(x, lambda array: array[key], key)
    return part


@implements(method="__setitem__")
def setitem(x: Interval, key: Any, value: Any) -> None:
    if isinstance(key, Interval) and key.shape == x.shape and np.ndim(value) == 0:
        x.become(where(key, value, x))
        return
    key = _normal_key(key)

    def assign(arrays: list[Array]) -> Array:
        target = arrays[0].copy()
        target[_key_on(module_of(target), key)] = arrays[1]
        return target

    x.become(derived(combine([x.bounds, bounds_of_operand(value)], assign), x, value))


@implements(np.take, method="take")
def _take(a: Interval, indices: Any, axis: int | None = None) -> Interval:
    if axis is None:
        return a.reshape(-1)[indices]
    taken = a[(slice(None),) * range(a.ndim)[axis] + (indices,)]
    taken.view = None  # NumPy copies, even for a single index
    return taken


@implements(np.take_along_axis)
def _take_along_axis(arr: Interval, indices: Any, axis: int | None = -1) -> Interval:
    if axis is None:
        return arr.reshape(-1)[indices]
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return arr[tuple(key)]
