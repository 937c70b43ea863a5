"""Bounds that are worked out only when asked for, and for a large tensor only a few slices at a time."""

import math
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from ..arrays import Shape, capacity, moved, require_room
from ..rules.bounds import Bounds

Index = slice | np.ndarray
MOST_PIECE_ELEMENTS = 1 << 26


def piece_size(xp: Any) -> int:
    """The most elements that are worked on at once, where the work can be split."""
    return min(capacity(xp) // 4, MOST_PIECE_ELEMENTS)


class Lazy:
    """`fetch(index)` gives the bounds of those entries along `axis`."""

    def __init__(self, shape: Shape, xp: Any, fetch: Callable[[Index], Bounds], axis: int = 0) -> None:
        self.shape, self.xp, self.axis = tuple(shape), xp, axis
        context = copy_context()  # the assumptions in force now still hold when the work is done
        self._source: Bounds | Callable[[Index], Bounds] = lambda index: context.copy().run(fetch, index)

    @classmethod
    def of(cls, bounds: Bounds) -> "Lazy":
        lazy = cls.__new__(cls)
        lazy.shape, lazy.xp, lazy.axis, lazy._source = bounds.shape, bounds.xp, 0, bounds
        return lazy

    @property
    def is_large(self) -> bool:
        """Whether it is not worked out yet, and better never worked out whole."""
        return not isinstance(self._source, Bounds) and math.prod(self.shape) > piece_size(self.xp)

    def whole(self) -> Bounds:
        if not isinstance(self._source, Bounds):
            require_room(self.shape, self.xp)
            self._source = self._source(slice(None))
        return self._source

    def piece(self, axis: int, index: Index) -> Bounds:
        if isinstance(index, slice) and index == slice(None):
            return self.whole()
        count = len(range(self.shape[axis])[index]) if isinstance(index, slice) else len(index)
        require_room((*self.shape[:axis], count, *self.shape[axis + 1 :]), self.xp)
        if not isinstance(self._source, Bounds) and axis == self.axis:
            return self._source(index)
        if isinstance(index, slice):
            return self.whole().map(lambda array: array[(slice(None),) * axis + (index,)])
        return self.whole().map(lambda array: array.take(moved(index, self.xp), axis))

    def then(self, step: Callable[[Bounds], Bounds], shape: Shape, axis: int) -> "Lazy":
        """After a step that treats each entry of the lazy axis by itself, and leaves that axis at `axis`."""
        return Lazy(shape, self.xp, lambda index: step(self.piece(self.axis, index)), axis)

    def entries(self, chosen: np.ndarray) -> "Lazy":
        """These entries of the lazy axis."""
        shape = (*self.shape[: self.axis], len(chosen), *self.shape[self.axis + 1 :])
        return Lazy(shape, self.xp, lambda index: self.piece(self.axis, chosen[index]), self.axis)

    def viewed(self, view: Callable[[Any], Any]) -> "Lazy | None":
        """After a transpose or a basic index, if that leaves the lazy axis whole."""
        size = self.shape[self.axis]
        strides = [int(axis == self.axis) for axis in range(len(self.shape))]
        probe = view(np.lib.stride_tricks.as_strided(np.zeros(size, np.uint8), self.shape, strides))
        kept = [axis for axis, step in enumerate(probe.strides) if step == 1 and probe.shape[axis] == size > 1]
        return self.then(lambda bounds: bounds.map(view), probe.shape, kept[0]) if kept else None


def elementwise(rule: Callable[..., Bounds], operands: Sequence[Lazy]) -> Lazy:
    shapes = {operand.shape for operand in operands} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    xp = next((operand.xp for operand in operands if operand.xp is not np), np)
    large = next((operand for operand in operands if operand.is_large), None)
    if large is None:
        require_room(shape, xp)
        return Lazy.of(rule(*(operand.whole() for operand in operands)))
    from_end = large.axis - len(large.shape)

    def fetch(index: Index) -> Bounds:
        def piece(operand: Lazy) -> Bounds:
            spans = len(operand.shape) >= -from_end and operand.shape[from_end] == shape[from_end]
            return operand.piece(from_end % len(operand.shape), index) if spans else operand.whole()

        pieces = {id(operand): piece(operand) for operand in dict.fromkeys(operands)}
        return rule(*(pieces[id(operand)] for operand in operands))

    return Lazy(shape, xp, fetch, from_end % len(shape))
