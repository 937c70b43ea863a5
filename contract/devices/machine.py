"""Finds out what a run is on. It asks the driver and makes no CUDA context: those belong to the workers."""

import atexit
import ctypes
import importlib.util
import os
from dataclasses import dataclass, replace
from typing import Any

from contract.activity import ActivityBoard
from contract.compile import nvrtc
from contract.errors import NoVerdict
from contract.forking import can_fork
from contract.processes import connection_to_parent, fork_server
from contract.spec.targets import base_architecture, capability, target_problem

EMULATED_ARCH = "sm_90"
OLDEST_FOR_CUDA_13 = (7, 5)
"""CUDA 13 cannot compile for a V100, though its driver still runs one."""
_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED


@dataclass(frozen=True)
class Machine:
    backend: str
    name: str
    arch: str
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    """The first GPU and those of its model, as CUDA_VISIBLE_DEVICES names them. A verdict is about one model."""
    memory: int = 0
    is_shareable: bool = True
    """Whether several processes may use one GPU at once."""

    @property
    def options(self) -> list[str]:
        """Those that choose it again."""
        is_usual = self.arch == (EMULATED_ARCH if self.backend == "cpu" else base_architecture(self.arch))
        return ["--backend", self.backend, *([] if is_usual else ["--arch", self.arch])]

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})" if self.backend == "cuda" else f"CPU (emulated {self.arch})"


CPU = Machine("cpu", "CPU", EMULATED_ARCH)


class _NoGpu(Exception):
    pass


def choose_machine(backend: str, arch: str | None = None) -> Machine:
    """With an `arch`, `auto` is the cpu backend, and `cuda` must find that very GPU."""
    if arch is not None and (problem := target_problem(arch)):
        raise NoVerdict(f"--arch: {problem}")
    if arch and backend != "cuda":
        if not nvrtc.can_compile(arch):
            raise NoVerdict(
                "NVRTC {}.{} cannot compile for --arch {}; upgrade cuda-toolkit".format(*nvrtc.version(), arch)
            )
        return replace(CPU, arch=arch)
    if backend == "cpu":
        return CPU
    try:
        gpu = _first_gpu_from_a_copy() if can_fork() else _first_gpu()
    except _NoGpu as reason:
        if backend == "auto":
            return CPU
        raise NoVerdict(f"--backend cuda needs a GPU, and {reason}; --backend cpu runs without one") from None
    if arch and base_architecture(arch) != gpu.arch:
        raise NoVerdict(f"the GPU here is the {gpu}, and not --arch {arch}; --backend cpu emulates that one")
    _require_packages(gpu)
    return replace(gpu, arch=arch or gpu.arch)


def _require_packages(gpu: Machine) -> None:
    driver = int(str(gpu.driver).split(".")[0])
    is_too_old_for_13 = capability(gpu.arch) < OLDEST_FOR_CUDA_13
    extra = "cuda12" if driver < 13 or is_too_old_for_13 else "cuda13"
    if importlib.util.find_spec("cupy") is None:
        raise NoVerdict(
            f"there is a GPU ({gpu.name}), but CuPy is not installed. Install Kernelgate with its extra, "
            f"`pip install '.[{extra}]'`; or pass --backend cpu"
        )
    major, minor = nvrtc.version()
    if major > driver:
        problem = f"the driver is for CUDA {gpu.driver}, and cannot run what NVRTC {major}.{minor} compiles"
    elif gpu.arch not in nvrtc.architectures():
        problem = f"NVRTC {major}.{minor} cannot compile for the {gpu}"
    else:
        return
    how = "--upgrade --upgrade-strategy eager " * (extra == f"cuda{major}")
    raise NoVerdict(f"{problem}. Run `pip install {how}'.[{extra}]'`, or pass --backend cpu")


def has_started_the_driver() -> bool:
    """A copy of a process that has cannot use a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED


def _first_gpu_from_a_copy() -> Machine:
    """So that the workers can be copies of this process."""
    process, connection = fork_server(__name__, ActivityBoard(), {})
    atexit.register(process.wait)
    atexit.register(connection.close)
    try:
        answer = connection.recv()
    except EOFError:
        return _first_gpu()  # which shows what went wrong
    if isinstance(answer, _NoGpu):
        raise answer
    return answer


def serve() -> None:
    connection = connection_to_parent()
    try:
        connection.send(_first_gpu())
    except _NoGpu as reason:
        return connection.send(reason)
    connection.poll(None)  # the driver may shut down a GPU that no process holds, and starting it again is slow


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

    def describe(ordinal: int) -> Machine:
        gpu, version = ask(driver.cuDeviceGet, ordinal), ask(driver.cuDriverGetVersion)
        major, minor, mode = (
            ask(driver.cuDeviceGetAttribute, getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), gpu)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "COMPUTE_MODE")
        )
        return Machine(
            backend="cuda",
            name=ask(driver.cuDeviceGetName, 128, gpu).split(b"\0")[0].decode().strip(),
            arch=f"sm_{major}{minor}",
            driver=f"{version // 1000}.{version % 1000 // 10}",
            memory=ask(driver.cuDeviceTotalMem, gpu),
            is_shareable=mode == 0,
        )

    ask(driver.cuInit, 0)
    found = [describe(ordinal) for ordinal in range(max(1, ask(driver.cuDeviceGetCount)))]
    return first_with_its_kind(found, os.environ.get("CUDA_VISIBLE_DEVICES"))


def first_with_its_kind(found: list[Machine], visible: str | None) -> Machine:
    names = [name.strip() for name in visible.split(",")] if visible else [str(n) for n in range(len(found))]
    alike = [(name, gpu) for name, gpu in zip(names, found, strict=False) if str(gpu) == str(found[0])]
    return replace(
        found[0],
        gpus=tuple(name for name, _ in alike),
        memory=min(gpu.memory for _, gpu in alike),
        is_shareable=all(gpu.is_shareable for _, gpu in alike),
    )
