"""Floating-point and integer types."""

import math
from functools import cached_property

import numpy as np

from ..arrays import Array, Shape
from ..fusion import Table, fused, primitive
from .base import Encoded, Format, Part, hex_bits, nearest_power_of_two, normal


@primitive("__longlong_as_double(__double_as_longlong({0}) & 0x7ff0000000000000ll)")
def binade(x: Array) -> Array:
    """The greatest power of two that is at most |x|."""
    return (np.asarray(x, np.float64).view(np.int64) & 0x7FF0000000000000).view(np.float64)


@primitive("(double)((__double_as_longlong({0}) >> 52) - 1023)")
def exponent(x: Array) -> Array:
    """The base-2 logarithm of a normal power of two."""
    return (np.asarray(x, np.float64).view(np.int64) >> 52) - 1023.0


@primitive("widen_float({0})")
def _float32(bits: Array) -> Array:
    return np.asarray(bits).view(np.float32).astype(np.float64)


def spacing(x: Array, epsilon: float, smallest: float) -> Array:
    """The gap between a type's values around x, as if it had no largest value. Finite for any x."""
    return np.minimum(np.maximum(binade(x) * epsilon, smallest), 2.0**900)


def nearest(x: Array, epsilon: float, smallest: float) -> Array:
    """x rounded once to nearest-even, with no overflow."""
    step = spacing(x, epsilon, smallest)
    return np.rint(x / step) * step


@fused
def look_up(table: Table, codes: Array) -> Array:
    return table[codes]


@fused
def _decode_float32(bits: Array) -> Array:
    return _float32(bits)


@fused
def _decode_integer(values: Array) -> Array:
    return values + np.int64(0)


@fused
def _encode_floats(
    values: Array, epsilon: float, smallest: float, largest: float, sign_bit: float, infinity_step: float
) -> Array:
    """The codes, as floats, since only a rule on floats is compiled for the host."""
    magnitudes = np.fmin(np.abs(values), largest)
    step = np.maximum(binade(magnitudes) * epsilon, smallest)
    # A magnitude that rounds up to the next binade carries into the exponent.
    codes = exponent(step / smallest) / epsilon + np.rint(magnitudes / step)
    codes = codes + np.where(np.signbit(values), sign_bit, 0.0) + np.where(abs(values) == np.inf, infinity_step, 0.0)
    return np.where(np.isnan(values), sign_bit - 1, codes)  # the sign of a computed NaN differs between hosts


class Scalar(Format):
    storage: np.dtype
    array_dtype = "uint8"

    def layout(self, shape: Shape) -> dict[str, Part]:
        return {"": Part(tuple(shape), self.storage, array_dtype=self.array_dtype)}

    def holding(self, bits: Array, quantum: float | None = None) -> Encoded:
        return Encoded(self, bits.shape, {"": bits}, quantum)

    def random(self, rng: np.random.Generator, shape: Shape, rms: float) -> Encoded:
        return self.encode(normal(rng, shape) * rms)

    def bits_at(self, encoded: Encoded, index: tuple[int, ...]) -> str:
        return hex_bits(encoded.parts[""][index])


class Float(Scalar):
    """A sign, an exponent and a fraction. `specials` says which codes are not numbers. The first alias is its dtype."""

    def __init__(self, name: str, exponent_bits: int, fraction_bits: int, *aliases: str, specials: str = "ieee"):
        self.name, self.aliases, self.fraction_bits, self.grids = name, aliases, fraction_bits, (name,)
        self.array_dtype = aliases[0] if aliases else "uint8"
        width = 1 + exponent_bits + fraction_bits
        self.storage = np.dtype(f"u{-(-width // 8)}" if width <= 16 else "u4")
        self.sign_bit = 1 << (width - 1)
        self.has_infinity = specials == "ieee"
        self.epsilon = 2.0**-fraction_bits
        self.smallest = 2.0 ** (2 - 2 ** (exponent_bits - 1)) * self.epsilon
        reserved = {"ieee": 1 << fraction_bits, "nan": 1, "none": 0}[specials]
        self.largest_code = self.sign_bit - 1 - reserved
        self.largest = float(self._magnitude(np.array(self.largest_code)))
        self.least = -self.largest
        self.levels = 2 ** (fraction_bits + 1) - 1
        # Conversions to the 8-bit types usually saturate; the wider ones overflow to infinity.
        self.may_saturate = width <= 8

    def _magnitude(self, codes: np.ndarray) -> np.ndarray:
        binades = np.maximum((codes >> self.fraction_bits) - 1, 0)
        return np.ldexp((codes - (binades << self.fraction_bits)) * self.smallest, binades.astype(np.int32))

    @cached_property
    def table(self) -> Table:
        magnitudes = self._magnitude(np.arange(self.sign_bit))
        magnitudes[self.largest_code + 1 :] = np.nan
        if self.has_infinity:
            magnitudes[self.largest_code + 1] = np.inf
        return Table(np.concatenate([magnitudes, -magnitudes]))

    def values_of(self, bits: Array) -> Array:
        return _decode_float32(bits) if self.storage.itemsize == 4 else look_up(self.table, bits)

    def codes_of(self, values: Array) -> np.ndarray:
        grid, infinity_step = (self.epsilon, self.smallest, self.largest), self.largest_code < self.sign_bit - 1
        codes = _encode_floats(np.asarray(values, np.float64), *grid, float(self.sign_bit), float(infinity_step))
        return np.asarray(codes).astype(self.storage)

    def encode(self, values: np.ndarray) -> Encoded:
        return self.holding(self.codes_of(values))

    def decode(self, encoded: Encoded) -> Array:
        return encoded.xp.asarray(self.values_of(encoded.parts[""]))

    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> Encoded:
        levels = max(1, min(levels, self.levels))
        quantum = nearest_power_of_two(rms / math.sqrt(levels * (levels + 1) / 3), self.smallest, self.largest / levels)
        return self.holding(self.codes_of(rng.integers(-levels, levels + 1, shape) * quantum), quantum)


