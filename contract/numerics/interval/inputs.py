"""What a reference or a rule receives for each stored tensor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import require_room, take_rows, to_host
from ..formats import Encoded
from ..rules.bounds import Bounds
from ..rules.decoding import bounds_of
from .core import Interval
from .lazy import Index, Lazy


def _rows(encoded: Encoded, index: Index, read: Callable[[Encoded], Bounds]) -> Bounds:
    if isinstance(index, slice) and index == slice(None):
        return read(encoded)
    if len(encoded.shape) == 1 and encoded.format.is_block:
        return read(encoded).map(lambda array: take_rows(array, index))
    rows = np.arange(encoded.shape[0])[index]
    if len(encoded.shape) == 2 and encoded.format.scale_rows > 1 and len(rows):
        first = rows.min() - rows.min() % encoded.format.scale_rows
        return read(encoded.take(slice(first, rows.max() + 1))).map(lambda array: take_rows(array, rows - first))
    if len(rows) and (np.diff(rows) == 1).all():
        index = slice(int(rows[0]), int(rows[-1]) + 1)  # a view, where an index array would copy
    return read(encoded.take(index))


def _field(encoded: Encoded, name: str) -> Interval | None:
    format = encoded.format
    if name not in format.field_names:
        return None

    def read(part: Encoded) -> Bounds:
        return replace(bounds_of(format.field(part, name).encoded), headroom=getattr(format, "headroom", 1.0))

    sample = format.field(encoded.take(slice(0, 1)) if len(encoded.shape) > 1 else encoded, name)
    if len(encoded.shape) == 1 or not sample.follows_first_axis:
        return Interval(Lazy.of(read(encoded)))
    shape = (encoded.shape[0], *sample.encoded.shape[1:])
    return Interval(Lazy(shape, encoded.xp, lambda index: _rows(encoded, index, read)))


def as_interval(encoded: Encoded) -> Any:
    """An Interval, decoded only when it is used; or for an integer type a plain int64 array on the host."""
    if encoded.format.is_integer:
        return encoded.to_host().decode()
    interval = Interval(Lazy(encoded.shape, encoded.xp, lambda index: _rows(encoded, index, bounds_of)))
    if encoded.format.is_block:
        interval.fields = lambda name: _field(encoded, name)
    return interval


class _PlainBlocks(np.ndarray):
    """Decoded values, with the block format's fields as attributes."""

    encoded: Encoded | None = None  # arrays derived from this one have none

    def __getattr__(self, name: str) -> Any:
        if self.encoded is None or name not in self.encoded.format.field_names:
            raise AttributeError(f"this array has no attribute or field {name!r}; read a field from the input itself")
        return as_plain(self.encoded.format.field(self.encoded, name).encoded)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def as_plain(encoded: Encoded) -> np.ndarray:
    """A float64 or int64 array on the host, where any NumPy code can run on it."""
    require_room(encoded.shape, np)
    values = to_host(encoded.decode())
    if not encoded.format.is_block:
        return values
    blocks = values.view(_PlainBlocks)
    blocks.encoded = encoded
    return blocks
