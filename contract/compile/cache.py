"""Compile results on disk, shared by the workers of a run and by later runs."""

import contextlib
import fcntl
import functools
import hashlib
import marshal
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

MAX_CACHE_BYTES = 1 << 30

Value = TypeVar("Value")


@functools.cache
def cache_folder() -> Path | None:
    """None where there is no folder to write to: the run then compiles everything afresh."""
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(os.environ.get("KERNELGATE_CACHE_DIR") or base / "kernelgate").absolute()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def cached(key: str, make: Callable[[], Value], is_current: Callable[[Value], bool] = lambda _: True) -> Value:
    """A value is made of bytes, text, numbers and containers of them. One that is no longer current is made again."""
    folder = cache_folder()
    if folder is None:
        return make()
    file = folder / f"{key}.compiled"
    with _locked(file.with_suffix(".lock")):
        with contextlib.suppress(OSError, ValueError, EOFError, TypeError):
            # Damaged object code would crash the process, so each file starts with its own digest.
            checksum, _, body = file.read_bytes().partition(b"\n")
            if checksum == _checksum(body) and is_current(value := marshal.loads(body)):
                file.touch()
                return value
        value = make()
        body = marshal.dumps(value)  # type: ignore[arg-type]
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".partial", delete=False) as partial:
                partial.write(_checksum(body) + b"\n" + body)
            Path(partial.name).replace(file)
        return value


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def trim_cache() -> None:
    """Deletes the files used longest ago, down to the size limit."""
    folder = cache_folder()
    if folder is None:
        return
    with contextlib.suppress(OSError):
        ours = [entry for entry in os.scandir(folder) if entry.name.endswith((".compiled", ".partial"))]
        total = 0
        for entry in sorted(ours, key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > MAX_CACHE_BYTES:
                Path(entry).unlink()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Saves two workers from making the same thing. Nothing depends on it, so it may fail."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(file.open("w")), fcntl.LOCK_EX)
            stack.callback(file.unlink, missing_ok=True)
        yield
