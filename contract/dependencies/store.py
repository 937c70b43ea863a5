"""Keeps values between runs, in the cache's folder. One that is missing or damaged is simply not there."""

import contextlib
import hashlib
import pickle
import tempfile
from pathlib import Path
from typing import Any

from contract.compile.cache import cache_folder

MOST_FILES = 20_000


def fetch(key: str) -> Any:
    with contextlib.suppress(Exception):  # another release's classes can make pickle raise anything
        checksum, _, body = (_folder() / key).read_bytes().partition(b"\n")
        if checksum == _checksum(key, body):
            return pickle.loads(body)
    return None


def keep(key: str, value: object) -> None:
    """Another run sees the old value or the new one, and never a part."""
    body = pickle.dumps(value)
    with contextlib.suppress(OSError):
        _folder().mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as partial:
            partial.write(_checksum(key, body) + b"\n" + body)
        Path(partial.name).replace(_folder() / key)


def forget(key: str) -> None:
    with contextlib.suppress(OSError):
        (_folder() / key).unlink()


def trim_store() -> None:
    """Once it is full, deletes the older half."""
    with contextlib.suppress(OSError):
        if len(files := list(_folder().iterdir())) > MOST_FILES:
            for file in sorted(files, key=lambda file: file.stat().st_mtime)[: len(files) // 2]:
                file.unlink()


def _folder() -> Path:
    if cache := cache_folder():
        return cache / "results"
    raise FileNotFoundError


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
