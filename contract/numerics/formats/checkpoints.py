"""Block formats that checkpoints keep in several buffers: MXFP4, NVFP4 and block-scaled FP8."""

import math

import numpy as np

from ..arrays import Array, Shape, module_of, moved
from ..fusion import contiguous, times
from .base import Encoded, Field, Part
from .blocks import Bits, Block, not_neutral, pack_bits, unpack_bits
from .draws import spread
from .scalars import E2M1, E4M3, E8M0, F32, Float, Scalar


class Fp4(Block):
    """e2m1 codes, two a byte with the even element low, and a one-byte scale for each group."""

    elements, element_type = E2M1.table, E2M1
    scale_name = "scales"
    field_names: tuple[str, ...] = ("q", "scales")
    headroom = 12.0  # kernels often double e2m1 to make it an integer
    flushable_step = 2.0**-125  # and halve the scale
    levels = 96

    def __init__(self, name: str, group: int, scale: Float) -> None:
        self.name, self.scale = name, scale
        self.multiple = self.group = self.step_group = group
        self.largest, self.smallest = F32.largest, E8M0.smallest / 2
        self.least = -self.largest

    def layout(self, shape: Shape) -> dict[str, Part]:
        self.require_fit(shape)
        byte = np.dtype(np.uint8)
        return {
            "codes": Part((*shape[:-1], shape[-1] // 2), byte, self.group // 2, len(shape) > 1),
            "scales": Part(self.steps_shape(shape), byte, 1, len(shape) > 1),
        }

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        return {"codes": pack_bits(bits["q"], 1)} | {name: bits[name] for name in self.field_names[1:]}

    def unpack(self, encoded: Encoded, name: str) -> Array:
        return unpack_bits(encoded.parts["codes"], 1) if name == "q" else encoded.parts[name]


class Nvfp4(Fp4):
    """Fp4 with e4m3 scales, times one fp32 scale for each matrix."""

    field_names = ("q", "scales", "tensor_scale")
    min_rank = 2
    roundings = 2
    headroom = 6 * E4M3.largest
    flushable_step = 2.0**-126 * E4M3.largest
    levels = 180

    def __init__(self, name: str) -> None:
        super().__init__(name, 16, E4M3)
        self.smallest = F32.smallest

    def layout(self, shape: Shape) -> dict[str, Part]:
        per_matrix = Part(tuple(shape[:-2]) or (1,), F32.storage, 1, len(shape) > 2)
        return super().layout(shape) | {"tensor_scale": per_matrix}

    def field_type(self, name: str) -> Scalar:
        return F32 if name == "tensor_scale" else super().field_type(name)

    def field(self, encoded: Encoded, name: str) -> Field:
        return Field(super().field(encoded, name).encoded, name != "tensor_scale" or len(encoded.shape) > 2)

    def steps(self, bits: Bits) -> tuple[Array, Array]:
        scales = E4M3.values_of(bits["scales"])
        return times(scales, F32.values_of(bits["tensor_scale"]).reshape(*scales.shape[:-2], 1, 1)), 0.0

    @staticmethod
    def _both(scales: np.ndarray, tensor_scale: np.ndarray) -> Bits:
        return {"scales": scales, "tensor_scale": tensor_scale.reshape(scales.shape[:-2] or (1,))}

    def fit_scales(self, steps: np.ndarray) -> Bits:
        largest = np.where(np.isfinite(steps), steps, 0).max((-2, -1), keepdims=True, initial=0)
        tensor_scale = F32.codes_of(np.where(largest > 0, np.maximum(largest / E4M3.largest, F32.smallest), 0.75))
        return self._both(E4M3.codes_of(steps / F32.values_of(tensor_scale)), tensor_scale)

    def random_scales(self, rng: np.random.Generator, shape: Shape, step: float) -> Bits:
        typical = 8 + 56 * rng.random((*shape[:-2], 1, 1))
        return self._both(not_neutral(E4M3, typical * spread(rng, shape)), not_neutral(F32, step / typical))

    def exact_scales(self, rng: np.random.Generator, multiples: np.ndarray, unit: float) -> Bits:
        shift = (1 << rng.integers(0, 8, (*multiples.shape[:-2], 1, 1))) / 8
        return self._both(E4M3.codes_of(multiples * shift), F32.codes_of(unit / shift))

    def swept_scales(self, rng: np.random.Generator, codes: np.ndarray) -> Bits:
        return self._both(codes, not_neutral(F32, spread(rng, (*codes.shape[:-2], 1, 1)) / 64))


class Fp8Block(Block):
    """e4m3 codes, and an fp32 scale for each square tile. Tiles at the edges may be partial."""

    elements, element_type = E4M3.table, E4M3
    scale, scale_name = F32, "scales"
    field_names = ("q", "scales")
    min_rank = 2
    roundings = 1
    headroom = 1 / E4M3.smallest
    largest, least, smallest = F32.largest, -F32.largest, F32.smallest
    levels = 225

    def __init__(self, name: str, tile: int) -> None:
        self.name = name
        self.group = self.step_group = tile

    def steps_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], -(-shape[-2] // self.group), -(-shape[-1] // self.group))

    def layout(self, shape: Shape) -> dict[str, Part]:
        self.require_fit(shape)
        return {
            "codes": Part(tuple(shape), E4M3.storage),
            "scales": Part(self.steps_shape(shape), F32.storage, 1, len(shape) > 2),
        }

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        return {"codes": bits["q"], "scales": bits["scales"]}

    def unpack(self, encoded: Encoded, name: str) -> Array:
        return encoded.parts["codes" if name == "q" else name]

    def field(self, encoded: Encoded, name: str) -> Field:
        return Field(super().field(encoded, name).encoded, name == "q" or len(encoded.shape) > 2)

    def group_maxima(self, magnitudes: np.ndarray) -> np.ndarray:
        for axis in (-1, -2):
            magnitudes = np.maximum.reduceat(magnitudes, np.arange(0, magnitudes.shape[axis], self.group), axis)
        return magnitudes

    def per_group(self, steps: Array, shape: Shape) -> tuple[Array, int]:
        xp, run = module_of(steps), math.gcd(shape[-1], self.group)
        rows, columns = np.arange(shape[-2]) // self.group, np.arange(0, shape[-1], run) // self.group
        expanded = steps.take(moved(columns, xp), axis=-1).take(moved(rows, xp), axis=-2)
        return contiguous(expanded).reshape(-1, 1), run

    def take(self, encoded: Encoded, index: slice | np.ndarray) -> Encoded:
        taken = super().take(encoded, index)
        if len(encoded.shape) == 2 and len(encoded.parts["scales"]):
            # Rows of a lone matrix keep their values only if each new band comes from one old band.
            bands = np.arange(encoded.shape[0])[index] // self.group
            leaders = bands[:: self.group]
            if not np.array_equal(bands, np.repeat(leaders, self.group)[: len(bands)]):
                raise ValueError(f"rows of one {self.name} matrix can only be taken in bands of {self.group}")
            if not np.array_equal(leaders, np.arange(len(encoded.parts["scales"]))):
                taken.parts["scales"] = encoded.parts["scales"].take(moved(leaders, encoded.xp), axis=0)
        return taken

    def field_positions(self, shape: Shape, field_shape: Shape) -> tuple[np.ndarray, ...]:
        *lead, rows, columns = np.indices(shape, sparse=True)
        tile = 1 if tuple(field_shape) == tuple(shape) else self.group
        return (*lead, rows // tile, columns // tile)


MXFP4 = Fp4("mxfp4", 32, E8M0)
NVFP4 = Nvfp4("nvfp4")
FP8_BLOCK = Fp8Block("fp8_block", 128)
