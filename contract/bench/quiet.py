"""Whether anything else is using the GPU or the host."""

import os
import time
from dataclasses import dataclass
from typing import Any

MOST_GPU_PERCENT = 5
SETTLE_SECONDS = 3.0
"""NVML's utilisation looks back up to a second, and a process that has ended takes a moment to leave its list."""


@dataclass(frozen=True)
class GpuUse:
    processes: int
    percent: int


def host_objections(load: float, cores: int) -> list[str]:
    is_busy = load > max(1, cores / 2)
    return [f"the host's load average is {load:.1f}, on {cores} cores"] * is_busy


def gpu_objections(use: GpuUse | str, *, has_worker: bool) -> list[str]:
    """`use` may be the reason why it is not known. The timing worker is one process, and keeps the GPU busy."""
    if isinstance(use, str):
        return [f"NVML cannot tell whether the GPU is idle ({use})"]
    others = use.processes - has_worker
    objections = [f"the GPU has {others} other process{'es' * (others > 1)}"] * (others > 0)
    return objections + [f"the GPU is {use.percent}% busy"] * (use.percent > MOST_GPU_PERCENT and not has_worker)


def look_at_host() -> list[str]:
    return host_objections(os.getloadavg()[0], os.cpu_count() or 1)


def look_at_gpu(*, has_worker: bool = False) -> list[str]:
    deadline = time.monotonic() + (0 if has_worker else SETTLE_SECONDS)
    while (objections := gpu_objections(_gpu_use(), has_worker=has_worker)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return objections


def _gpu_use() -> GpuUse | str:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            gpu: Any = pynvml.nvmlDeviceGetHandleByPciBusId(_bus_id())
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
            return GpuUse(len(processes), pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return str(error)


def _bus_id() -> bytes:
    """NVML numbers the GPUs in its own order, and ignores CUDA_VISIBLE_DEVICES."""
    from cuda.bindings import driver

    driver.cuInit(0)
    return (driver.cuDeviceGetPCIBusId(32, driver.cuDeviceGet(0)[1])[1] or b"").split(b"\0")[0]
