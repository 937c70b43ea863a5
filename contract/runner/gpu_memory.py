"""Shares out a GPU's memory, so that several workers can run large cases at once."""

import math

from contract.cases.case import Origin, buffer_bytes, output_bytes
from contract.gates.jobs import Check, Job
from contract.gates.judging import BLOCK_ELEMENTS_ON_GPU
from contract.launchers.kinds import kind_of
from contract.numerics.arrays import ROOMY_DEVICE_BYTES, room_factor
from contract.numerics.interval.lazy import MOST_PIECE_ELEMENTS
from contract.spec.model import Kernel

ALONE = math.inf
MOST_BYTES = 18.5e9
"""With the contexts of eight workers, a case up to this size fits in 24 GB."""
MOST_SHARED_BYTES = 17e9
"""Less, because what several cases need is only estimated."""
_LIVE_BLOCKS, _LIVE_PIECES = 7, 3
"""About how many float64 arrays of each size a reference holds at once."""


def bytes_needed(kernel: Kernel, job: Job, gpu_bytes: int) -> float:
    """An estimate. A case that finds too little memory beside others is run again alone."""
    if not job.needs_gpu:
        return 0
    if kind_of(kernel).allocates or not isinstance(job.task, Check):
        return ALONE  # a library or host code allocates what it likes
    values = job.case.values
    buffers = buffer_bytes(kernel, values) * (2 if kernel.ragged else 1)  # its rows are also held end to end
    if job.case.origin is Origin.WIDE:
        return buffers
    # Beside a run lie the first run's outputs, and those of the other form.
    kept = 2 * output_bytes(kernel, values)
    sizes = {name: math.prod(tensor.shape(values)) for name, tensor in kernel.tensors.items()}
    block = max(size for name, size in sizes.items() if name in kernel.outputs or kernel.tensors[name].has_rows)
    room = room_factor(gpu_bytes)
    elements = _LIVE_BLOCKS * min(block, BLOCK_ELEMENTS_ON_GPU * room)
    elements += _LIVE_PIECES * min(max(sizes.values()), MOST_PIECE_ELEMENTS * room)
    return buffers + kept + 8 * elements


def is_oversized(need: float, gpu_bytes: int) -> bool:
    """It needs even the memory that the other workers' contexts take."""
    return max(MOST_BYTES, _shared_bytes(gpu_bytes)) < need < ALONE


def _shared_bytes(gpu_bytes: int) -> float:
    return gpu_bytes * 2 / 3 if gpu_bytes >= ROOMY_DEVICE_BYTES else min(MOST_SHARED_BYTES, gpu_bytes / 2)


class GpuMemoryBudget:
    """What each worker on one GPU may be holding. A worker keeps its buffers from one case to the next."""

    def __init__(self, gpu_bytes: int) -> None:
        self._size = _shared_bytes(gpu_bytes)
        self.held: dict[int, float] = {}

    def admits(self, worker: int, need: float, *, is_next: bool) -> bool:
        """Only the next in line may take more than it holds, or small cases would keep a large one out for good."""
        others = sum(size for each, size in self.held.items() if each != worker)
        return need <= self.held.get(worker, 0) or (is_next and (not others or others + need <= self._size))

    def enter(self, worker: int, need: float) -> None:
        """It lets go of the last case's buffers only during this one."""
        self.held[worker] = max(need, self.held.get(worker, 0))

    def leave(self, worker: int, kept: float) -> None:
        self.held[worker] = kept
