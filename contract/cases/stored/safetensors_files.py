"""Reads a .safetensors file, or the shards that an index names."""

import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path

from contract.cases.stored.entries import Entries, FileEntry, Unusable, mapped, package, span
from contract.errors import short_path

_TYPES = {"F8_E4M3": "e4m3", "F8_E5M2": "e5m2", "F8_E8M0": "e8m0"}
_LENGTH_BYTES = 8


@functools.cache
def read_safetensors(file: Path) -> Entries:
    """The package vets the file. It cannot map a tensor's raw bytes, nor load FP8 without PyTorch."""
    data, safetensors = mapped(file), package("safetensors")
    try:
        with safetensors.safe_open(file, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise Unusable(f"{short_path(file)} is truncated, or is not a safetensors file: {error}") from None
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(data[_LENGTH_BYTES:start].tobytes())
    header.pop("__metadata__", None)
    entries = {}
    for name, described in header.items():
        shape, (first, end) = tuple(described["shape"]), described["data_offsets"]
        bits = span(data, start + first, end - first, file)
        # A packed type such as F4 has no whole bytes an element, and no contract can declare it.
        if width := (len(bits) // math.prod(shape) if len(bits) else 1):
            bits = bits.view(f"<u{width}").reshape(shape)
        entries[name] = FileEntry(_TYPES.get(described["dtype"], described["dtype"].lower()), shape, bits)
    return entries


class Shards(Entries):
    """Opens a shard only for a tensor in it, so the others need not have been downloaded."""

    def __init__(self, index: Path) -> None:
        self._index = index
        try:
            self._files = {
                name: index.parent / shard for name, shard in json.loads(mapped(index).tobytes())["weight_map"].items()
            }
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unusable(f"{short_path(index)} is not JSON with a `weight_map` of tensors to files") from None

    def __getitem__(self, name: str) -> FileEntry:
        shard = self._files[name]
        if not shard.is_file():
            raise Unusable(f"'{name}' is in the shard {short_path(shard)}, which is missing")
        if name not in read_safetensors(shard):
            raise Unusable(f"{short_path(self._index)} places '{name}' in {shard.name}, which does not have it")
        return read_safetensors(shard)[name]

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


@functools.cache
def read_index(index: Path) -> Entries:
    return Shards(index)
