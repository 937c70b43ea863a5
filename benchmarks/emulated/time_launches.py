"""Times three launches on one checkout's emulator, with every report on: `time_launches.py PACKAGE FILE.ptx`.

It prints each kernel's least time in seconds, and a hash of its output, as JSON.
"""

import hashlib
import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

RUNS = 7
# The grid, the threads of a block, k, the bytes of y, and the elements of x and w.
LAUNCHES = {
    "gemv": ((1024, 1, 1), 128, 4096, 4 * 4096, 4096, 4096 * 4096),
    "gemm": ((4, 4, 1), 128, 1024, 4 * 256 * 256, 256 * 1024, 256 * 1024),
    "rms_norm": ((1024, 1, 1), 256, 4096, 2 * 1024 * 4096, 1024 * 4096, 4096),
}


def random_bf16(count: int) -> np.ndarray:
    values = np.random.default_rng(count).standard_normal(count, np.float32)
    return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)


def main(package: str, ptx: str) -> None:
    emulator = importlib.import_module(package)
    program, results = emulator.Program(Path(ptx).read_text()), {}
    for entry, (grid, threads, k, y_bytes, x_count, w_count) in LAUNCHES.items():
        arrays = {"y": np.zeros(y_bytes, np.uint8), "x": random_bf16(x_count), "w": random_bf16(w_count)}
        buffer = getattr(emulator, "GlobalBuffer", None) or emulator.Buffer  # its name in release 0.1.0
        buffers = [buffer(name, memory) for name, memory in arrays.items()]
        arguments = [*(emulator.address(index).to_bytes(8, "little") for index in range(3)), k.to_bytes(4, "little")]
        times = []
        for _ in range(RUNS):
            start = time.process_time()
            outcome = program.launch(entry, grid, (threads, 1, 1), 0, arguments, buffers)
            times.append(time.process_time() - start)
            assert not outcome.faults, outcome.faults
        results[entry] = min(times), hashlib.sha256(arrays["y"].tobytes()).hexdigest()[:12]
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
