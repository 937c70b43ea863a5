"""What a backend offers: guarded buffers, one table of the memory that kernels can reach, and launches."""

import hashlib
import mmap
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from contract.cases.case import Placing
from contract.compile.entries import Entry
from contract.compile.modules import Binary
from contract.devices.coverage import Coverage
from contract.devices.failures import Diagnostic
from contract.devices.launch_limits import Launch
from contract.devices.sampling import Sample
from contract.devices.tensor_maps import TensorMap
from contract.emulator.results import host_address
from contract.numerics.arrays import Array

_MAP_NORESERVE = 0x4000
ALIGNMENT = 256
HOST_BAND = 4096
NEARBY = 4096
"""A pointer this close to an allocation is within its guards, and so is no other's."""
MOST_RESTING = 64
NAN_BYTE = 0xFF
"""Repeated, it is a NaN in every float type and -1 in every integer type."""
LARGE_BYTE = 0x5A
"""Repeated, it is a large positive number in every type. It gets through an `fmaxf`, which drops a NaN."""


@dataclass(frozen=True)
class Conditions:
    """Everything about a run, apart from its inputs, that a sound kernel's outputs do not depend on."""

    fill: int = NAN_BYTE
    """The byte that outputs, scratch and shared memory start with."""
    guard: int = NAN_BYTE
    """The byte on either side of each buffer."""
    schedule: int = 0
    """Above 0: another order of blocks and warps on the cpu backend, a competing load on a GPU."""
    arrangement: Placing | None = None
    """Where tensors lie in their buffers; see memory.py."""
    scattering: int = 0
    """Which of the ways to place a paged tensor's pages; see cases/storing.py."""
    sample: Sample | None = None
    """On the emulator, for buffers of any size: only some blocks run, and the outputs mean nothing."""

    def is_sparse(self, size: int) -> bool:
        return self.sample is not None and size > self.sample.most_bytes


class Buffer(ABC):
    """A tensor's bytes with a band of guard bytes on either side."""

    data: Array
    size: int

    def start_inspection(self) -> None:  # noqa: B027
        """Queues the work of `stray_write` and `change`, so that one wait for the device serves every buffer."""

    @abstractmethod
    def read(self) -> Array:
        """The bytes after the launches."""

    @abstractmethod
    def stray_write(self) -> int | None:
        """The offset from the buffer's start of a guard byte that changed."""

    @abstractmethod
    def change(self) -> str | None:
        """How the bytes differ from those that the buffer was given, if they do."""


class BufferRequest(NamedTuple):
    content: Array | int
    """Bytes, or one byte to repeat."""
    size: int
    read_only: bool = False


class HostBuffer(Buffer):
    def __init__(self, content: np.ndarray | int, size: int, guard: int, image: np.ndarray | None = None) -> None:
        """An `image` is the memory for it and its guards."""
        if image is None:
            raw = np.empty(size + 2 * HOST_BAND + ALIGNMENT, np.uint8)
            image = raw[-host_address(raw) % ALIGNMENT :][: size + 2 * HOST_BAND]
        self.image, band = image, (image.size - size) // 2
        self.content, self.size, self.guard, self.band = content, size, guard, band
        self.image[:band] = self.image[band + size :] = guard
        self.data = self.image[band : band + size]
        self.data[:] = content

    def read(self) -> np.ndarray:
        return self.image[self.band : self.band + self.size]

    def stray_write(self) -> int | None:
        return stray_offset(self.image[: self.band], self.image[self.band + self.size :], self.size, self.guard)

    def change(self) -> str | None:
        changed = self.read() != self.content
        if not changed.any():
            return None
        count, first = np.count_nonzero(changed), changed.argmax()
        return f"{count:,} of its {self.size:,} bytes changed, the first at offset {first:,}"


def host_buffers(requests: Sequence[BufferRequest], guard: int) -> list[Buffer]:
    return [HostBuffer(each.content, each.size, guard) for each in requests]


class SparseBuffer(Buffer):
    """Addresses with no memory behind them. The emulator only notes how far into them a kernel goes."""

    def __init__(self, size: int) -> None:
        self.size, self.data = size, untouched_bytes(size)

    def read(self) -> np.ndarray:
        return self.data

    def stray_write(self) -> None:
        return None

    def change(self) -> None:
        return None


def untouched_bytes(size: int) -> np.ndarray:
    """Zeros that take no memory until they are written."""
    try:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE), np.uint8)
    except OSError:
        raise MemoryError from None


def stray_offset(before: np.ndarray, after: np.ndarray, size: int, guard: int) -> int | None:
    for start, band in ((size, after), (-len(before), before)):
        if band.tobytes() != bytes([guard]) * len(band):  # several times as fast as NumPy at these sizes
            return start + int((band != guard).argmax())
    return None


@dataclass(eq=False)
class Allocation:
    name: str
    address: int
    """As kernels see it."""
    size: int
    buffer: Buffer | None = None
    """None in a dry run."""
    host_address: int | None = None


