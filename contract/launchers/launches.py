"""Works out a kernel's launches at one shape. No memory is needed, so `limits` can do it for any size."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from contract.devices.failures import LaunchRefused
from contract.devices.placement import placements_of, stride_values
from contract.errors import Location, NoVerdict, Refused
from contract.spec.functions import Function, user_traceback
from contract.spec.model import Kernel, Launcher, LaunchSpec
from contract.spec.tensors import ROWS
from contract.spec.tensors import Tensor as Declaration

MAX_LAUNCHES = 1_000_000

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class View:
    """What a launcher holds in place of a tensor: a place in a buffer, with no access to the data."""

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


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: Triple
    block: Triple
    shared: int
    args: tuple[Any, ...] = field(compare=False)
    where: Location = field(compare=False)
    texts: tuple[str, ...] = field(default=(), compare=False)
    """The arguments as the contract writes them."""

    def __str__(self) -> str:
        shared = f", {self.shared:,} bytes of dynamic shared memory" if self.shared else ""
        return f"{self.entry} (grid {self.grid}, block {self.block}{shared})"


class Module:
    """The `module` of a Python launcher. It records the launches, which run once the launcher has returned."""

    def __init__(self, where: Location) -> None:
        self._where = where
        self.launches: list[Launch] = []

    def launch(self, entry: str, grid: Any, block: Any, args: Sequence[Any] = (), shared: int = 0) -> None:
        if len(self.launches) >= MAX_LAUNCHES:
            raise RuntimeError(f"more than {MAX_LAUNCHES:,} launches in one call")
        arguments = tuple(args) if isinstance(args, tuple | list) else (args,)
        self.launches.append(
            Launch(entry, _triple(grid), _triple(block), operator.index(shared), arguments, self._where)
        )


def buffer_name(tensor: str, part: str) -> str:
    return f"{tensor}.{part}" if part else tensor


def launch_scalars(kernel: Kernel, values: Mapping[str, Any], arrangement: str) -> dict[str, Any]:
    """The dims and params, with `skip`, the live count and the strides, where `values` does not give them."""
    usual = {name: -1 if name == "skip" else values.get(ROWS) for name in kernel.extra_scalars}
    return {**usual, **stride_values(kernel, values, arrangement), **values}


def plan_launches(kernel: Kernel, values: Mapping[str, Any], arrangement: str = "") -> list[Launch]:
    """A launcher's `Refused` passes through."""
    handles = {name: _handle(kernel, tensor, values, arrangement) for name, tensor in kernel.tensors.items()}
    offered = launch_scalars(kernel, values, arrangement) | handles
    return _launches(kernel.setup, without_rows(kernel, offered)) + _launches(kernel.launch, offered)


def without_rows(kernel: Kernel, offered: Mapping[str, Any]) -> dict[str, Any]:
    hidden = {ROWS, *(name for name, tensor in kernel.tensors.items() if ROWS in tensor.names)}
    return {name: value for name, value in offered.items() if name not in hidden}


def call_launcher(launcher: Function, offered: Mapping[str, Any]) -> Any:
    try:
        return launcher.call(offered)
    except (Refused, NoVerdict):
        raise
    except (Exception, SystemExit) as error:
        raise LaunchRefused(f"the launcher {launcher} raised:\n{user_traceback(error)}") from error


def _launches(launcher: Launcher, offered: Mapping[str, Any]) -> list[Launch]:
    if not isinstance(launcher, Function):
        return [_evaluated(spec, offered) for spec in launcher]
    recorder = Module(launcher.where)
    call_launcher(launcher, {**offered, "module": recorder})
    return recorder.launches


def _evaluated(spec: LaunchSpec, offered: Mapping[str, Any]) -> Launch:
    pieces = [piece if isinstance(piece, str) else piece(offered) for piece in spec.entry]
    return Launch(
        entry="".join(str(piece).lower() if isinstance(piece, bool) else str(piece) for piece in pieces),
        grid=_triple([size.size(offered) for size in spec.grid]),
        block=_triple([size.size(offered) for size in spec.block]),
        shared=spec.shared.size(offered),
        args=tuple(argument(offered) for argument in spec.args),
        where=spec.where,
        texts=tuple(argument.text for argument in spec.args),
    )


def _triple(sizes: Any) -> Triple:
    given = [operator.index(size) for size in (sizes if isinstance(sizes, tuple | list) else [sizes])]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"a grid or a block takes one to three sizes, not {len(given)}")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z


def _handle(kernel: Kernel, tensor: Declaration, values: Mapping[str, Any], arrangement: str) -> View | Parts:
    shape = tensor.shape(values)
    layout, views = tensor.format.layout(shape), {}
    for name, place in placements_of(kernel, tensor, values, arrangement).items():
        part = layout[name]
        stride = math.prod(part.shape[1:-1]) * place.stride if len(part.shape) > 1 else part.dtype.itemsize
        views[name] = View(buffer_name(place.host, name), part.shape if name else shape, stride, place.lead)
    if "" in views:
        return views[""]
    return Parts(tensor.name, shape, views, frozenset(n for n, part in layout.items() if not part.follows_first_axis))
