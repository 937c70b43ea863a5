"""The kinds of thing that a result can depend on, and the state that each is in now."""

import contextlib
import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from contract.spec.paths import PACKAGE, STANDARD_LIBRARY, is_in_site_packages

MOST_HASHED_BYTES = 32 << 20
SHELLS_OWN = {"_", "OLDPWD", "PWD", "SHLVL"}
_SYSTEM = (STANDARD_LIBRARY, "/lib/", "/lib64/", "/usr/lib", "/usr/bin/", "/usr/include/", "/usr/local/cuda")
_CLOCK_REALTIME_COARSE = 5


class Kind(StrEnum):
    FILE = "file"
    """Its content."""
    PATH = "path"
    """Whether it is a file, a folder or nothing; a file's size, and where a link leads."""
    TIMES = "times"
    """When it was last written."""
    LISTING = "listing"
    MODULE = "module"
    """What `import name` would find in a folder. The subject is folder/name."""
    VARIABLE = "variable"
    """With no name, all of them."""
    PACKAGE = "package"
    """An installed one that is imported. It has no state, but leads to what that package reads."""
    UNSEEN = "unseen"
    """Work whose reads cannot be followed. The subject says what it is."""
    WRITTEN = "written"
    """Nothing depends on it. It tells a watcher that the run itself changes this file."""


class Dependency(NamedTuple):
    kind: Kind
    subject: str


ENVIRONMENT = Dependency(Kind.VARIABLE, "")


class States(dict[Dependency, str]):
    """Looks at each once."""

    def __missing__(self, dependency: Dependency) -> str:
        return self.setdefault(dependency, state_of(dependency))

    def match(self, recorded: Mapping[Dependency, str]) -> bool:
        return all(self[each] == state for each, state in recorded.items())


def state_of(dependency: Dependency) -> str:
    kind, subject = dependency
    try:
        match kind:
            case Kind.FILE:
                return _content(subject)
            case Kind.PATH:
                return _outline(Path(subject))
            case Kind.TIMES:
                status = Path(subject).stat()
                return f"{status.st_mtime_ns} {status.st_ctime_ns}"
            case Kind.LISTING:
                return digest_of(sorted({*os.listdir(subject)} - {"__pycache__"}))  # noqa: PTH208
            case Kind.MODULE:
                return _importable(Path(subject))
            case Kind.VARIABLE:
                names = [subject] if subject else sorted(os.environ.keys() - SHELLS_OWN)
                return digest_of([(name, os.environ.get(name)) for name in names])  # a value may be a secret
    except (OSError, ValueError) as error:
        return type(error).__name__
    return ""


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def is_installed(path: str) -> bool:
    return is_in_site_packages(path) or path.startswith(_SYSTEM)


def _content(file: str) -> str:
    """Hashing PyTorch or a checkpoint would take longer than checking, so there any write counts as a change.

    Unlike the time of modification, `st_ctime` cannot be set back.
    """
    status = os.stat(file)  # noqa: PTH116 (there are thousands)
    if not stat.S_ISREG(status.st_mode):
        return "no regular file"
    if is_installed(file) or status.st_size > MOST_HASHED_BYTES:
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _outline(path: Path) -> str:
    status = path.stat()
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return f"{stat.S_IFMT(status.st_mode)} {size} {path.is_symlink() and path.readlink()}"


def _importable(module: Path) -> str:
    names = [each for each in os.listdir(module.parent) if each.partition(".")[0] == module.name]  # noqa: PTH208
    found = sorted(name for name in names if name == module.name or name.endswith((".py", ".pyc", ".so")))
    return " ".join(found) + " package" * (module.name in found and (module / "__init__.py").exists())


def file_clock() -> int:
    """Now, by the clock that stamps files. It lags behind the usual one."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def was_written_since(file: str, since: int) -> bool:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116
        return stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= since
    return False


def own_files() -> Iterator[str]:
    for folder, inside, names in os.walk(PACKAGE):
        inside[:] = sorted({*inside} - {"__pycache__"})
        yield from (f"{folder}/{name}" for name in sorted(names))


def installation() -> str:
    """Changes with Kernelgate's own code, with Python, and with the name or version of any installed package."""
    own = [(file, state_of(Dependency(Kind.FILE, file))) for file in own_files()]
    folders = [each for each in sys.path if is_in_site_packages(f"{each}/")]
    packages = [state_of(Dependency(Kind.LISTING, folder)) for folder in folders]
    return digest_of((own, packages, sys.version, sys.executable, sys.path))
