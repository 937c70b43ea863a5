"""What a launcher holds in place of a tensor, when it is not given arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from contract.cases.case import Arrangement
from contract.devices.memory import placements_of
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor as Declaration
from contract.spec.tensors import buffer_name


@dataclass(frozen=True)
class View:
    """A place in a buffer, with no access to the data."""

    buffer: str
    shape: tuple[int, ...]
    stride: int
    """Bytes from one index of the first axis to the next."""
    offset: int = 0

    @property
    def alignment(self) -> int:
        """The greatest power of two, up to 256, that divides its address."""
        return math.gcd(self.offset, 256)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | int) -> "View":
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise TypeError(f"a view of `{self.buffer}` takes no step")
            return replace(
                self, shape=(max(stop - start, 0), *self.shape[1:]), offset=self.offset + start * self.stride
            )
        at = range(len(self))[index]
        rest = self.shape[1:] or (1,)
        return View(self.buffer, rest, self.stride // max(rest[0], 1), self.offset + at * self.stride)


@dataclass(frozen=True)
class Parts:
    """A tensor stored in several buffers, which are its attributes."""

    name: str
    shape: tuple[int, ...]
    views: dict[str, View]
    shared: frozenset[str]
    """The parts that belong to the whole tensor, not to an index of its first axis."""

    def __getattr__(self, part: str) -> View:
        if part.startswith("_") or part not in self.views:
            raise AttributeError(f"`{self.name}` has the parts {', '.join(self.views)}, and no '{part}'")
        return self.views[part]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | int) -> "Parts":
        views = {part: view if part in self.shared else view[index] for part, view in self.views.items()}
        first = (len(range(len(self))[index]),) if isinstance(index, slice) else ()
        return replace(self, shape=(*first, *self.shape[1:]), views=views)


Tensor = Any
"""For annotating a launcher's tensors: each is a View, or Parts where its type has several buffers."""


def views_of(kernel: Kernel, values: Mapping[str, Any], arrangement: Arrangement | None) -> dict[str, View | Parts]:
    return {name: _view(kernel, tensor, values, arrangement) for name, tensor in kernel.tensors.items()}


def _view(
    kernel: Kernel, tensor: Declaration, values: Mapping[str, Any], arrangement: Arrangement | None
) -> View | Parts:
    shape = tensor.shape(values)
    layout, views = tensor.format.layout(shape), {}
    for name, place in placements_of(kernel, tensor, values, arrangement).items():
        part = layout[name]
        stride = math.prod(part.shape[1:-1]) * place.stride if len(part.shape) > 1 else part.dtype.itemsize
        views[name] = View(buffer_name(place.host, name), part.shape if name else shape, stride, place.lead)
    if "" in views:
        return views[""]
    return Parts(tensor.name, shape, views, frozenset(n for n, part in layout.items() if not part.follows_first_axis))
