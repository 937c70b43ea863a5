"""What a launch is given, and what it answers."""

import ctypes
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

FaultKind = Literal["out of bounds", "misaligned", "race", "unwritten shared"]
_NO_BYTES = ctypes.c_char * 0


@dataclass(frozen=True)
class GlobalBuffer:
    name: str
    memory: NDArray[np.uint8]  # one-dimensional and contiguous: the exact extent that may be touched
    is_sparse: bool = False  # its memory is never touched: reads find zeros, and writes are dropped


def host_address(memory: NDArray[Any]) -> int:
    """Of writable memory. `memory.ctypes` runs an import at each use, which takes several times as long."""
    return ctypes.addressof(_NO_BYTES.from_buffer(memory.data))


@dataclass(frozen=True)
class ChosenBlocks:
    """The numbers of the only blocks, or clusters, to run. None starts once the launch has taken `steps`."""

    numbers: NDArray[np.int64]
    steps: int


@dataclass(frozen=True)
class Reach:
    """How far one instruction went into a sparse buffer."""

    buffer: str
    size: int
    site: int  # the instruction's number in its entry
    source: str | None
    end: int  # of its farthest access
    blocks: int  # how many blocks ran it there


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    source: str | None  # "file:line", where the PTX has line information
    is_in_sparse: bool = False  # whether it was aimed at a sparse buffer


@dataclass(frozen=True)
class LaunchResult:
    faults: tuple[Fault, ...]
    steps: int  # roughly the PTX instructions executed, over all threads
    printed: str
    reached: bytes = b""  # 1 for each basic block that ran; see Program.lines
    reaches: tuple[Reach, ...] = ()
    blocks_run: int = 0  # of the chosen ones
    one_by_one: bool = False  # whether the lanes of a warp had to run one at a time, which is slow


class Unsupported(Exception):
    """The PTX holds something that the emulator cannot run faithfully."""


class Stopped(Exception):
    """The launch did not end."""

    faults: tuple[Fault, ...] = ()
    """Those before it stopped."""


class Trap(Stopped):
    """The kernel stopped itself, or misused a warp instruction."""


class Hang(Stopped):
    """A block deadlocked or ran out of steps."""
