"""Times whole runs of `kernelgate run`, and samples their memory. Cold means that every cache starts empty."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from figures import ROOT, Figure, speed_up

CACHE_VARIABLES = ("KERNELGATE_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
SAMPLE_SECONDS = 0.1
ONE_SET = ("--set", "nvfp4-experts")
SETS = ("nvfp4-experts", "bf16-experts", "fp8-experts", "mxfp4-fusion", "moe-prefill", "gguf-moe-vec")
SIX_SETS = [word for name in SETS for word in ("--set", name)]


@dataclass(frozen=True)
class Cost:
    seconds: float
    host_gb: float
    gpu_gb: float

    @property
    def memory(self) -> str:
        return f"{self.host_gb:.1f} GB on the host" + (f", {self.gpu_gb:.1f} on the GPU" if self.gpu_gb else "")


def on_the_gpu(against: Path | None) -> Iterator[Figure]:
    command = [*ONE_SET, "--backend", "cuda"]
    (cold, warm), before = measure_runs(ROOT, [command] * 2), against and measure_runs(against, [command] * 2)
    yield Figure("nvfp4-experts on the GPU, cold", cold.seconds, " s", _detail(cold, before and before[0]))
    yield Figure("nvfp4-experts on the GPU, warm", warm.seconds, " s", _detail(warm, before and before[1]), at_most=8)


def six_sets_on_the_gpu(against: Path | None) -> Iterator[Figure]:
    command = [*SIX_SETS, "--backend", "cuda"]
    (cold,), before = measure_runs(ROOT, [command]), against and measure_runs(against, [command])
    yield Figure("six sets on the GPU, cold", cold.seconds, " s", _detail(cold, before and before[0]), at_most=30)


def on_two_cores(against: Path | None) -> Iterator[Figure]:
    """Each checkout runs its own contract, and this one then runs the other's too."""
    keep_to_two_cores()
    command = [*ONE_SET, "--backend", "cpu"]
    before = measure_runs(against, [command] * 2) if against else None
    contracts = {"": [], " with the other contract": ["--contract", f"{against}/contract.yaml"]}
    for title, option in list(contracts.items())[: 1 + bool(against)]:
        cold, warm = measure_runs(ROOT, [[*command, *option]] * 2)
        yield Figure(f"nvfp4-experts{title} on 2 cores, cold", cold.seconds, " s", _detail(cold, before and before[0]))
        yield speed_up(f"nvfp4-experts{title} on 2 cores, warm", warm.seconds, before and before[1].seconds, " s", 2.5)


def hundred_mutants(against: Path | None) -> Iterator[Figure]:
    """After a plain run has filled the cache. Both checkouts mutate the other one's kernels."""
    keep_to_two_cores()
    options = [*ONE_SET, "--backend", "cpu", "--contract", f"{against or ROOT}/contract.yaml"]

    def seconds(checkout: Path) -> float:
        return measure_runs(checkout, [options, ["mutate", *options, "--sample", "100"]])[1].seconds

    yield speed_up("100 mutants of nvfp4-experts on 2 cores", seconds(ROOT), against and seconds(against), " s", 3)


def _detail(cost: Cost, earlier: Cost | None) -> str:
    return cost.memory + (f"; {earlier.seconds:.1f} s in the other checkout" if earlier else "")


def keep_to_two_cores() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def measure_runs(checkout: Path, commands: list[list[str]]) -> list[Cost]:
    """The first is cold."""
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {name: str(Path(caches, name)) for name in CACHE_VARIABLES}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return [_measure(checkout, command, environment) for command in commands]


def _measure(checkout: Path, arguments: list[str], environment: dict[str, str]) -> Cost:
    is_mutation = arguments[0] == "mutate"
    command = [sys.executable, "-c", "from contract.cli import main; main()", *["run"] * (not is_mutation), *arguments]
    gpu_bytes, host_peak, gpu_peak = _gpu_memory_meter(), 0, 0
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen(command, cwd=checkout, env=environment, stdout=output)
        while process.poll() is None:
            host_peak, gpu_peak = max(host_peak, _resident_bytes(process)), max(gpu_peak, gpu_bytes())
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if process.returncode > is_mutation:  # a missed mutant makes it 1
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
