"""The other GGUF types, decoded on the host by the optional gguf package.

Only the place of each scale is known here. Values are linear in the scales, and the other bytes are drawn at random.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Shape, moved, to_host
from .base import Encoded, Format, Part, nearest_power_of_two, root_mean_square, spread
from .blocks import not_neutral, scale_ladder
from .scalars import E4M3, F16, Float


class Scales(NamedTuple):
    offsets: tuple[int, ...]  # of each scale in a block, in bytes
    zero_point: int = 0  # in units of the first scale: the most that a kernel adds to a value and takes away later
    kind: Float = F16
    scattered: bool = False  # the scale's nibbles lie at the top of four 16-bit words


_FIRST = Scales((0,))
TYPES = {
    "q4_1": Scales((0, 2)),
    "q5_0": Scales((0,), zero_point=16),
    "q5_1": Scales((0, 2)),
    "q2_k": Scales((80, 82)),
    "q3_k": Scales((108,)),
    "q5_k": Scales((0, 2)),
    "iq1_s": Scales((0,), zero_point=17),
    "iq1_m": Scales((48,), zero_point=17, scattered=True),
    "tq1_0": Scales((52,), zero_point=1),
    "tq2_0": Scales((64,), zero_point=1),
    "gguf_nvfp4": Scales((0, 1, 2, 3), kind=E4M3),
} | dict.fromkeys(("iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"), _FIRST)


class GgufPackageFormat(Format):
    is_block = True
    min_rank = 1
    roundings = 2
    unit = 1 / 8  # every type's values are multiples of an eighth of the scale

    def __init__(self, name: str) -> None:
        import gguf

        self.name, self.scales = name, TYPES[name]
        kind = gguf.GGMLQuantizationType[name.removeprefix("gguf_").upper()]
        self._dequantize = functools.partial(gguf.quants.dequantize, qtype=kind)
        self.group, self.block_bytes = gguf.GGML_QUANT_SIZES[kind]
        self.multiple = self.group
        self.is_signed = self.scales.kind is F16
        self._ladder = scale_ladder(F16) if self.is_signed else np.arange(E4M3.largest_code + 1, dtype=np.uint8)
        self.scale_codes = len(self._ladder)

        sample = self._values(self._scaled(self._draw(np.random.default_rng(0), 64), self.scales.kind.codes_of(1.0)))
        self._rms, self.headroom = root_mean_square(sample.ravel()), float(abs(sample).max())
        self.largest, self.smallest = self._rms * self.scales.kind.largest, self.scales.kind.smallest
        self.least, self.levels = -self.largest, int(self.headroom / self.unit)

    def layout(self, shape: Shape) -> dict[str, Part]:
        self.require_fit(shape)
        row_bytes = shape[-1] // self.group * self.block_bytes
        return {"": Part((*shape[:-1], row_bytes), np.dtype(np.uint8), self.block_bytes, len(shape) > 1)}

    def _draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(0, 256, (count, self.block_bytes), np.uint8)

    def _scaled(self, blocks: np.ndarray, codes: Array) -> np.ndarray:
        """A copy of the blocks with these scale codes, which broadcast to [blocks, scales in a block]."""
        blocks, width = blocks.copy(), self.scales.kind.storage.itemsize
        codes = np.broadcast_to(codes, (len(blocks), len(self.scales.offsets)))
        for column, offset in zip(codes.T, self.scales.offsets, strict=True):
            if self.scales.scattered:
                tops = blocks[:, offset + 1 : offset + 8 : 2]
                tops[:] = (tops & 15) | ((column[:, None] >> np.arange(0, 16, 4) & 15) << 4)
            else:
                blocks[:, offset : offset + width] = column.copy()[:, None].view(np.uint8)
        return blocks

    def _scale_codes(self, blocks: np.ndarray) -> np.ndarray:
        if self.scales.scattered:
            nibbles = blocks[:, self.scales.offsets[0] + 1 :: 2][:, :4].astype(np.uint16) >> 4
            return (nibbles << np.arange(0, 16, 4)).sum(-1, keepdims=True).astype(np.uint16)
        first, storage = self.scales.offsets[0], self.scales.kind.storage
        return blocks[:, first : first + len(self.scales.offsets) * storage.itemsize].copy().view(storage)

    def _values(self, blocks: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._dequantize(blocks).astype(np.float64) if len(blocks) else np.zeros((0, self.group))

    def _blocks(self, encoded: Encoded) -> np.ndarray:
        return np.ascontiguousarray(to_host(encoded.parts[""])).reshape(-1, self.block_bytes)

    def _tensor(self, blocks: np.ndarray, codes: Array, shape: Shape, quantum: float | None = None) -> Encoded:
        packed = self._scaled(blocks, codes).reshape(self.layout(shape)[""].shape)
        return Encoded(self, tuple(shape), {"": packed}, quantum)

    def _signs(self, rng: np.random.Generator, count: int) -> Array:
        return rng.integers(0, 2, (count, 1)) * 2 - 1 if self.is_signed else np.ones((count, 1))

    def decode(self, encoded: Encoded) -> Array:
        return moved(self._values(self._blocks(encoded)).reshape(encoded.shape), encoded.xp)

    def bulk(self, encoded: Encoded) -> np.ndarray:
        """The sum of the magnitudes of the parts of each value. It is infinite where a scale is."""
        blocks = self._blocks(encoded)
        codes = self._scale_codes(blocks)
        sizes = abs(self.scales.kind.values_of(codes))
        alone = np.eye(codes.shape[1], dtype=codes.dtype)
        total = sum(abs(self._values(self._scaled(blocks, codes * keep))) for keep in alone)
        with np.errstate(invalid="ignore"):
            total = total + 2 * self.scales.zero_point * sizes[:, :1]
        return np.where(np.isinf(sizes).any(-1, keepdims=True), np.inf, total).reshape(encoded.shape)

    def encode(self, values: np.ndarray) -> Encoded:
        """Matches only the size of each block: gguf has no quantizer for most of these types."""
        self.require_fit(values.shape)
        groups = np.ascontiguousarray(values, np.float64).reshape(-1, self.group)
        sizes = abs(groups).max(-1, keepdims=True)
        # A multiplicative hash, so that equal blocks get equal bytes.
        odd = np.arange(1, 2 * self.block_bytes, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        blocks = ((sizes.view(np.uint64) | np.uint64(1)) * odd >> np.uint64(56)).astype(np.uint8)
        return self._tensor(blocks, self.scales.kind.codes_of(sizes / (2 * self._rms)), values.shape)

    def random(self, rng: np.random.Generator, shape: Shape, rms: float) -> Encoded:
        count = math.prod(shape) // self.group
        scales = rms / self._rms * spread(rng, (count, len(self.scales.offsets))) * self._signs(rng, count)
        return self._tensor(self._draw(rng, count), not_neutral(self.scales.kind, scales), shape)

    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> Encoded:
        count, kind = math.prod(shape) // self.group, self.scales.kind
        scale = nearest_power_of_two(rms / self._rms, kind.smallest, kind.largest)
        codes = kind.codes_of(scale * self._signs(rng, count))
        return self._tensor(self._draw(rng, count), codes, shape, scale * self.unit)

    def sweep(self, rng: np.random.Generator, shape: Shape, first: int) -> tuple[Encoded, int]:
        rows = math.prod(shape[:-1])
        codes = np.repeat(self._ladder[(first + np.arange(rows)) % self.scale_codes], shape[-1] // self.group)
        return self._tensor(self._draw(rng, len(codes)), codes[:, None], shape), min(rows, self.scale_codes)

    def bits_at(self, encoded: Encoded, index: tuple[int, ...]) -> str:
        start = index[-1] // self.group * self.block_bytes
        return "block 0x" + to_host(encoded.parts[""][index[:-1]][start : start + self.block_bytes]).tobytes().hex()


@functools.cache
def gguf_package_format(name: str) -> GgufPackageFormat | None:
    """The GGUF type of this name, if the gguf package is installed and has it."""
    if name not in TYPES:
        return None
    try:
        return GgufPackageFormat(name)
    except (ImportError, KeyError, NotImplementedError):
        return None
