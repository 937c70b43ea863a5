"""Imports a kernel's library, and tells a launcher that lacks a GPU from one that is broken."""

import importlib
import os
import re
import sys
import traceback
from pathlib import Path

from contract.devices.device import Device
from contract.devices.failures import CannotRun
from contract.launchers.libraries.arrays import LIBRARIES, Library
from contract.spec.model import Kernel

_GPU_PACKAGES = ("triton", "cupy", "cupyx")
_ABOUT_A_GPU = re.compile(r"(?<![a-z])(?:(?:lib)?cuda|gpus?|nvidia)(?![a-z])|'CPU' backend|active drivers", re.I)
_ABOUT_A_DRIVER = re.compile(
    r"CUDA-capable|(CUDA|NVIDIA|active) driver|not (compiled|linked) with|libcuda|ATen_cuda|No CUDA GPUs"
)
"""Where PyTorch takes the cpu backend for a GPU, only code that goes round it can miss one."""


def load_library(kernel: Kernel, device: Device) -> Library:
    assert kernel.arrays is not None
    if kernel.arrays == "cupy" and not device.is_gpu:
        raise CannotRun("`arrays: cupy` needs the cuda backend")
    try:
        module = importlib.import_module(kernel.arrays)
    except ImportError as error:
        raise kernel.where.error(f"`arrays: {kernel.arrays}` needs that package: {error}") from None
    if kernel.arrays == "torch" and device.is_gpu and not module.cuda.is_available():
        raise kernel.where.error("this PyTorch cannot use the GPU; install a CUDA build, or pass --backend cpu")
    return LIBRARIES[kernel.arrays](module, device)


def require_gpu_is_not_the_cause(error: BaseException | None, device: Device, *, is_emulated: bool = False) -> None:
    """A wrong guess here costs a verdict, and never gives a pass."""
    if error is None or device.is_gpu:
        return
    frames = traceback.extract_tb(error.__traceback__)
    is_interpreted = os.environ.get("TRITON_INTERPRET", "0") != "0"
    in_triton = not is_interpreted and any(_is_tritons(frame.filename) for frame in frames)
    lacks_package = isinstance(error, ImportError) and (error.name or "").partition(".")[0] in _GPU_PACKAGES
    # `assert x.is_cuda` says why only in its source line.
    assertion = (frames[-1].line or "") if frames and isinstance(error, AssertionError) else ""
    if in_triton or lacks_package or (_ABOUT_A_DRIVER if is_emulated else _ABOUT_A_GPU).search(f"{error} {assertion}"):
        reason = str(error).partition("\n")[0] or assertion
        raise CannotRun(f"the launcher needs a GPU ({type(error).__name__}: {reason})") from None


def _is_tritons(filename: str) -> bool:
    package = getattr(sys.modules.get("triton"), "__file__", None)
    return package is not None and Path(filename).is_relative_to(Path(package).parent)
