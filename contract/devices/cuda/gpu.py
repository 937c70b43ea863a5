"""The cuda backend: launches through CuPy, each waited for, so that an error is blamed on the launch that made it."""

import contextlib
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from contract.compile.entries import Entry
from contract.compile.modules import Binary
from contract.devices.cuda.buffers import Checksums, TrimmedPool, banded_bytes, mirrored_buffers, resident_buffers
from contract.devices.cuda.driver_calls import encode_tensor_map, launch_in_clusters
from contract.devices.cuda.free_memory import free_memory
from contract.devices.cuda.utility_kernels import UtilityKernels, load_cubin
from contract.devices.device import Allocation, Buffer, BufferRequest, Conditions, Device, as_bytes
from contract.devices.failures import ContextLost, Diagnostic, LaunchRefused
from contract.devices.launch_limits import Launch
from contract.devices.sanitizer import RaceLog
from contract.devices.tensor_maps import TensorMap
from contract.errors import NoVerdict
from contract.numerics.arrays import Array, on_device, to_host
from contract.spec.targets import capability

_CUDA_ERRORS = (cupy.cuda.driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError)
_NOT_READY = 600  # cudaErrorNotReady
_MOST_COMPARED_ON_HOST = 256 << 10
"""A copy need not wait for this worker's turn on the GPU, as a kernel must."""


