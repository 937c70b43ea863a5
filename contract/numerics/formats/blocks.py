"""What block formats share: a value is element[code] * step - offset, with one step and offset for each group.

A subclass says where the codes and scale fields lie in its buffers, and how those fields make a step.
`SeparateScales` keeps them in a buffer each, as checkpoints do, and `gguf.GgufFormat` in one.
"""

import math
from abc import abstractmethod
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape, module_of, on_device
from ..fusion import Table, contiguous, fused
from .base import Encoded, Field, Format, Part, hex_bits, nearest_power_of_two, pick, root_mean_square, spread
from .scalars import E2M1, E4M3, F32, U8, Exponent, Float, Scalar

Bits = dict[str, Array]  # the raw bits of each field


class Factors(NamedTuple):
    codes: Array  # [groups, values in a group]
    step: Array  # [groups, 1]
    offset: Array  # [groups, 1], or 0.0


@fused
def _values(elements: Table, codes: Array, step: Array, offset: Array) -> Array:
    return elements[codes] * step - offset


@fused
def _bit_field(packed: Array, shifts: Array, mask: Array) -> Array:
    return (packed >> shifts) & mask


@cache
def _shifts_on(xp: Any, width: int) -> Array:
    """Kept, because a copy to the device waits for all the work before it."""
    return xp.asarray(np.arange(0, 8, width, dtype=np.uint8)[:, None])


def unpack_bits(packed: Array, run: int, width: int = 4) -> Array:
    """Bytes to codes of `width` bits. Each `run` of bytes gives its lowest fields first, then its next ones."""
    shifts = _shifts_on(np, width)
    runs, mask = contiguous(packed).reshape(-1, 1, run), np.uint8((1 << width) - 1)
    if on_device(packed):
        codes = _bit_field(runs, _shifts_on(module_of(packed), width), mask)
    else:  # NumPy broadcasts slowly over so short an axis
        codes = np.concatenate([(runs >> shift) & mask for shift in shifts.flat], 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * len(shifts))


