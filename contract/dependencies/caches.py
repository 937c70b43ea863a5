"""Where compilers keep their output. That is made of other dependencies, and is none itself."""

import os
import re
from pathlib import Path

from contract.compile.cache import cache_folder

_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
_CACHES_AT_HOME = (".triton", ".cupy", ".nv")
_HASH = r"[A-Za-z0-9_-]{40,}(?:[./]|$)"


def cached_paths(contract: Path) -> re.Pattern[str]:
    """Matches what lies in the caches of libraries, but in none that holds the project too.

    A variable may name a folder that has the user's files as well, so there only what is named by a hash counts.
    """
    caches = dict.fromkeys(filter(None, map(os.environ.get, _CACHE_VARIABLES)), _HASH)
    caches |= {os.path.expanduser(f"~/{name}"): "" for name in _CACHES_AT_HOME}  # noqa: PTH111
    caches |= {f"{home}/.triton": ""} if (home := os.environ.get("TRITON_HOME")) else {}
    inside = {Path(folder).absolute(): name for folder, name in caches.items()}
    patterns = [f"{re.escape(str(folder))}/{name}" for folder, name in inside.items() if folder not in contract.parents]
    return re.compile("|".join(patterns))


def is_compiled(file: str) -> bool:
    return file.endswith((".compiled", ".lock", ".partial")) and Path(file).parent == cache_folder()
