"""What every format offers, a tensor held as a format's raw bits, and the random draws that fill one.

The draws are the same on every host and NumPy version: they use uniform values and exactly rounded arithmetic.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape, module_of, moved, require_room, take_rows, to_host


class Part(NamedTuple):
    """One buffer of a tensor."""

    shape: Shape
    dtype: np.dtype  # unsigned: the raw bits
    unit: int = 1  # elements of the last axis that belong together
    follows_first_axis: bool = True  # index i of the tensor's first axis is index i of this buffer
    array_dtype: str = "uint8"  # as a checkpoint loads it, and as a launcher's array library gets it


class Field(NamedTuple):
    """A field of a block format, such as its scales, as a tensor of its own."""

    encoded: "Encoded"
    follows_first_axis: bool = True


class Format(ABC):
    """All that is known about a storage format. Other packages ask it, and keep no tables of formats."""

    name: str
    aliases: tuple[str, ...] = ()
    is_integer = False
    is_block = False
    multiple = 1  # the last dim must be a multiple of this
    group = 1  # values along the last dim that share a scale or a block
    scale_rows = 1  # rows that share a scale
    min_rank = 0
    largest: float  # the largest finite magnitude that encode() gives
    smallest: float  # the smallest positive one
    least: float  # the most negative finite value
    levels: int  # exact() can draw integers up to this magnitude
    scale_codes = 0  # how many scale codes sweep() walks
    field_names: tuple[str, ...] = ()
    grids: tuple[str, ...] = ()  # what a kernel that writes this format may round its elements to

    @abstractmethod
    def layout(self, shape: Shape) -> dict[str, Part]:
        """The buffers of a tensor, by name. A lone buffer is named ""."""

    @abstractmethod
    def encode(self, values: np.ndarray) -> "Encoded":
        """The nearest representable values. Finite ones saturate."""

    @abstractmethod
    def decode(self, encoded: "Encoded") -> Array:
        """float64, or int64 for an integer type, in the memory where the parts are."""

    @abstractmethod
    def random(self, rng: np.random.Generator, shape: Shape, rms: float) -> "Encoded":
        """Values around zero. In a block format every element code is likely and no scale is neutral."""

    @abstractmethod
    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> "Encoded":
        """Zero-mean multiples of a power of two, of at most about `levels` times it."""

    @abstractmethod
    def bits_at(self, encoded: "Encoded", index: tuple[int, ...]) -> str: ...

    def sweep(self, rng: np.random.Generator, shape: Shape, first: int) -> tuple["Encoded", int]:
        """Random elements with one scale code a row, counting from `first`; and how many codes were placed."""
        raise ValueError(f"{self.name} has no scales to sweep")

    def field(self, encoded: "Encoded", name: str) -> Field:
        raise ValueError(f"{self.name} has no fields")

    def contradictions(self, encoded: "Encoded") -> np.ndarray | None:
        """The elements whose block has a redundant field that disagrees with its values."""
        return None

    def require_fit(self, shape: Shape) -> None:
        if len(shape) < self.min_rank or shape[-1] % self.multiple:
            raise ValueError(
                f"{self.name} needs at least {self.min_rank} dims, the last a multiple of {self.multiple}, "
                f"not {tuple(shape)}"
            )

    def field_positions(self, shape: Shape, field_shape: Shape) -> tuple[np.ndarray, ...]:
        """An index into a field that gives each element of the tensor the entry that applies to it."""
        axes = np.indices(shape, sparse=True)
        return tuple(axes[i] * size // max(shape[i], 1) for i, size in enumerate(field_shape))

    def take(self, encoded: "Encoded", index: slice | np.ndarray) -> "Encoded":
        rows = len(range(encoded.shape[0])[index]) if isinstance(index, slice) else len(index)
        layout = self.layout(encoded.shape)
        parts = {
            name: take_rows(part, index) if layout[name].follows_first_axis else part
            for name, part in encoded.parts.items()
        }
        return replace(encoded, shape=(rows, *encoded.shape[1:]), parts=parts)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        from . import find_format

        return find_format, (self.name,)


@dataclass(eq=False)
class Encoded:
    format: Format
    shape: Shape
    parts: dict[str, Array]  # laid out as format.layout(shape) says
    quantum: float | None = None  # a power of two that divides every value, where the generator knows one

    @property
    def xp(self) -> Any:
        return module_of(*self.parts.values())

    def take(self, index: slice | np.ndarray) -> "Encoded":
        """These entries of the first axis, with the same bytes."""
        return self.format.take(self, index)

    def decode(self) -> Array:
        require_room(self.shape, self.xp)
        return self.format.decode(self)

    def to(self, xp: Any) -> "Encoded":
        return replace(self, parts={name: moved(part, xp) for name, part in self.parts.items()})

    def to_host(self) -> "Encoded":
        return self.to(np)

    def bits_at(self, index: tuple[int, ...]) -> str:
        return self.format.bits_at(self, tuple(map(int, index)))


def hex_bits(bits: Array) -> str:
    host = to_host(bits)
    return f"{int(host):#0{2 + 2 * host.itemsize}x}"


def normal(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Bell-shaped values with unit variance and full mantissas: four uniform draws added, so within 3.5 of zero."""
    total = np.asarray(rng.random(shape))
    for _ in range(3):
        total += rng.random(shape)
    total -= 2.0
    total *= math.sqrt(3.0)
    return total


def spread(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Positive factors over three binades, with a mean square of one."""
    mean_square = 7 / 3 * 7
    return (1 + rng.random(shape)) * (1 << rng.integers(0, 3, shape)) / math.sqrt(mean_square)


def pick(rng: np.random.Generator, choices: np.ndarray, shape: Shape) -> np.ndarray:
    return choices.take(rng.integers(0, len(choices), shape, np.uint16))


def root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(math.fsum(float(value) * float(value) for value in values) / len(values))


def nearest_power_of_two(value: float, least: float, most: float) -> float:
    """The power of two nearest to `value` among those from `least`, itself one, to `most`."""
    nearest = math.ldexp(0.5, math.frexp(value * math.sqrt(2.0))[1])
    return max(least, min(nearest, math.ldexp(0.5, math.frexp(most)[1])))
