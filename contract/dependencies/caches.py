"""Where compilers keep their output. That is made of other dependencies, and is none itself."""

import os
from pathlib import Path

from contract.compile.cache import cache_folder

_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
_CACHES_AT_HOME = (".triton", ".cupy", ".nv")


def caches_apart_from(contract: Path) -> tuple[str, ...]:
    """The folders of compile caches, but none that holds the project too."""
    folders = [cache_folder(), *map(os.environ.get, _CACHE_VARIABLES)]
    folders += [os.path.expanduser(f"~/{name}") for name in _CACHES_AT_HOME]  # noqa: PTH111
    folders += [f"{home}/.triton"] if (home := os.environ.get("TRITON_HOME")) else []
    caches = [Path(folder).absolute() for folder in folders if folder]
    return tuple(f"{folder}/" for folder in caches if not contract.is_relative_to(folder))


def is_compiled(file: str) -> bool:
    return file.endswith((".compiled", ".lock", ".partial")) and Path(file).parent == cache_folder()
