"""What a launch is given, and what it answers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FaultKind = Literal["out of bounds", "misaligned", "race", "unwritten shared"]


@dataclass(frozen=True)
class GlobalBuffer:
    name: str
    memory: NDArray[np.uint8]  # one-dimensional and contiguous: the exact extent that may be touched


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    source: str | None  # "file:line", where the PTX has line information


@dataclass(frozen=True)
class LaunchResult:
    faults: tuple[Fault, ...]
    steps: int  # roughly the PTX instructions executed, over all threads
    printed: str


class Unsupported(Exception):
    """The PTX holds something that the emulator cannot run faithfully."""


class Trap(Exception):
    """The kernel stopped itself, or misused a warp instruction."""


class Hang(Exception):
    """A block deadlocked or ran out of steps."""
