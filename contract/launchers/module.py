"""The `module` that a Python launcher of declared entries is given."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from contract.devices.launch_limits import Launch, Triple
from contract.devices.tensor_maps import TensorMap
from contract.emulator.runtime.tensor_maps import ELEMENT_BYTES
from contract.errors import Location
from contract.launchers.arguments import MappedView, Parts, Tensor, View
from contract.spec.targets import capability

MAX_LAUNCHES = 1_000_000


@dataclass(frozen=True)
class PlannedLaunch(Launch):
    args: tuple[Any, ...] = field(compare=False)
    where: Location = field(compare=False, repr=False)
    texts: tuple[str, ...] = field(default=(), compare=False)
    """The arguments as the contract writes them."""


class Module:
    """It records the launches, which run once the launcher has returned."""

    def __init__(self, where: Location, arch: str) -> None:
        self._where, self._arch, self.has_told_arch = where, arch, False
        self.launches: list[PlannedLaunch] = []

    @property
    def arch(self) -> str:
        """The target that the source is built for, such as sm_80 or sm_90a."""
        self.has_told_arch = True
        return self._arch

    @property
    def capability(self) -> tuple[int, int]:
        return capability(self.arch)

    def launch(
        self, entry: str, grid: Any, block: Any, args: Sequence[Any] = (), shared: int = 0, cluster: Any = None
    ) -> None:
        if len(self.launches) >= MAX_LAUNCHES:
            raise RuntimeError(f"more than {MAX_LAUNCHES:,} launches in one call")
        arguments = tuple(args) if isinstance(args, tuple | list) else (args,)
        sizes = triple(grid), triple(block), operator.index(shared)
        together = None if cluster is None else triple(cluster)
        self.launches.append(PlannedLaunch(entry, *sizes, arguments, self._where, cluster=together))

    def tensor_map(
        self,
        tensor: Tensor,
        dtype: str,
        sizes: Sequence[int],
        box: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        element_strides: Sequence[int] = (),
        swizzle: int = 0,
        interleave: int = 0,
        l2_promotion: int = 0,
        nan_fill: bool = False,
    ) -> MappedView:
        """An argument for a CUtensorMap. Dims go from the innermost out, and with no `strides` the tensor is dense."""
        if not isinstance(tensor, View):
            given = (
                f"one of {', '.join(each.buffer for each in tensor.views.values())}"
                if isinstance(tensor, Parts)
                else "a tensor"
            )
            raise TypeError(f"a tensor map describes one buffer; give it {given}")
        if strides is None:  # an unknown dtype is named when the map is checked
            strides = list(itertools.accumulate(sizes[:-1], operator.mul, initial=ELEMENT_BYTES.get(dtype, 1)))[1:]
        sizes, strides, box, steps = (
            tuple(map(operator.index, each)) for each in (sizes, strides, box, element_strides)
        )
        return MappedView(
            tensor, TensorMap(dtype, 0, sizes, strides, box, steps, swizzle, interleave, l2_promotion, nan_fill)
        )


def triple(sizes: Any) -> Triple:
    if type(sizes) is int:
        return sizes, 1, 1
    given = [operator.index(size) for size in (sizes if isinstance(sizes, tuple | list) else [sizes])]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"a grid, a block or a cluster takes one to three sizes, not {len(given)}")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z
