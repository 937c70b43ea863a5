"""Reads a .npy file, which holds one tensor with no name."""

import math
import tokenize
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from contract.cases.stored.entries import FileEntry, Unusable, mapped, span
from contract.errors import short_path
from contract.numerics import Format, find_format
from contract.numerics.formats.scalars import Scalar


def read_npy(file: Path, wanted: Format) -> FileEntry:
    data = mapped(file)
    shape, is_fortran, dtype, start = _header(file)
    if dtype.hasobject:
        raise Unusable(f"{short_path(file)} holds pickled objects, which are never loaded; save a numeric array")
    if dtype.names or dtype.itemsize not in (1, 2, 4, 8):
        raise Unusable(f"{short_path(file)} holds {dtype}, which no type of a contract matches")
    unsigned = np.dtype(f"u{dtype.itemsize}").newbyteorder(dtype.byteorder)
    bits = span(data, start, math.prod(shape) * dtype.itemsize, file).view(unsigned)
    bits = bits.reshape(shape, order="F" if is_fortran else "C")
    if isinstance(wanted, Scalar) and dtype.name in _stand_ins(wanted):
        return FileEntry(wanted.name, shape, bits)
    if wanted.is_block and dtype.name == "uint8" and shape:
        block_bytes = wanted.layout((wanted.multiple,))[""].shape[0]
        if shape[-1] % block_bytes:
            raise Unusable(
                f"{short_path(file)} has rows of {shape[-1]:,} bytes, and a {wanted.name} block takes {block_bytes}"
            )
        return FileEntry(wanted.name, (*shape[:-1], shape[-1] // block_bytes * wanted.multiple), bits)
    format = find_format(dtype.name)
    return FileEntry(format.name if format else dtype.name, shape, bits)


def _stand_ins(kind: Scalar) -> tuple[str, ...]:
    """A type that NumPy has no name for is saved as raw bits."""
    bits = 8 * kind.storage.itemsize
    return () if hasattr(np, kind.array_dtype) else (f"uint{bits}", f"void{bits}")


def _header(file: Path) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    with file.open("rb") as stream:
        if stream.peek(1)[:1] == b"\x80":
            raise Unusable(f"{short_path(file)} is a pickle, which is never loaded; save the array with numpy.save")
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(stream)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise Unusable(f"{short_path(file)} is truncated, or is not a .npy file: {error}") from None
        if min(shape, default=0) < 0:
            raise Unusable(f"{short_path(file)} is damaged: it gives the shape {shape}")
        return shape, is_fortran, dtype, stream.tell()