class Integer(Scalar):
    is_integer = True
    smallest = 1

    def __init__(self, name: str, dtype: type[np.integer], *aliases: str, grids: tuple[str, ...] = ()) -> None:
        self.name, self.dtype, self.grids = name, np.dtype(dtype), grids
        self.array_dtype, self.aliases = self.dtype.name, (self.dtype.name, *aliases)
        self.storage = np.dtype(f"u{self.dtype.itemsize}")
        self.least, self.largest = np.iinfo(dtype).min, np.iinfo(dtype).max
        self.levels = int(min(self.largest, 2**24 - 1))

    def encode(self, values: np.ndarray) -> Encoded:
        values = np.asarray(values)
        if values.dtype.kind in "iub":
            whole = np.clip(values.astype(np.int64), int(self.least), int(self.largest))
        else:
            # float64 rounds the largest int64 up, out of range.
            most = min(float(self.largest), np.nextafter(2.0**63, 0))
            whole = np.clip(np.rint(np.nan_to_num(values.astype(np.float64))), self.least, most)
        return self.holding(np.asarray(whole).astype(self.dtype).view(self.storage))

    def decode(self, encoded: Encoded) -> Array:
        return encoded.xp.asarray(_decode_integer(encoded.parts[""].view(self.dtype)))

    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> Encoded:
        levels = max(1, min(levels, self.levels))
        values = rng.integers(max(-levels, int(self.least)), levels + 1, shape)
        return self.holding(self.encode(values).parts[""], 1.0)


class Exponent(Float):
    """e8m0: a bare power of two, with no sign and no zero."""

    def __init__(self, name: str, last_is_nan: bool) -> None:
        self.name, self.storage, self.last_is_nan = name, np.dtype(np.uint8), last_is_nan
        self.smallest = self.least = 2.0**-127
        self.largest, self.epsilon, self.fraction_bits = 2.0**127, 1.0, 0
        self.has_infinity = self.may_saturate = False

    @cached_property
    def table(self) -> Table:
        values = np.ldexp(1.0, np.arange(-127, 129, dtype=np.int32))
        if self.last_is_nan:
            values[-1] = np.nan
        return Table(values)

    def codes_of(self, values: Array) -> np.ndarray:
        exponents = np.frexp(np.fmin(np.fmax(np.abs(values), self.smallest), self.largest) * (4 / 3))[1]
        return np.where(np.isfinite(values), exponents + 126, 255).astype(np.uint8)


F32 = Float("f32", 8, 23, "float32", "float", "fp32")
F16 = Float("f16", 5, 10, "float16", "half", "fp16")
BF16 = Float("bf16", 8, 7, "bfloat16")
E4M3 = Float("e4m3", 4, 3, "float8_e4m3fn", "float8_e4m3", "fp8_e4m3", "e4m3fn", "f8_e4m3", specials="nan")
E5M2 = Float("e5m2", 5, 2, "float8_e5m2", "fp8_e5m2", "f8_e5m2")
I8 = Integer("i8", np.int8, "s8", grids=("int8",))
U8 = Integer("u8", np.uint8, grids=("e2m1", "int8"))  # a kernel may write packed e2m1 as bytes
I32 = Integer("i32", np.int32, "int", "s32")
I64 = Integer("i64", np.int64, "long", "s64")

# These appear only inside block formats or as rounding points.
TF32 = Float("tf32", 8, 10)
E2M1 = Float("e2m1", 2, 1, specials="none")
E8M0 = Exponent("e8m0", last_is_nan=True)
GGUF_E8M0 = Exponent("gguf_e8m0", last_is_nan=False)
