"""How small a relative error a comparison would have caught, in the whole of an output and in each of its columns."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array, to_host
from .formats.scalars import nearest, spacing
from .fusion import contiguous, fused
from .rules.bounds import INF, U

WEAK_ERROR = 0.05
MOST_MEASURED = 1 << 15
"""Elements. Of a larger output only some vectors are measured, which can only understate the strength."""
FEWEST_VECTORS = 8
_NEGLIGIBLE = 2.0**-100


@dataclass(frozen=True)
class Strength:
    """Each pair is for results that are too large, and too small. A set of columns is the bits of an int."""

    width: int
    least: tuple[float, float] = (INF, INF)
    live: int = 0
    """The columns that hold a value which a relative error would change."""
    caught: tuple[int, int] = (0, 0)
    """Those in which an error of WEAK_ERROR would have shown."""
    is_of_rule: bool = False

    def __or__(self, other: "Strength") -> "Strength":
        """Of two comparisons together."""
        least = min(self.least[0], other.least[0]), min(self.least[1], other.least[1])
        caught = self.caught[0] | other.caught[0], self.caught[1] | other.caught[1]
        return replace(self, least=least, live=self.live | other.live, caught=caught)

    @property
    def missed(self) -> int:
        return self.live & ~(self.caught[0] & self.caught[1])

    def as_one_column(self) -> "Strength":
        caught = min(self.caught[0], 1), min(self.caught[1], 1)
        return replace(self, width=1, live=min(self.live, 1), caught=caught)

    def with_scale(self, scale: "Strength") -> "Strength":
        """Of a block format's elements, which are checked no better than the field that scales them."""
        owners = np.arange(self.width) * scale.width // self.width
        missed = as_bits(as_mask(scale.missed, scale.width)[owners])
        return replace(self, caught=(self.caught[0] & ~missed, self.caught[1] & ~missed))


def as_bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def as_mask(bits: int, width: int) -> np.ndarray:
    packed = np.frombuffer(bits.to_bytes(-(-width // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=width, bitorder="little").astype(bool)


def _sample(array: Array) -> np.ndarray:
    vectors = contiguous(array).reshape(-1, array.shape[-1] if array.ndim else 1)
    step = len(vectors) // max(FEWEST_VECTORS, MOST_MEASURED // vectors.shape[1])
    # An odd step does not keep to one head or one slot.
    return to_host(contiguous(vectors[:: step | 1])).astype(np.float64, copy=False)


def measure(got: Array, lo: Array, hi: Array, epsilon: float, smallest: float, largest: float) -> Strength | None:
    """Of values on this grid that were held to these ends, which are not yet rounded to it."""
    if not math.prod(got.shape):
        return None
    got, lo, hi = map(_sample, (got, lo, hi))
    is_live, *shows, above, below = _room(got, lo, hi, epsilon, smallest, largest)
    grown, shrunk = (max(float(np.fmin.reduce(room, None, initial=INF)), U) for room in (above, below))
    live, *caught = (as_bits(mask.any(0)) for mask in (is_live, *shows))
    return Strength(got.shape[1], (grown, shrunk), live, (caught[0], caught[1]))


@fused
def _room(got: Array, lo: Array, hi: Array, epsilon: float, smallest: float, largest: float) -> tuple[Array, ...]:
    """Whether each element is live; whether WEAK_ERROR would show, up and down; and the least errors that would."""
    # What the kernel held before it rounded: the interval's middle, as far as its result bears that out.
    middle, half_step = lo / 2 + hi / 2, spacing(got, epsilon, smallest) / 2
    value = np.fmin(np.fmax(middle, got - half_step), got + half_step)
    is_lost = (lo < -smallest) & (hi > smallest) & ~(abs(middle) < (hi - lo) * 2.0**-16 + _NEGLIGIBLE)
    is_live = (abs(got) <= largest) & (abs(value) <= largest * (1 + epsilon)) & (lo == lo)
    is_live = is_live & ((abs(got) > _NEGLIGIBLE) | is_lost)
    size = np.where(is_live & (got != 0), abs(value), np.nan)
    far, near = np.where(got < 0, -lo, hi), np.where(got < 0, -hi, lo)
    # The type's own rounding counts towards the least error, but makes no column weak.
    shows = far - size < WEAK_ERROR * size, size - near < WEAK_ERROR * size
    far, near = nearest(far, epsilon, smallest), nearest(near, epsilon, smallest)
    above = np.where(far < largest, far + spacing(far, epsilon, smallest) / 2, INF)
    below = near - spacing(near * (1 - 2.0**-30), epsilon, smallest) / 2
    return is_live, *shows, (above - size) / size, (size - below) / size
