"""NVFP4: e2m1 codes. The step of each 16 is their e4m3 scale times one fp32 scale for the whole matrix."""

import numpy as np

from ..arrays import Array, Shape
from ..fusion import times
from .base import Part, spread
from .blocks import Bits, CheckpointNames, SeparateScales, not_neutral
from .scalars import E2M1, E4M3, F32, Scalar


class Nvfp4(SeparateScales):
    field_names = ("q", "scales", "tensor_scale")
    min_rank = 2
    roundings = 2
    flushable_step = 2.0**-126 * E4M3.largest
    checkpoints = (
        CheckpointNames(".weight", ".weight_scale", ".weight_scale_2"),  # ModelOpt
        CheckpointNames(".weight_packed", ".weight_scale", ".weight_global_scale", divides=True),  # compressed-tensors
    )

    def __init__(self) -> None:
        super().__init__("nvfp4", 16, E2M1.table, E2M1, E4M3, largest=F32.largest, smallest=F32.smallest)
        self.headroom, self.levels = 6 * E4M3.largest, 180

    def layout(self, shape: Shape) -> dict[str, Part]:
        per_matrix = Part(tuple(shape[:-2]) or (1,), F32.storage, 1, len(shape) > 2, F32.array_dtype)
        return super().layout(shape) | {"tensor_scale": per_matrix}

    def field_type(self, name: str) -> Scalar:
        return F32 if name == "tensor_scale" else super().field_type(name)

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


NVFP4 = Nvfp4()
