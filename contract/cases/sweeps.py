"""Inputs that walk through every value of a kind, for kernels that work element by element."""

import numpy as np

from contract.numerics import FORMATS, Encoded, Format

BLOCK = 16
"""The smallest block of any quantizer."""

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def every_value(format: Format) -> np.ndarray:
    """Every finite value of a type of at most 16 bits."""
    storage = format.layout((1,))[""].dtype
    codes = np.arange(1 << 8 * storage.itemsize).astype(storage)
    values = Encoded(format, codes.shape, {"": codes}).decode().astype(np.float64)
    return values[np.isfinite(values)]


def grids_of(output: Format, source: Format) -> list[str]:
    """The grids that a kernel from `source` to `output` may round to."""
    return [grid for grid in output.grids if grid not in FORMATS or FORMATS[grid].levels < source.levels]


def midpoints(grid: str, source: Format) -> np.ndarray:
    """Each value halfway between two of the grid's, with its two neighbours in the source type."""
    points = _points(grid)
    halfway = source.encode((points[1:] + points[:-1]) / 2)
    codes = halfway.parts[""]
    around = np.concatenate([codes, codes + 1, np.maximum(codes, 1) - 1])
    values = Encoded(source, around.shape, {"": around}).decode()
    values = values[values <= points[-1]]
    return np.concatenate([values, -values])


def largest_of(grid: str) -> float:
    return float(_points(grid)[-1])


def _points(grid: str) -> np.ndarray:
    if grid in ("int8", "e2m1"):
        return np.arange(128.0) if grid == "int8" else _E2M1
    return np.unique(np.abs(every_value(FORMATS[grid])))


def fill_with_every_value(vectors: np.ndarray, format: Format, variant: int) -> None:
    """Into one half of the columns. In a gated activation the other half is the other operand, and stays ordinary."""
    call, half = divmod(variant, 2)
    target = np.array_split(vectors, min(2, vectors.shape[1]), axis=1)[-half]
    target[...] = np.resize(np.roll(every_value(format), -call * target.size), target.shape)


def fill_with_midpoints(vectors: np.ndarray, format: Format, grid: str, call: int) -> None:
    """Each block starts with the grid's largest value, so that a scale taken from the block's maximum is 1."""
    is_anchor = (np.arange(vectors.shape[1]) % BLOCK == 0) & (vectors.shape[1] > 1)
    vectors[:, is_anchor] = largest_of(grid)
    shape = (len(vectors), int(np.count_nonzero(~is_anchor)))
    vectors[:, ~is_anchor] = np.resize(np.roll(midpoints(grid, format), -call * shape[0] * shape[1]), shape)