class CudaDevice(Device):
    is_gpu = True
    xp = cupy
    most_allocated = math.inf

    def __init__(self, arch: str, *, is_sanitized: bool = False, race_log: Path | None = None) -> None:
        """compute-sanitizer knows only allocations, so under it each buffer is one, with no guards and no pool."""
        super().__init__(arch)
        self._is_sanitized, self.can_run_ahead = is_sanitized, not is_sanitized
        try:
            self._pool = TrimmedPool()
            cupy.cuda.set_allocator(None if is_sanitized else self._pool)
            self._utilities = UtilityKernels(arch)
        except _CUDA_ERRORS as error:
            is_full = "out of memory" in str(error)
            question = "Do other programs hold its memory?" if is_full else "Is the driver older than the CUDA wheels?"
            raise NoVerdict(f"cannot use the GPU: {error}. {question}") from None
        self._checksums = Checksums()
        self._races = race_log and RaceLog(race_log, self._utilities.plant_race)
        self._loaded: weakref.WeakKeyDictionary[Binary, dict[str, Any]] = weakref.WeakKeyDictionary()

    def buffers(self, requests: Sequence[BufferRequest], guard: int, *, large: bool) -> list[Buffer]:
        if large:
            return resident_buffers(requests, guard, self._utilities, self._checksums)
        if self._is_sanitized:
            return [mirrored_buffers([each], guard, is_bare=True)[0] for each in requests]
        return mirrored_buffers(requests, guard)

    def place(self, name: str, buffer: Any) -> Allocation:
        return self.allocations.add(Allocation(name, buffer.pointer, buffer.size, buffer), self.allocations.free_slot())

    def allocate(self, name: str, size: int, conditions: Conditions) -> Allocation:
        (buffer,) = self.buffers([BufferRequest(conditions.fill, size)], conditions.guard, large=not self._is_sanitized)
        self.synchronize()  # the host code may use a stream that does not wait for the poison
        return self.place(name, buffer)

    def prepare(self, module: Binary, entry: Entry, name: str) -> list[Diagnostic]:
        if module not in self._loaded:
            try:
                self._loaded[module] = load_cubin(module)
            except _CUDA_ERRORS as error:
                raise LaunchRefused(f"the driver cannot load {name}: {error}") from None
        return []

    def launch(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> list[Diagnostic]:
        self.disturb(conditions)
        self.enqueue(module, entry, launch, arguments)
        return self.finish(entry, launch)

    def finish(self, entry: Entry, launch: Launch) -> list[Diagnostic]:
        self._wait(launch)
        return self._races.races_in(launch) if self._races and (launch.shared or entry.static_shared) else []

    def start_numbered(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> int:
        try:
            self.disturb(conditions)
        except _CUDA_ERRORS:
            self._wait(launch)
            raise
        self.enqueue(module, entry, launch, arguments)
        return self._utilities.scribbles_queued

    def end_numbered(self, start_inspection: Callable[[], None]) -> None:
        with contextlib.suppress(*_CUDA_ERRORS):  # after a crash, which the wait will blame on its launch
            self._utilities.end_the_load()
            start_inspection()

    def finish_numbered(self, number: int, launch: Launch, *, is_last: bool) -> None:
        """A scribble goes before each launch, so the next one shows that this launch has ended well."""
        utilities, stream = self._utilities, self.current_stream()
        while not is_last and utilities.scribbles_started <= number:
            if cupy.cuda.runtime.streamQuery(stream) != _NOT_READY:  # it has ended, or has crashed
                break
        if is_last or utilities.scribbles_started <= number:
            self._wait(launch)

    def current_stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr

    def enqueue(self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes]) -> None:
        function = self._loaded[module][launch.entry]
        try:
            if launch.shared > function.max_dynamic_shared_size_bytes:
                function.max_dynamic_shared_size_bytes = launch.shared
            if launch.cluster and capability(self.arch)[0] >= 9:
                launch_in_clusters(function.kernel.ptr, launch, arguments, self.current_stream())
            else:
                function(launch.grid, launch.block, tuple(map(_by_value, arguments)), shared_mem=launch.shared)
        except _CUDA_ERRORS as error:
            self._wait(launch)
            raise LaunchRefused(f"{launch} was refused: {error}") from None

    def tensor_map(self, tensor: TensorMap) -> bytes:
        tensor.check(self.arch)
        return encode_tensor_map(tensor)

    def stall(self) -> None:
        self._utilities.stall()

    def disturb(self, conditions: Conditions) -> None:
        if conditions.schedule:
            self._utilities.hold_back_the_load()
        if not self._is_sanitized:
            self._utilities.scribble(conditions.fill)
        if conditions.schedule:
            self._utilities.compete(conditions.schedule)

    def synchronize(self) -> None:
        self._wait("the launcher")

    def spread(self, pool: np.ndarray, rows: int, seed: int, turn: int) -> Array:
        out = banded_bytes(rows * pool.shape[1])
        self._utilities.spread(out, pool, seed, turn)
        return out

    def release(self) -> None:
        self._pool.release()

    def forget_checksums(self) -> None:
        self._checksums.clear()

    def keep_within(self, size: float) -> None:
        self._pool.resize(size)

    def free_bytes(self) -> int:
        return free_memory(cupy.cuda.runtime) + cupy.get_default_memory_pool().total_bytes()

    def same_bytes(self, a: Array, b: Array) -> bool:
        if on_device(a) and on_device(b) and a.nbytes > _MOST_COMPARED_ON_HOST and a.shape == b.shape:
            return not self._utilities.differ(as_bytes(a), as_bytes(b))
        return np.array_equal(to_host(a), to_host(b))

    def fingerprint(self, array: Array) -> bytes:
        if on_device(array) and array.size:
            return self._utilities.checksum(as_bytes(array)).to_bytes(8)
        return super().fingerprint(to_host(array))

    def _wait(self, what: object) -> None:
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except _CUDA_ERRORS as error:
            # Every array that is freed from now on would print a traceback.
            sys.excepthook, sys.unraisablehook = lambda *_: None, lambda _: None
            raise ContextLost(f"{what} crashed: {error}") from None


def _by_value(raw: bytes) -> Any:
    """CuPy passes NumPy scalars, and structured arrays of one element, byte for byte."""
    if len(raw) in (1, 2, 4, 8):
        return np.frombuffer(raw, f"u{len(raw)}")[0]
    return np.frombuffer(bytearray(raw), np.dtype([("bytes", np.uint8, len(raw))]))
