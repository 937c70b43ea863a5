"""Finds nvcc and the C++ compiler, and runs them."""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from contract.activity import Work, doing
from contract.compile.volta import VOLTA
from contract.errors import NoVerdict
from contract.spec.targets import base_architecture

HOW_TO_GET_NVCC = "`pip install 'kernelgate[host]'` brings it (in a clone, '.[host]'); or set CUDA_HOME to a toolkit"
PATH_LISTS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
MORE_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SETTINGS = (*PATH_LISTS, *MORE_FLAGS, "NVCC_CCBIN", "LIBRARY_PATH")


@functools.cache
def find_nvcc() -> str | None:
    """On the PATH, under CUDA_HOME, or in NVIDIA's wheel."""
    folders = [f"{os.environ[name]}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    for wheel in importlib.metadata.distributions(name="nvidia-cuda-nvcc"):
        folders += [str(Path(file.locate()).parent) for file in wheel.files or () if file.name == "nvcc"]
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(folders))


@functools.cache
def find_cxx() -> str | None:
    """The compiler that nvcc gives host code to."""
    chosen = os.environ.get("NVCC_CCBIN", "")
    return shutil.which("g++", path=chosen) if chosen and Path(chosen).is_dir() else shutil.which(chosen or "g++")


def is_installed() -> bool:
    return bool(find_nvcc() and find_cxx())


def require_installed() -> tuple[str, str]:
    """nvcc and the C++ compiler."""
    nvcc, cxx = find_nvcc(), find_cxx()
    if nvcc and cxx:
        return nvcc, cxx
    lacks = [f"nvcc is not installed: {HOW_TO_GET_NVCC}"] * (not nvcc)
    lacks += ["the C++ compiler g++ is not installed: `apt install g++` or `dnf install gcc-c++` brings it"] * (not cxx)
    raise NoVerdict("host code is built by nvcc and a C++ compiler, and " + ". Also, ".join(lacks))


def run(command: Sequence[str | Path], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Both streams are in `stdout`, in English so that they can be read."""
    try:
        with doing(Work.COMPILE, f"a compile by {Path(command[0]).name}"):
            return subprocess.run(
                command,
                cwd=folder,
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
    except OSError as error:
        raise NoVerdict(f"cannot run {command[0]}: {error.strerror}") from None


@functools.cache
def identity() -> str:
    """Changes whenever either compiler does."""
    versions = [(tool, run([tool, "--version"]).stdout) for tool in require_installed()]
    return repr((versions, [os.environ.get(name) for name in _SETTINGS]))


@functools.cache
def version() -> tuple[int, int]:
    match = re.search(r"release (\d+)\.(\d+)", identity())
    if match is None:
        raise NoVerdict(f"{find_nvcc()} does not say its version; is it nvcc?")
    return int(match[1]), int(match[2])


@functools.cache
def architectures() -> frozenset[str]:
    return frozenset(run([require_installed()[0], "--list-gpu-code"]).stdout.split())


def can_compile(target: str) -> bool:
    return base_architecture(target) in {*architectures(), VOLTA}


@functools.cache
def library_folders() -> tuple[Path, ...]:
    """The toolkit's. nvcc is asked, because the one on the PATH may be a script that calls another."""
    plan = run([require_installed()[0], "--dryrun", "-E", "-x", "cu", os.devnull]).stdout
    roots = [Path(root).resolve() for root in re.findall(r"^#\$ TOP=(.*)", plan, re.M)]
    return tuple(folder for root in roots for name in ("lib64", "lib", "targets/*/lib") for folder in root.glob(name))
