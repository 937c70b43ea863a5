"""The buffers of one run: where each tensor lies in them, and how they are made, inspected and read back."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from contract.cases.case import Arrangement, Misaligned, Placing, Slicing
from contract.cases.derived import with_derived
from contract.cases.storing import Storage
from contract.devices.device import (
    ALIGNMENT,
    Buffer,
    BufferRequest,
    Conditions,
    Device,
    SparseBuffer,
    as_bytes,
    host_buffers,
)
from contract.devices.failures import Diagnostic
from contract.numerics import Encoded, Format
from contract.numerics.arrays import Array, on_device, to_host
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor, buffer_name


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
    kernel: Kernel, tensor: Tensor, values: Mapping[str, Any], arrangement: Placing | None
) -> dict[str, Placement]:
    """By part."""
    if arrangement is None:
        return _dense_placements(tensor.name, tensor.format, tensor.shape(values))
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
        if isinstance(arrangement, Misaligned) and arrangement.tensor == tensor.name:
            lead = max(arrangement.lead, item)
        if arrangement is Slicing.SECOND_ROW and tensor.has_rows and part.follows_first_axis and not layout:
            lead = math.prod(part.shape) * item // max(values[kernel.batch], 1) % ALIGNMENT
        if layout and layout.overlaps and arrangement is Arrangement.OVERLAPS:
            host = layout.overlaps
        placements[name] = Placement(host, math.prod(part.shape[:-1]), width, stride, lead)
    return placements


@functools.lru_cache(maxsize=4096)
def _dense_placements(tensor: str, format: Format, shape: tuple[int, ...]) -> dict[str, Placement]:
    parts = format.layout(shape)
    widths = {name: part.shape[-1] * part.dtype.itemsize for name, part in parts.items()}
    return {name: Placement(tensor, math.prod(parts[name].shape[:-1]), width, width) for name, width in widths.items()}


def stride_values(kernel: Kernel, values: Mapping[str, Any], arrangement: Placing | None) -> dict[str, int]:
    """The scalars that tell the kernel its strides, in elements."""
    strides = {}
    for name, layout in kernel.layout.items():
        if layout.stride:
            tensor = kernel.tensors[name]
            item = tensor.format.layout((1,))[""].dtype.itemsize
            strides[layout.stride] = placements_of(kernel, tensor, values, arrangement)[""].stride // item
    return strides


Placements = dict[tuple[str, str], Placement]
"""By tensor and part."""


def placements(kernel: Kernel, values: Mapping[str, Any], arrangement: Placing | None) -> Placements:
    return {
        (name, part): placement
        for name, tensor in kernel.tensors.items()
        for part, placement in placements_of(kernel, tensor, values, arrangement).items()
    }


def buffer_sizes(placed: Placements) -> dict[str, int]:
    return {buffer_name(name, part): place.size for (name, part), place in placed.items() if place.host == name}


def tensor_bytes_in(buffers: Mapping[str, Array], placed: Placements) -> dict[str, Array]:
    """For each buffer name, a view of that tensor's bytes alone."""
    views = {}
    for (name, part), place in placed.items():
        data = buffers[buffer_name(place.host, part)]
        views[buffer_name(name, part)] = data if place.is_dense else place.values_in(data)
    return views


def stray_writes(name: str, buffer: Buffer) -> Iterator[Diagnostic]:
    if (offset := buffer.stray_write()) is not None:
        where = f"{-offset:,} bytes before its start" if offset < 0 else f"at offset {offset:,}"
        yield Diagnostic("guards", f"a write outside `{name}` ({buffer.size:,} bytes), {where}")


