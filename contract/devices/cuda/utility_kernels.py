"""Launches the kernels of utility_kernels.cu."""

import tempfile
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from contract.compile.modules import Binary, build_module
from contract.devices.sanitizer import PLANTED
from contract.numerics.arrays import Array
from contract.spec.sources import read_source

_WORDS = {16: "uint4", 8: "u64", 2: "unsigned short", 1: "unsigned char"}
_SIZES = {"spread": (16, 2, 1), "checksum": (8, 1), "differ": (8, 1)}
_THREADS = 256
_STALL_CYCLES = 60_000_000
"""About 30 ms."""


def load_cubin(module: Binary) -> Any:
    """Loaded by path, because CuPy's own compile would force flush-to-zero."""
    # CuPy remembers modules by path, so the name carries the key.
    with tempfile.NamedTemporaryFile(prefix=module.key, suffix=".cubin") as file:
        file.write(module.compiled.cubin)
        file.flush()
        loaded = cupy.RawModule(path=file.name)
        loaded.compile()
        return {name: loaded.get_function(entry.symbol) for name, entry in module.entries.items()}


class UtilityKernels:
    def __init__(self, arch: str) -> None:
        names = ["compete", "end_competing", "scribble", "find_other_bytes", PLANTED]
        names += [f"{name}<{_WORDS[size]}>" for name in _SIZES for size in _SIZES[name]]
        self._kernels = load_cubin(build_module(read_source(Path(__file__).with_suffix(".cu")), names, arch))
        attributes = cupy.cuda.Device().attributes
        self._processors = attributes["MultiProcessorCount"]
        self._shared = attributes["MaxSharedMemoryPerBlockOptin"]
        self._kernels["scribble"].max_dynamic_shared_size_bytes = self._shared
        self._playground = cupy.empty(1 << 20, np.uint64)
        self._side_stream = cupy.cuda.Stream(non_blocking=True)
        self._earlier_work = cupy.cuda.Event(disable_timing=True)
        self._loads_ended, self._loads_queued, self._has_load = cupy.zeros(1, np.uint64), 0, False
        self.scribbles_queued = 0
        # In the host's memory, where it can be read during a hang and after a crash.
        self._progress = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.uint64, 1)
        self._progress[0] = 0

    def spread(self, out: Array, pool: np.ndarray, seed: int, turn: int) -> None:
        pool_rows, width = pool.shape
        word = next(size for size in _SIZES["spread"] if width % size == 0)
        counts = (out.size // width, pool_rows, width // word, int(np.lcm(turn, word)) // word, seed)
        self._run(f"spread<{_WORDS[word]}>", out, cupy.asarray(pool), *counts)

    def new_tallies(self, count: int) -> Array:
        """Where results stay on the GPU until they are read, since each read waits for it."""
        return cupy.zeros(count, np.uint64)

    def add_checksum(self, tally: Array, data: Array) -> None:
        self._reduce("checksum", tally, data)

    def flag_other_bytes(self, tally: Array, data: Array, byte: int) -> None:
        self._run("find_other_bytes", tally, data, data.size, byte)

    def checksum(self, data: Array) -> int:
        return int(self._reduce("checksum", self.new_tallies(1), data).get()[0])

    def differ(self, a: Array, b: Array) -> bool:
        return bool(self._reduce("differ", self.new_tallies(1), a, b).get()[0])

    def hold_back_the_load(self) -> None:
        """Until the launches before have ended, so that it meets the next one."""
        self._earlier_work.record()
        self._side_stream.wait_event(self._earlier_work)

    def compete(self, schedule: int) -> None:
        blocks = max(1, self._processors * (1 + schedule % 3) // 4)
        self._has_load = True
        with self._side_stream:
            self._start_load(400_000, blocks)

    def end_the_load(self) -> None:
        """Once the launches before have ended, it has nothing to compete with. Later work waits for it to leave."""
        if self._has_load:
            self._has_load = False
            self._run("end_competing", self._loads_ended, self._loads_queued, blocks=1)
            self._earlier_work.record(self._side_stream)
            cupy.cuda.get_current_stream().wait_event(self._earlier_work)

    def stall(self) -> None:
        self._start_load(_STALL_CYCLES, blocks=1)

    def _start_load(self, cycles: int, blocks: int) -> None:
        self._loads_queued += 1
        memory = self._playground
        self._run("compete", memory, memory.size, cycles, self._loads_ended, self._loads_queued, blocks=blocks)

    def scribble(self, byte: int) -> None:
        self.scribbles_queued += 1
        arguments = (byte * 0x0101010101010101, self._shared // 8, self._progress.ctypes.data, self.scribbles_queued)
        self._run("scribble", *arguments, blocks=self._processors, shared=self._shared)

    @property
    def scribbles_started(self) -> int:
        return int(self._progress[0])

    def plant_race(self) -> None:
        self._kernels[PLANTED]((1,), (64,), (self._playground,))
        cupy.cuda.runtime.deviceSynchronize()

    def _reduce(self, name: str, tally: Array, *arrays: Array) -> Array:
        size = arrays[0].size
        word = 8 if size % 8 == 0 and all(array.data.ptr % 8 == 0 for array in arrays) else 1
        self._run(f"{name}<{_WORDS[word]}>", tally, *arrays, size // word)
        return tally

    def _run(self, name: str, *arguments: Any, blocks: int = 0, shared: int = 0) -> None:
        typed = tuple(np.uint64(value) if isinstance(value, int) else value for value in arguments)
        self._kernels[name]((blocks or self._processors * 8,), (_THREADS,), typed, shared_mem=shared)
