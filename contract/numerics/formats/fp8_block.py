"""Block-scaled FP8: e4m3 codes, and an fp32 scale for each square tile. Tiles at the edges may be partial."""

import math

import numpy as np

from ..arrays import Array, Shape, module_of, moved
from ..fusion import contiguous
from .base import Encoded
from .blocks import CheckpointNames, SeparateScales
from .scalars import E4M3, F32


class Fp8Block(SeparateScales):
    min_rank = 2
    roundings = 1
    stored_scale_types = ("f32", "bf16", "f16", "e8m0")
    checkpoints = (
        CheckpointNames(".weight", ".weight_scale_inv"),  # DeepSeek, Qwen: it multiplies, despite its name
        CheckpointNames(".weight", ".weight_scale"),  # compressed-tensors
    )

    def __init__(self, name: str, tile: int) -> None:
        super().__init__(name, tile, E4M3.table, E4M3, F32, multiple=1, scale_rows=tile, smallest=F32.smallest)
        self.headroom, self.levels = 1 / E4M3.smallest, 225

    def steps_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], -(-shape[-2] // self.group), -(-shape[-1] // self.group))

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


FP8_BLOCK = Fp8Block("fp8_block", 128)
