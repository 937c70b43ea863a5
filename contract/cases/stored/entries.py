"""What the readers of every kind of file have in common."""

import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from contract.errors import closest, short_path, unknown
from contract.numerics.arrays import Shape

_LFS_POINTER = b"version https://git-lfs"
_NAMES_TO_COMPARE = 200


class Unusable(Exception):
    """The file cannot give this input. The message says why, and the caller adds the contract's line."""


class FileEntry(NamedTuple):
    """One tensor of a file."""

    type: str
    """The contract's name for the type, where it has one."""
    shape: Shape
    bits: np.ndarray
    """Unsigned, and mapped rather than read. A GGUF block type has bytes along its last axis."""


Entries = Mapping[str, FileEntry]


def mapped(file: Path) -> np.ndarray:
    """The file's bytes, of which only those that are used get read."""
    try:
        if not file.stat().st_size:
            raise Unusable(f"{short_path(file)} is empty")
        data = np.asarray(np.memmap(file, np.uint8, "r"))
    except OSError as error:
        raise Unusable(f"cannot read {short_path(file)}: {error.strerror}") from None
    if data[: len(_LFS_POINTER)].tobytes() == _LFS_POINTER:
        raise Unusable(f"{short_path(file)} is a Git LFS pointer, not the data; run `git lfs pull`")
    return data


def span(data: np.ndarray, start: int, size: int, file: Path) -> np.ndarray:
    if start + size > len(data):
        raise truncated(file, len(data), start + size)
    return data[start : start + size]


def truncated(file: Path, size: int, needed: int) -> Unusable:
    return Unusable(
        f"{short_path(file)} is truncated or damaged: it has {size:,} bytes, and needs at least {needed:,}; "
        "fetch it again"
    )


def package(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unusable(f"reading a .{name} file needs the {name} package: pip install 'kernelgate[weights]'") from None


def unknown_tensor(name: str, entries: Entries) -> str:
    """A large model has 100,000 names, so only those with the most words in common are compared closely."""
    words = set(re.split(r"[._]", name))
    likely = sorted(entries, key=lambda each: -len(words.intersection(re.split(r"[._]", each))))[:_NAMES_TO_COMPARE]
    longer = [each for each in likely if name in each]
    if longer and not closest(name, likely):
        return f"unknown tensor '{name}'; did you mean '{longer[0]}'?"
    return unknown("tensor", name, likely)
