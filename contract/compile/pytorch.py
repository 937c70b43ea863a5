"""The flags that build against the installed PyTorch, found without importing it."""

import functools
import importlib.metadata
import importlib.util
import re
import sysconfig
from pathlib import Path

from contract.errors import NoVerdict
from contract.spec.sources import Source

EXTENSION_NAME = "kernelgate_extension"
NO_HALF_OPERATORS = [
    f"-D__CUDA_NO_{name}__"
    for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
]
LEAST_VERSION = (2, 7)
"""The first whose wheels all use the C++11 ABI."""


@functools.cache
def folder() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def is_needed_by(source: Source) -> bool:
    """False without PyTorch: the include may be under an #ifdef, and otherwise the compiler names it."""
    return bool(folder()) and any(name.startswith(("torch/", "ATen/", "c10/")) for name in source.included_names)


def compile_flags(source: Source) -> list[str]:
    include = _require_folder() / "include"
    flags = [f"-std=c++{_standard()}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    flags += ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]  # the CPU wheel has the CUDA headers, apart from that one
    if not any(flag.startswith("-DTORCH_EXTENSION_NAME") for flag in source.flags):
        flags.append(f"-DTORCH_EXTENSION_NAME={EXTENSION_NAME}")
    if any(name.startswith(("torch/csrc/stable/", "torch/csrc/inductor/")) for name in source.included_names):
        flags.append("-DUSE_CUDA")  # the stable ABI declares its CUDA functions only then
    folders = (include, include / "torch/csrc/api/include", sysconfig.get_path("include"))
    return [*flags, *(f"-isystem={each}" for each in folders)]


def libraries(*, on_gpu: bool) -> list[Path]:
    names = ["c10", "torch_cpu", "torch_python", *(["c10_cuda", "torch_cuda"] if on_gpu else [])]
    return [library(name) for name in names]


def library(name: str) -> Path:
    return _require_folder() / "lib" / f"lib{name}.so"


def _require_folder() -> Path:
    found = folder()
    if found is None:
        raise NoVerdict("an extension is built against the installed PyTorch, and there is none: `pip install torch`")
    release = importlib.metadata.version("torch")
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < LEAST_VERSION:
        raise NoVerdict("extensions need PyTorch {}.{} or later, and this is {}".format(*LEAST_VERSION, release))
    return found


@functools.cache
def _standard() -> int:
    """The one that PyTorch's own builder asks for."""
    builder = (_require_folder() / "utils" / "cpp_extension.py").read_text(encoding="utf-8")
    return max(map(int, re.findall(r"'-std=c\+\+(\d\d)'", builder)), default=17)
