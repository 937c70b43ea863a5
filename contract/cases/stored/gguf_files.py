"""Reads a .gguf file's table of tensors.

gguf.GGUFReader makes arrays of every token in the vocabulary first, which costs each worker seconds. This skips them.
"""

import functools
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from contract.cases.stored.entries import Entries, FileEntry, Unusable, mapped, package, span, truncated
from contract.errors import short_path
from contract.numerics import FORMATS, find_format
from contract.numerics.formats.gguf_package import TYPES

_STRING, _ARRAY = 8, 9
_VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}


class _Header:
    def __init__(self, file: Path, data: np.ndarray) -> None:
        self._file, self._bytes = file, data.data
        self.position = 0

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self._bytes):
            raise truncated(self._file, len(self._bytes), self.position)
        return self._bytes[start : self.position]

    def numbers(self, codes: str) -> tuple[int, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def text(self) -> str:
        return str(self.take(*self.numbers("Q")), errors="replace")

    def skip(self, kind: int, count: int = 1) -> None:
        if kind in _VALUE_BYTES:
            self.take(count * _VALUE_BYTES[kind])
        elif kind == _STRING:
            for _ in range(count):
                self.take(int.from_bytes(self.take(8), "little"))
        elif kind == _ARRAY:
            for _ in range(count):
                self.skip(*self.numbers("IQ"))
        else:
            raise Unusable(f"{short_path(self._file)} is damaged: its metadata has a value of the type {kind}")


@functools.cache
def read_gguf(file: Path) -> Entries:
    data, gguf = mapped(file), package("gguf")
    header = _Header(file, data)
    magic, version, tensor_count, key_count = header.numbers("IIQQ")
    if magic != gguf.GGUF_MAGIC or version not in (2, 3):
        raise Unusable(f"{short_path(file)} is not a little-endian GGUF file of version 2 or 3")
    alignment = gguf.GGUF_DEFAULT_ALIGNMENT
    for _ in range(key_count):
        key, (kind,) = header.text(), header.numbers("I")
        if key == gguf.Keys.General.ALIGNMENT and kind == gguf.GGUFValueType.UINT32:
            alignment = max(*header.numbers("I"), 1)
        else:
            header.skip(kind)
    table = []
    for _ in range(tensor_count):
        name, (rank,) = header.text(), header.numbers("I")
        *dims, kind, offset = header.numbers(f"{rank}QIQ")
        table.append((name, offset, tuple(reversed(dims)), _type_name(gguf, kind)))
    start = header.position + -header.position % alignment
    return {name: _entry(file, data, start + offset, shape, kind) for name, offset, shape, kind in table}


def _type_name(gguf: Any, kind: int) -> str:
    try:
        name = gguf.GGMLQuantizationType(kind).name.lower()
    except ValueError:
        return f"GGML type {kind}"
    # Where checkpoints lay out a type of the same name differently, GGUF's has a prefix.
    return f"gguf_{name}" if f"gguf_{name}" in (*FORMATS, *TYPES) else name


def _entry(file: Path, data: np.ndarray, start: int, shape: tuple[int, ...], type_name: str) -> FileEntry:
    format, shape = find_format(type_name), shape or (1,)
    if format is None:
        return FileEntry(type_name, shape, data[:0])
    if shape[-1] % format.multiple:
        raise Unusable(f"{short_path(file)} is damaged: a {type_name} tensor has rows of {shape[-1]:,} values")
    part = format.layout(shape)[""]
    bits = span(data, start, math.prod(part.shape) * part.dtype.itemsize, file)
    return FileEntry(type_name, shape, bits.view(part.dtype).reshape(part.shape))