class Memory:
    def __init__(
        self,
        kernel: Kernel,
        values: Mapping[str, Any],
        inputs: Mapping[str, Encoded],
        conditions: Conditions,
        gpu: Device | None,
        *,
        large: bool,
    ) -> None:
        """With no `gpu`, the buffers are in the host's memory. A sample's inputs are already as they are stored."""
        self._storage = (
            Storage(kernel, values, inputs, conditions.scattering) if kernel.ragged and not conditions.sample else None
        )
        kernel, values = kernel.stored, self._storage.values if self._storage else values
        self._kernel, self.values, self._guard, self._fill = kernel, values, conditions.guard, conditions.fill
        self._placements = placements(kernel, values, conditions.arrangement)
        self._written = {place.host for (name, _), place in self._placements.items() if name in kernel.outputs}
        self._is_inspecting = False
        made: dict[str, Buffer] = {}
        requests: dict[str, BufferRequest] = {}
        if not conditions.sample:
            inputs = with_derived(kernel, values, self._storage.inputs() if self._storage else inputs)
        for (name, part), place in self._placements.items():
            if place.host != name:
                continue
            if conditions.is_sparse(place.size):
                made[buffer_name(name, part)] = SparseBuffer(place.size)
                continue
            if name in inputs and (name in kernel.inputs or name in kernel.derived):
                content = as_bytes(inputs[name].parts[part])
            else:
                content = 0 if kernel.tensors[name].values.kind == "zeros" else conditions.fill
            if not isinstance(content, int) and not (gpu and large and place.is_dense):
                content = to_host(content)
            if not place.is_dense:
                content = place.padded(content, self._guard)
            requests[buffer_name(name, part)] = BufferRequest(content, place.size, self._is_read_only(name))
        make = functools.partial(gpu.buffers, large=large) if gpu else host_buffers
        made |= zip(requests, make(list(requests.values()), self._guard), strict=True)
        self.buffers = {name: made[name] for name in buffer_sizes(self._placements)}

    def by_tensor(self) -> dict[str, Array]:
        return tensor_bytes_in({name: buffer.data for name, buffer in self.buffers.items()}, self._placements)

    def start_inspection(self) -> None:
        """Once the last launch is started, so that one wait serves both."""
        for buffer in self.buffers.values():
            buffer.start_inspection()
        self._is_inspecting = True

    def inspect(self) -> Iterator[Diagnostic]:
        if not self._is_inspecting:
            self.start_inspection()
        self._is_inspecting = False
        for (tensor, part), place in self._placements.items():
            if place.host != tensor:
                continue
            name = buffer_name(tensor, part)
            buffer = self.buffers[name]
            yield from stray_writes(name, buffer)
            if not place.is_dense and (offset := place.stray_write(buffer.read(), self._guard)) is not None:
                yield Diagnostic("guards", f"a write to the padding of `{name}`, at offset {offset:,}")
            if self._is_read_only(tensor) and (change := buffer.change()):
                yield Diagnostic("inputs", f"the input `{name}` was written to: {change}")
        for name in self._kernel.outputs if self._storage else ():
            assert self._storage is not None
            host = next(place.host for (tensor, _), place in self._placements.items() if tensor == name)
            unwritten = 0 if self._kernel.outputs[name].values.kind == "zeros" else self._fill
            byte = self._storage.stale_byte(host) if host in self._kernel.inputs else unwritten
            if stray := self._storage.stray_write(name, self._stored_output(name, is_lent=False), byte):
                yield Diagnostic("guards", stray)

    def output(self, name: str, *, is_lent: bool = False) -> Encoded:
        """A launcher that was lent the buffer as an array may keep it, and write to it later."""
        stored = self._stored_output(name, is_lent=is_lent)
        return self._storage.rows_in(name, stored) if self._storage else stored

    def _stored_output(self, name: str, *, is_lent: bool) -> Encoded:
        tensor = self._kernel.outputs[name]
        shape, parts = tensor.shape(self.values), {}
        for part, layout in tensor.format.layout(shape).items():
            place = self._placements[name, part]
            data = self.buffers[buffer_name(place.host, part)].read()
            if not data.size or not place.is_dense or (is_lent and not on_device(data)):
                data = place.values_in(to_host(data)).flatten()
            parts[part] = data.view(layout.dtype).reshape(layout.shape)
        return Encoded(tensor.format, shape, parts)

    def _is_read_only(self, tensor: str) -> bool:
        return (tensor in self._kernel.inputs or tensor in self._kernel.derived) and tensor not in self._written