def pack_bits(codes: np.ndarray, run: int, width: int = 4) -> np.ndarray:
    fields = codes.reshape(-1, 8 // width, run)
    packed = fields[:, 0].copy()
    for position in range(1, 8 // width):
        packed |= fields[:, position] << (position * width)
    return packed.reshape(*codes.shape[:-1], codes.shape[-1] * width // 8)


class BlockFormat(Format):
    """`traits` replace any attribute, whether it is a default below or is derived from the elements and the scale."""

    is_block = True
    min_rank = 1
    scale_name: str
    signed_steps = False
    zero_point = 0  # a kernel may multiply by (element + zero_point), and subtract the rest afterwards
    roundings = 0  # fp32 roundings in decoding one value
    flushable_step = 2.0**-126  # a step below this has a subnormal factor
    most_multiple = 15  # exact() multiplies the quantum by at most this for a step

    def __init__(self, name: str, group: int, elements: Table, element_type: Scalar, scale: Float, **traits: Any):
        self.name = name
        self.elements = elements  # the value of each element code
        self.element_type = element_type  # how field "q" reads
        self.scale = scale  # the type of the scale that sweep() walks
        self.multiple = self.group = group
        self.step_group = group  # values that share a step
        self.largest = min(self.top * scale.largest, F32.largest)
        self.smallest = scale.smallest * float(elements.values[elements.values > 0].min())
        self.headroom = 2 * self.top + 1  # how far a kernel's unscaled products may be from the scaled ones, either way
        self.levels = int(self.top) * self.most_multiple
        self.grids = () if element_type is U8 else element_type.grids
        if unknown := [trait for trait in traits if not hasattr(self, trait)]:
            raise TypeError(f"a block format has no attribute {unknown[0]!r}")
        vars(self).update(traits)
        self.least = -self.largest

    @abstractmethod
    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]: ...

    @abstractmethod
    def unpack(self, encoded: Encoded, name: str) -> Array:
        """The raw bits of one field. Field "q" has the tensor's shape."""

    def field_type(self, name: str) -> Scalar:
        return self.element_type if name == "q" else self.scale

    def steps(self, bits: Bits) -> tuple[Array, Array]:
        """The step and the offset of each group, from the scale fields."""
        return self.scale.values_of(bits[self.scale_name]), 0.0

    def fit_scales(self, steps: np.ndarray) -> Bits:
        """Scale fields that come near these steps; a non-finite step gives a non-finite scale."""
        if isinstance(self.scale, Exponent):
            steps = steps * 1.49  # round up, so that no value is clipped
        return {self.scale_name: self.scale.codes_of(steps)}

    def random_scales(self, rng: np.random.Generator, shape: Shape, step: float) -> Bits:
        steps = step * spread(rng, shape)
        if self.signed_steps:
            steps *= rng.integers(0, 2, shape) * 2 - 1
        return {self.scale_name: not_neutral(self.scale, steps)}

    def exact_scales(self, rng: np.random.Generator, multiples: np.ndarray, unit: float) -> Bits:
        return {self.scale_name: self.scale.codes_of(multiples * unit)}

    def swept_scales(self, rng: np.random.Generator, codes: np.ndarray) -> Bits:
        return {self.scale_name: codes}

    def steps_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] // self.step_group)

    def group_maxima(self, magnitudes: np.ndarray) -> np.ndarray:
        flat, group = magnitudes.ravel(), self.step_group
        while group % 2 == 0:  # NumPy reduces slowly along so short an axis
            flat, group = np.maximum(flat[::2], flat[1::2]), group // 2
        return flat.reshape(*self.steps_shape(magnitudes.shape), group).max(-1)

    def per_group(self, steps: Array, shape: Shape) -> tuple[Array, int]:
        """Steps as a column, and how many consecutive values each one scales."""
        return contiguous(steps).reshape(-1, 1), self.step_group

    @property
    def multipliers(self) -> Table:
        """What each code multiplies the step by, before the offset is taken away."""
        return self.elements

    @cached_property
    def top(self) -> float:
        """The largest element that has a negative too."""
        return float(min(np.nanmax(self.elements.values), -np.nanmin(self.elements.values)))

    @cached_property
    def _finite_codes(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.elements.values)).astype(np.uint8)

    @cached_property
    def _element_rms(self) -> float:
        return root_mean_square(self.elements.values[self._finite_codes])

    def nearest_codes(self, elements: np.ndarray) -> np.ndarray:
        if isinstance(self.element_type, Float):
            return self.element_type.codes_of(elements)
        whole = np.clip(np.rint(elements), -self.top, self.top).astype(np.int64)
        return (whole - int(self.elements.values[0])).astype(np.uint8)

    def assemble(self, codes: np.ndarray, scales: Bits, quantum: float | None = None) -> Encoded:
        return Encoded(self, codes.shape, self.pack({"q": codes, **scales}, codes.shape), quantum)

    def factors(self, encoded: Encoded) -> Factors:
        step, offset = self.steps({name: self.unpack(encoded, name) for name in self.field_names if name != "q"})
        step, run = self.per_group(step, encoded.shape)
        codes = contiguous(self.unpack(encoded, "q")).reshape(-1, run)
        return Factors(codes, step, offset if isinstance(offset, float) else offset.reshape(-1, 1))

    def values(self, factors: Factors, shape: Shape) -> Array:
        return _values(self.multipliers, *factors).reshape(shape)

    def decode(self, encoded: Encoded) -> Array:
        return self.values(self.factors(encoded), encoded.shape)

    def field(self, encoded: Encoded, name: str) -> Field:
        kind = self.field_type(name)
        return Field(kind.holding(self.unpack(encoded, name), 1.0 if kind.is_integer else None))

    def encode(self, values: np.ndarray) -> Encoded:
        values = np.asarray(values, np.float64)
        self.layout(values.shape)
        finite = np.isfinite(values)
        values = np.where(finite, np.clip(values, -self.largest, self.largest), values)
        # Where elements have a NaN of their own, one bad value need not spoil its block.
        by_element = len(self._finite_codes) < len(self.elements.values)
        with np.errstate(all="ignore"):
            magnitudes = np.where(finite, abs(values), 0.0) if by_element else abs(values)
            scales = self.fit_scales(self.group_maxima(magnitudes) / self.top)
            step, run = self.per_group(self.steps(scales)[0], values.shape)
            elements = values.reshape(-1, run) / step
        elements = np.where(np.isfinite(elements), elements, 0.0).reshape(values.shape)
        marker = np.nan if by_element else np.where(values < 0, -self.top, self.top)
        return self.assemble(self.nearest_codes(np.where(finite, elements, marker)), scales)

    def random(self, rng: np.random.Generator, shape: Shape, rms: float) -> Encoded:
        codes = pick(rng, self._finite_codes, shape)
        return self.assemble(codes, self.random_scales(rng, self.steps_shape(shape), rms / self._element_rms))

    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> Encoded:
        unit = 0.5 if self.element_type is E2M1 else 1.0
        whole = self.elements.values / unit
        reach = E4M3.levels if self.element_type is E4M3 else self.top / unit
        limit = min(reach, max(levels // 2, min(levels, 4), 1))  # leave the steps room to differ
        codes = np.flatnonzero((abs(whole) <= limit) & (whole == np.rint(whole))).astype(np.uint8)
        most = int(max(1, min(levels // (whole[codes].max() + self.zero_point), self.most_multiple)))
        multiples = 1 << np.arange(most.bit_length()) if isinstance(self.scale, Exponent) else np.arange(1, most + 1)
        wanted = rms / (root_mean_square(whole[codes]) * root_mean_square(multiples))
        quantum = nearest_power_of_two(wanted, self.smallest, self.largest / (self.top / unit * self.most_multiple))
        scales = self.exact_scales(rng, pick(rng, multiples, self.steps_shape(shape)), quantum / unit)
        return self.assemble(pick(rng, codes, shape), scales, quantum)

    @cached_property
    def _ladder(self) -> np.ndarray:
        return scale_ladder(self.scale)

    @property
    def scale_codes(self) -> int:  # type: ignore[override]
        return len(self._ladder)

    def sweep(self, rng: np.random.Generator, shape: Shape, first: int) -> tuple[Encoded, int]:
        *lead, groups = self.steps_shape(shape)
        rows = math.prod(lead)
        codes = self._ladder[(first + np.arange(rows)) % self.scale_codes]
        scales = self.swept_scales(rng, np.repeat(codes, groups).reshape(*lead, groups))
        return self.assemble(pick(rng, self._finite_codes, shape), scales), min(rows, self.scale_codes)

    def bits_at(self, encoded: Encoded, index: tuple[int, ...]) -> str:
        code, scale = self.unpack(encoded, "q"), self.unpack(encoded, self.scale_name)
        axes = self.field_positions(encoded.shape, scale.shape)
        position = tuple(int(np.broadcast_to(axis, encoded.shape)[index]) for axis in axes)
        return f"code {hex_bits(code[index])}, scale {hex_bits(scale[position])}"


class CheckpointNames(NamedTuple):
    """How the names of a weight's tensors end in one kind of checkpoint."""

    codes: str
    scales: str
    tensor_scale: str | None = None
    divides: bool = False  # the stored tensor scale is the reciprocal


class SeparateScales(BlockFormat):
    """A buffer of codes of 2, 4 or 8 bits, with the first element lowest in its byte, and a buffer of scales."""

    scale_name = "scales"
    field_names: tuple[str, ...] = ("q", "scales")
    checkpoints: tuple[CheckpointNames, ...] = (CheckpointNames(".weight", ".weight_scale"),)
    stored_scale_types: tuple[str, ...] = ()  # what a checkpoint may hold the scales as, if not just `scale`

    @property
    def code_bits(self) -> int:
        return (len(self.elements.values) - 1).bit_length()

    @property
    def code_type(self) -> Scalar:
        """The type of the buffer of codes."""
        return self.element_type if self.code_bits == 8 else U8

    def layout(self, shape: Shape) -> dict[str, Part]:
        self.require_fit(shape)
        codes, unit = (*shape[:-1], shape[-1] * self.code_bits // 8), self.multiple * self.code_bits // 8
        scales_follow = len(shape) > (1 if self.scale_rows == 1 else 2)
        return {
            "codes": Part(codes, U8.storage, unit, len(shape) > 1, self.code_type.array_dtype),
            "scales": Part(self.steps_shape(shape), self.scale.storage, 1, scales_follow, self.scale.array_dtype),
        }

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        codes = bits["q"] if self.code_bits == 8 else pack_bits(bits["q"], 1, self.code_bits)
        return {"codes": codes} | {name: bits[name] for name in self.field_names[1:]}

    def unpack(self, encoded: Encoded, name: str) -> Array:
        part = encoded.parts["codes" if name == "q" else name]
        return unpack_bits(part, 1, self.code_bits) if name == "q" and self.code_bits < 8 else part

    def field(self, encoded: Encoded, name: str) -> Field:
        follows = name == "q" or self.layout(encoded.shape)[name].follows_first_axis
        return Field(super().field(encoded, name).encoded, follows)


def not_neutral(scale: Float, values: np.ndarray) -> np.ndarray:
    """Codes near these values, but never zero or one, either of which would hide a scale that is misapplied."""
    codes = scale.codes_of(values)
    magnitudes = abs(scale.values_of(codes))
    return codes + ((magnitudes == 1) | (magnitudes == 0))


def scale_ladder(scale: Float) -> np.ndarray:
    if scale.storage.itemsize == 1:
        return np.arange(256, dtype=np.uint8)
    exponents = list(range(31)) if scale.storage.itemsize == 2 else [0, 1, 9, 40, 100, 120, 127, 134, 180, 244, 254]
    fractions = 1 << scale.fraction_bits
    codes = [exponent * fractions + (exponent + 1) * 2654435761 % fractions for exponent in exponents]
    return np.array([0, 1, *(code + sign for code in codes for sign in (0, scale.sign_bit))], scale.storage)
