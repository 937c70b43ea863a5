"""Times whole runs of `kernelgate run`, and samples their memory. Cold means that every cache starts empty."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml
from figures import ROOT, Figure

CACHE_VARIABLES = ("KERNELGATE_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
SAMPLE_SECONDS = 0.1
ONE_SET = ("--set", "nvfp4-experts")


@dataclass(frozen=True)
class Cost:
    seconds: float
    host_gb: float
    gpu_gb: float

    @property
    def memory(self) -> str:
        return f"{self.host_gb:.1f} GB on the host" + (f", {self.gpu_gb:.1f} on the GPU" if self.gpu_gb else "")


def one_set_on_the_gpu() -> Iterator[Figure]:
    cold, warm = measure_runs(2, *ONE_SET, "--backend", "cuda")
    yield Figure("nvfp4-experts on the GPU, cold", cold.seconds, " s", cold.memory, at_most=30)
    yield Figure("nvfp4-experts on the GPU, warm", warm.seconds, " s", at_most=15)


def suite_on_the_gpu() -> Iterator[Figure]:
    (cold,) = measure_runs(1, "--backend", "cuda")
    yield Figure("the whole suite on the GPU, cold", cold.seconds, " s", at_most=90)
    yield Figure("the whole suite on the GPU: its memory", cold.gpu_gb, " GB", cold.memory, at_most=24)


def one_set_on_two_cores() -> Iterator[Figure]:
    keep_to_two_cores()
    cold, warm = measure_runs(2, *ONE_SET, "--backend", "cpu")
    yield Figure("nvfp4-experts on 2 CPU cores, cold", cold.seconds, " s", cold.memory, at_most=60)
    yield Figure("nvfp4-experts on 2 CPU cores, warm", warm.seconds, " s", at_most=20)


def ten_times_the_kernels() -> Iterator[Figure]:
    """Copies of the starter kernel. Each has its own code and its own `eps`, so that none shares another's work."""
    keep_to_two_cores()

    def measure(count: int) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(ROOT / "contract" / "starter" / "project", folder, dirs_exist_ok=True)
            file = Path(folder, "contract.yaml")
            kernel = yaml.safe_load(file.read_text())["sets"]["starter"]["kernels"]["rmsnorm"]
            copies = {
                f"copy-{index}": kernel
                | {
                    "defines": {"rmsnorm": f"copy{index}"},
                    "launch": kernel["launch"] | {"entry": f"copy{index}"},
                    "params": {"eps": 1e-6 * (1 + index)},
                }
                for index in range(count)
            }
            file.write_text(yaml.safe_dump({"version": 1, "sets": {"copies": {"kernels": copies}}}, sort_keys=False))
            return measure_runs(1, "--contract", str(file), "--backend", "cpu")[0]

    few, many = measure(8), measure(80)
    title = "ten times the kernels, cold on 2 CPU cores"
    detail = f"{many.seconds:.1f} s for 80, {few.seconds:.1f} for 8"
    yield Figure(f"{title}: time", many.seconds / few.seconds, "x", detail, at_most=12)
    detail = f"{many.host_gb:.2f} GB against {few.host_gb:.2f}"
    yield Figure(f"{title}: host memory", many.host_gb / few.host_gb, "x", detail, at_most=1.5)


def keep_to_two_cores() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def measure_runs(count: int, *arguments: str) -> list[Cost]:
    """The first is cold."""
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {name: str(Path(caches, name)) for name in CACHE_VARIABLES}
        return [_measure([sys.executable, "run_contract.py", *arguments], environment) for _ in range(count)]


def _measure(command: list[str], environment: dict[str, str]) -> Cost:
    gpu_bytes, host_peak, gpu_peak = _gpu_memory_meter(), 0, 0
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=output)
        while process.poll() is None:
            host_peak, gpu_peak = max(host_peak, _resident_bytes(process)), max(gpu_peak, gpu_bytes())
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if process.returncode:
        raise SystemExit(f"{printed}\nThe run failed, so its time means nothing.")
    print(printed.splitlines()[-1], file=sys.stderr)
    return Cost(seconds, host_peak / 1e9, gpu_peak / 1e9)


def _gpu_memory_meter() -> Callable[[], int]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return lambda: 0
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    idle = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
    return lambda: pynvml.nvmlDeviceGetMemoryInfo(gpu).used - idle


def _resident_bytes(root: psutil.Process) -> int:
    """Summed over the run and its workers, so shared libraries count once for each."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_info().rss
    return total