class Allocations:
    def __init__(self) -> None:
        self._slots: list[Allocation | None] = []
        self._slot_of: dict[Allocation, int] = {}
        self._resting: deque[int] = deque(maxlen=MOST_RESTING)
        """Slots freed of late. They stay empty for a while, so that a use after free finds nothing."""

    def __iter__(self) -> Iterator[Allocation]:
        return iter(list(self._slot_of))  # a copy, since the garbage collector may free a tensor meanwhile

    def by_slot(self) -> list[Allocation | None]:
        return list(self._slots)

    def free_slot(self) -> int:
        empty = (slot for slot, held in enumerate(self._slots) if held is None and slot not in self._resting)
        return next(empty, len(self._slots))

    def add(self, allocation: Allocation, slot: int) -> Allocation:
        self._slots += [None] * (slot + 1 - len(self._slots))
        self._slots[slot], self._slot_of[allocation] = allocation, slot
        return allocation

    def remove(self, allocation: Allocation) -> None:
        slot = self._slot_of.pop(allocation)
        self._slots[slot] = None
        self._resting.append(slot)

    def end_call(self) -> None:
        self._resting.clear()

    def find(self, pointer: int) -> tuple[Allocation, int] | None:
        """The allocation that a pointer of the device or of the host lies in or near, and the offset."""
        near = None
        for each in self:
            for start in (each.address, each.host_address):
                if start is not None and -NEARBY <= pointer - start <= each.size + NEARBY:
                    if 0 <= pointer - start < each.size:
                        return each, pointer - start
                    near = near or (each, pointer - start)
        return near


class Device(ABC):
    is_gpu: bool
    xp: Any
    """The array module that holds large tensors."""
    steps = 0
    """The instructions emulated so far."""
    has_memory = True
    can_run_ahead = False
    """Whether it offers `start_numbered`, `end_numbered` and `finish_numbered`."""
    most_allocated: float = 8 << 30
    """The bytes that host code may ask for at once."""

    def __init__(self, arch: str) -> None:
        self.arch, self.allocations = arch, Allocations()

    def buffers(self, requests: Sequence[BufferRequest], guard: int, *, large: bool) -> list[Buffer]:
        """Those of one call, which are read only after it. Large ones are read back in `xp`, any others in NumPy."""
        return host_buffers(requests, guard)

    @abstractmethod
    def place(self, name: str, buffer: Buffer) -> Allocation:
        """Gives kernels the buffer, until it is removed from `allocations`."""

    def allocate(self, name: str, size: int, conditions: Conditions) -> Allocation:
        """Memory that host code asks for, poisoned and guarded as an output is."""
        if conditions.is_sparse(size):
            return self.place(name, SparseBuffer(size))
        if size > self.most_allocated:
            raise MemoryError
        return self.place(name, *self.buffers([BufferRequest(conditions.fill, size)], conditions.guard, large=True))

    @abstractmethod
    def prepare(self, module: Binary, entry: Entry, name: str) -> list[Diagnostic]:
        """Does the slow work before a first launch, so that it is not taken for a hang."""

    @abstractmethod
    def launch(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> list[Diagnostic]:
        """Runs one launch to its end, or raises LaunchFailed."""

    def enqueue(self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes]) -> None:
        """Starts a launch on the current stream, and does not wait for it."""
        self.launch(module, entry, launch, arguments, Conditions())

    def finish(self, entry: Entry, launch: Launch) -> list[Diagnostic]:
        """Waits for a launch that has been started, or raises LaunchFailed."""
        return []

    def start_numbered(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> int:
        """As `launch`, without the wait. The number is for `finish_numbered`."""
        raise NotImplementedError

    def end_numbered(self, start_inspection: Callable[[], None]) -> None:
        """After the last launch of a call is started. The launches of another call may follow."""
        raise NotImplementedError

    def finish_numbered(self, number: int, launch: Launch, *, is_last: bool) -> None:
        """Waits for that launch, and raises LaunchFailed only if it is the one that failed."""
        raise NotImplementedError

    def variable(self, module: Binary, symbol: str, size: int) -> np.ndarray:
        """The memory of a __device__ or __constant__ variable, where it lies on the host."""
        return np.zeros(size, np.uint8)

    def tensor_map(self, tensor: TensorMap) -> bytes:
        """The 128 bytes of a CUtensorMap. Raises LaunchRefused."""
        tensor.check(self.arch)
        return tensor.emulated()

    def take_coverage(self) -> Coverage:
        """The source lines of the launches since this was last asked."""
        return Coverage()

    def current_stream(self) -> int:
        return 0

    @abstractmethod
    def spread(self, pool: np.ndarray, rows: int, seed: int, turn: int) -> Array:
        """`rows` rows of bytes, each one of the pool's. A device may rotate each by a multiple of `turn` bytes."""

    def disturb(self, conditions: Conditions) -> None:  # noqa: B027
        """Fills shared memory and starts the competing load, just before a launch."""

    def stall(self) -> None:  # noqa: B027
        """Keeps the current stream busy for longer than the host takes to queue a call."""

    def synchronize(self) -> None:  # noqa: B027 (a CPU has nothing in flight)
        """Waits for a library's launches, or raises LaunchFailed."""

    def release(self) -> None:  # noqa: B027
        """Returns the memory of large tensors that are no longer held."""

    def forget_checksums(self) -> None:  # noqa: B027
        """Before the checker itself writes to a large input."""

    def keep_within(self, size: float) -> None:  # noqa: B027
        """From now on, holds no unused memory past this many bytes in all."""

    def free_bytes(self) -> int:
        """Room for one case's buffers."""
        return 1 << 30

    def same_bytes(self, a: Array, b: Array) -> bool:
        return np.array_equal(a, b)

    def fingerprint(self, array: Array) -> bytes:
        return hashlib.sha256(as_bytes(array)).digest()


def as_bytes(array: Array) -> Array:
    flat = array.ravel()
    return flat.view(np.uint8) if flat.size else np.empty(0, np.uint8)
