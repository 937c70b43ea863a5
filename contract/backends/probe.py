"""Finds out what a run is on. It asks the driver and makes no CUDA context: those belong to the workers."""

import importlib.util
from dataclasses import dataclass
from typing import Any

from contract.errors import NoVerdict

EMULATED_ARCH = "sm_90"


@dataclass(frozen=True)
class Machine:
    backend: str
    name: str
    arch: str
    driver: str | None = None
    gpus: int = 0
    is_shareable: bool = True
    """Whether several processes may use one GPU at once."""

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})" if self.backend == "cuda" else f"CPU (emulated {self.arch})"


CPU = Machine("cpu", "CPU", EMULATED_ARCH)


class _NoGpu(Exception):
    pass


def choose_machine(backend: str) -> Machine:
    if backend == "cpu":
        return CPU
    try:
        gpu = _first_gpu()
    except _NoGpu as reason:
        if backend == "auto":
            return CPU
        raise NoVerdict(f"--backend cuda needs a GPU, and {reason}; --backend cpu runs without one") from None
    if importlib.util.find_spec("cupy") is None:
        extra = "cuda13" if int(str(gpu.driver).split(".")[0]) >= 13 else "cuda12"
        raise NoVerdict(
            f"there is a GPU ({gpu.name}), but CuPy is not installed. Install Kernelgate with its extra, "
            f"`pip install '.[{extra}]'`, or CuPy alone, `pip install 'cupy-{extra}x[ctk]'`; or pass --backend cpu"
        )
    return gpu


def _first_gpu() -> Machine:
    from cuda.bindings import driver

    def ask(call: Any, *arguments: Any) -> Any:
        try:
            status, *results = call(*arguments)
        except (RuntimeError, OSError):
            raise _NoGpu("there is no NVIDIA driver here") from None
        if status != driver.CUresult.CUDA_SUCCESS:
            raise _NoGpu(f"the driver answers {status.name}")
        return results[0] if results else None

    def attribute(name: str) -> int:
        return ask(driver.cuDeviceGetAttribute, getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), gpu)

    ask(driver.cuInit, 0)
    gpu, version = ask(driver.cuDeviceGet, 0), ask(driver.cuDriverGetVersion)
    return Machine(
        backend="cuda",
        name=ask(driver.cuDeviceGetName, 128, gpu).split(b"\0")[0].decode().strip(),
        arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        driver=f"{version // 1000}.{version % 1000 // 10}",
        gpus=ask(driver.cuDeviceGetCount),
        is_shareable=attribute("COMPUTE_MODE") == 0,
    )
