"""Times `kernelgate run` and measures its peak memory, first with every cache cold and then warm.

    python benchmarks/checker_time.py [--cores N] [--cold-only] -- --set nvfp4-experts

Needs psutil. With nvidia-ml-py it also reports the GPU's memory.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

RUN_CONTRACT = Path(__file__).resolve().parent.parent / "run_contract.py"
CACHE_VARIABLES = ("KERNELGATE_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
SAMPLE_SECONDS = 0.1


def gpu_memory_meter() -> Callable[[], int]:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return lambda: 0
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    idle = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
    return lambda: pynvml.nvmlDeviceGetMemoryInfo(gpu).used - idle


def resident_bytes(root: psutil.Process) -> int:
    """Summed over the run and its workers, so shared libraries count once for each."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_info().rss
    return total


def measure(label: str, arguments: list[str], caches: Path) -> int:
    environment = os.environ | {name: str(caches / name) for name in CACHE_VARIABLES}
    gpu_bytes, host_peak, gpu_peak = gpu_memory_meter(), 0, 0
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen([sys.executable, str(RUN_CONTRACT), *arguments], env=environment, stdout=output)
        while process.poll() is None:
            host_peak, gpu_peak = max(host_peak, resident_bytes(process)), max(gpu_peak, gpu_bytes())
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - start
        output.seek(0)
        lines = output.read().splitlines()
    print("\n".join(lines if process.returncode else lines[-1:]))
    on_gpu = f", {gpu_peak / 1e9:.1f} GB on the GPU" if gpu_peak else ""
    cores = len(os.sched_getaffinity(0))
    print(f"{label}: {seconds:.1f} s on {cores} cores, {host_peak / 1e9:.2f} GB on the host{on_gpu}", flush=True)
    return process.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cores", type=int, help="use only this many of the machine's cores")
    parser.add_argument("--cold-only", action="store_true")
    parser.add_argument("arguments", nargs="*", help="for `kernelgate run`")
    options = parser.parse_args()
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    with tempfile.TemporaryDirectory() as caches:
        labels = ["cold"] if options.cold_only else ["cold", "warm"]
        return max(measure(label, options.arguments, Path(caches)) for label in labels)


if __name__ == "__main__":
    sys.exit(main())
