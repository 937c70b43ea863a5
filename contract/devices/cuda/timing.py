"""Times work on the GPU with events, a cold L2 cache, and the host's launch overhead left out."""

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cupy
import numpy as np

from contract.compile.modules import build_module
from contract.devices.cuda.gpu import CudaDevice
from contract.devices.cuda.utility_kernels import load_cubin
from contract.spec.sources import read_source

EVICTED_L2_SIZES = 4
MAX_COPY_BYTES = 1 << 30
LEAST_HOLD_SECONDS, MOST_HOLD_SECONDS = 0.002, 0.1

Step = Callable[[], None]


class Stopwatch:
    """Works on the default stream, which CuPy and PyTorch share."""

    def __init__(self, device: CudaDevice) -> None:
        source = read_source(Path(__file__).with_suffix(".cu"))
        self._kernels = load_cubin(build_module(source, ["hold_stream", "evict_l2"], device.arch))
        attributes = cupy.cuda.Device().attributes
        self._device, self._blocks = device, 8 * attributes["MultiProcessorCount"]
        self._zeros = cupy.zeros(EVICTED_L2_SIZES * attributes["L2CacheSize"], np.uint8)

    def time(self, steps: Sequence[Step], reset: Step = lambda: None) -> tuple[list[float], bool]:
        """Each step's microseconds, and whether the GPU had to wait for the host, whose time is then in them.

        The steps are queued while the stream is held. If the hold ends first, they are run again with a longer one.
        """
        hold = LEAST_HOLD_SECONDS
        while True:
            events = [cupy.cuda.Event() for _ in range(len(steps) + 1)]
            reset()
            began = time.perf_counter()
            self._kernels["hold_stream"]((1,), (1,), (np.uint64(hold * 1e9),))
            self._kernels["evict_l2"]((self._blocks,), (256,), (self._zeros, np.uint64(self._zeros.size // 16)))
            events[0].record()
            for step, event in zip(steps, events[1:], strict=True):
                step()
                event.record()
            has_waited, queueing = events[0].done, time.perf_counter() - began
            self._device.synchronize()
            if not has_waited or hold >= MOST_HOLD_SECONDS:
                return [1e3 * cupy.cuda.get_elapsed_time(*pair) for pair in itertools.pairwise(events)], has_waited
            hold = min(4 * max(hold, queueing), MOST_HOLD_SECONDS)

    def copy_bandwidths(self, count: int) -> list[float]:
        """In GB/s, read plus written."""
        size = min(MAX_COPY_BYTES, self._device.free_bytes() // 8)
        source, target = cupy.empty(size, np.uint8), cupy.empty(size, np.uint8)
        source.data.memset(0x5A, size)
        copy = partial(target.data.copy_from_device_async, source.data, size)
        return [2e-3 * size / self.time([copy])[0][0] for _ in range(count)]
