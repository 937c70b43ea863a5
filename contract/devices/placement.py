"""Where a tensor lies in its buffer: densely and aligned, unless the contract's `layout` allows otherwise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from contract.cases.case import Arrangement
from contract.numerics.arrays import Array
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor


@dataclass(frozen=True)
class Placement:
    """`count` vectors of `width` bytes, `stride` bytes apart, starting `lead` bytes into the buffer of `host`."""

    host: str
    count: int
    width: int
    stride: int
    lead: int = 0

    @property
    def size(self) -> int:
        return self.lead + self.count * self.stride

    @property
    def is_dense(self) -> bool:
        return not self.lead and self.stride == self.width

    def values_in(self, data: Array) -> Array:
        """A view of the tensor's own bytes, a vector to a row."""
        return data[self.lead :].reshape(self.count, self.stride)[:, : self.width]

    def padded(self, content: np.ndarray | int, padding: int) -> np.ndarray:
        data = np.full(self.size, padding, np.uint8)
        self.values_in(data)[...] = content if isinstance(content, int) else content.reshape(self.count, self.width)
        return data

    def stray_write(self, data: np.ndarray, padding: int) -> int | None:
        changed = data != padding
        self.values_in(changed)[...] = False
        return int(changed.argmax()) - self.lead if changed.any() else None


def placements_of(
    kernel: Kernel, tensor: Tensor, values: Mapping[str, Any], arrangement: Arrangement | None
) -> dict[str, Placement]:
    """By part."""
    layout, placements = kernel.layout.get(tensor.name), {}
    for name, part in tensor.format.layout(tensor.shape(values)).items():
        item = part.dtype.itemsize
        stride = width = part.shape[-1] * item
        host, lead = tensor.name, 0
        if layout and layout.stride and arrangement is Arrangement.STRIDE:
            # Every vector keeps the alignment that the tensor is promised.
            step = layout.align or 16
            stride = (width // step + 3) * step
        if layout and layout.align and arrangement is Arrangement.ALIGN:
            lead = max(layout.align, item)
        if layout and layout.overlaps and arrangement is Arrangement.OVERLAPS:
            host = layout.overlaps
        placements[name] = Placement(host, math.prod(part.shape[:-1]), width, stride, lead)
    return placements


def stride_values(kernel: Kernel, values: Mapping[str, Any], arrangement: Arrangement | None) -> dict[str, int]:
    """The scalars that tell the kernel its strides, in elements."""
    strides = {}
    for name, layout in kernel.layout.items():
        if layout.stride:
            tensor = kernel.tensors[name]
            item = tensor.format.layout((1,))[""].dtype.itemsize
            strides[layout.stride] = placements_of(kernel, tensor, values, arrangement)[""].stride // item
    return strides
