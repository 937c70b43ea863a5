"""GGUF's block formats: one buffer, in which each block is a record of scales and codes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Shape
from ..fusion import Table, contiguous, fused, times
from .base import Encoded, Field, Part, spread
from .blocks import Bits, BlockFormat, not_neutral, pack_bits, unpack_bits
from .scalars import E2M1, F16, GGUF_E8M0, I8, U8, Float, Scalar, look_up

_BYTES = Table(np.arange(256))
_SIGNED_BYTES = Table(np.arange(256, dtype=np.uint8).view(np.int8))


class Packing(NamedTuple):
    """How the codes of a block become bytes, and back."""

    size: int
    pack: Callable[[Array], Array]
    unpack: Callable[[Array], Array]


def _whole_bytes(size: int) -> Packing:
    return Packing(size, lambda codes: codes, lambda packed: packed)


def _nibbles(size: int, run: int) -> Packing:
    return Packing(size, lambda codes: pack_bits(codes, run), lambda packed: unpack_bits(packed, run))


@fused
def _join(low: Array, high: Array) -> Array:
    return (low & 15) | (high << 4)


def _pack_six_bits(codes: np.ndarray) -> np.ndarray:
    return np.concatenate([pack_bits(codes & 15, 64), pack_bits(codes >> 4, 32, 2)], -1)


def _unpack_six_bits(packed: Array) -> Array:
    return _join(unpack_bits(packed[..., :128], 64), unpack_bits(packed[..., 128:], 32, 2))


def _pack_sub_scales(codes: np.ndarray) -> np.ndarray:
    """Q4_K's eight scales, then its eight minimums. The last four of each are split over two bytes."""
    first, last = np.split(codes.reshape(*codes.shape[:-1], 2, 8), 2, -1)
    whole = (first | (last >> 4 << 6)).reshape(*codes.shape[:-1], 8)
    return np.concatenate([whole, (last[..., 0, :] & 15) | (last[..., 1, :] << 4)], -1)


@fused
def _sub_scale(whole: Array, low: Array, is_last: Array) -> Array:
    return np.where(is_last, low | (whole >> 6 << 4), whole & 63)


def _unpack_sub_scales(packed: Array) -> Array:
    whole = contiguous(packed[..., :8]).reshape(-1, 1, 4)
    low = unpack_bits(packed[..., 8:], 4).reshape(-1, 1, 4)
    return _sub_scale(whole, low, np.array([[False], [True]])).reshape(*packed.shape[:-1], 16)


class GgufFormat(BlockFormat):
    """`record` lists a block's fields in order: a Float for one scale, a Packing for many small integers."""

    scale_name = "d"

    def __init__(
        self,
        name: str,
        group: int,
        record: dict[str, Float | Packing],
        elements: Table,
        element_type: Scalar = U8,
        **traits: Any,
    ) -> None:
        scale = record["d"]
        assert isinstance(scale, Float)
        super().__init__(name, group, elements, element_type, scale, **traits)
        self.record, self.field_names = record, tuple(record)
        sizes = [kind.size if isinstance(kind, Packing) else kind.storage.itemsize for kind in record.values()]
        self.block_bytes = sum(sizes)
        self._spans = {field: slice(sum(sizes[:i]), sum(sizes[: i + 1])) for i, field in enumerate(record)}

    def layout(self, shape: Shape) -> dict[str, Part]:
        self.require_fit(shape)
        row_bytes = shape[-1] // self.group * self.block_bytes
        return {"": Part((*shape[:-1], row_bytes), U8.storage, self.block_bytes, len(shape) > 1)}

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        part = self.layout(shape)[""]
        blocks = np.empty(part.shape, np.uint8).reshape(-1, self.block_bytes)
        for name, kind in self.record.items() if len(blocks) else ():
            raw = np.ascontiguousarray(bits[name]).reshape(len(blocks), -1)
            blocks[:, self._spans[name]] = kind.pack(raw) if isinstance(kind, Packing) else raw.view(np.uint8)
        return {"": blocks.reshape(part.shape)}

    def unpack(self, encoded: Encoded, name: str) -> Array:
        kind = self.record[name]
        raw = contiguous(encoded.parts[""]).reshape(-1, self.block_bytes)[:, self._spans[name]]
        bits = contiguous(kind.unpack(raw)) if isinstance(kind, Packing) else contiguous(raw).view(kind.storage)
        return bits.reshape(*encoded.shape[:-1], encoded.shape[-1] // self.group * bits.shape[-1])

    def field(self, encoded: Encoded, name: str) -> Field:
        field = super().field(encoded, name).encoded
        if field.format is F16:
            field.quantum = encoded.quantum
        return Field(field, len(encoded.shape) > 1)


class Q81(GgufFormat):
    """Each block also holds s, the sum of its values."""

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        totals = bits["q"].view(np.int8).reshape(*bits["d"].shape, self.group).sum(-1, dtype=np.int64)
        with np.errstate(all="ignore"):
            sums = F16.values_of(bits["d"]) * totals
            overflowed = np.where(abs(sums) >= 65520, sums * np.inf, sums)
        return super().pack({**bits, "s": F16.codes_of(overflowed)}, shape)

    def contradictions(self, encoded: Encoded) -> np.ndarray:
        """s may be the sum of the values before or after they were quantized, which differ by half a step each."""
        host = encoded.to_host()
        d, s = (self.field(host, name).encoded.decode() for name in "ds")
        values = host.decode().reshape(*d.shape, self.group)
        with np.errstate(invalid="ignore"):
            total, size = values.sum(-1), abs(values).sum(-1)
            allowed = self.group * (abs(d) / 2 + self.top * F16.smallest) + 2 * F16.epsilon * size
            wrong = (abs(total) + allowed <= F16.largest) & ~(abs(s - total) <= allowed)
        return np.repeat(wrong, self.group, -1)


class SuperBlock(GgufFormat):
    """The step of each sub-block is d times a small integer, sc."""

    most_sub_scale = 127

    def field_type(self, name: str) -> Scalar:
        return I8 if name in ("sc", "m") else super().field_type(name)

    def _by_block(self, steps: Array) -> Array:
        return steps.reshape(*steps.shape[:-1], steps.shape[-1] * self.step_group // self.group, self._sub_blocks)

    @property
    def _sub_blocks(self) -> int:
        return self.group // self.step_group

    def _scaled(self, scale: Array, integers: Array) -> Array:
        factors = self._by_block(look_up(_SIGNED_BYTES, integers))
        return times(F16.values_of(scale)[..., None], factors).reshape(integers.shape)

    def steps(self, bits: Bits) -> tuple[Array, Array]:
        return self._scaled(bits["d"], bits["sc"]), 0.0

    def _scales(self, d: np.ndarray, sc: np.ndarray) -> Bits:
        return {"d": d, "sc": sc.astype(np.int8).view(np.uint8)}

    def _random_sub_scales(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.integers(-128, 128, shape)

    def fit_scales(self, steps: np.ndarray) -> Bits:
        largest = self._by_block(steps).max(-1)
        d = F16.codes_of(np.where(largest == 0, 0, np.maximum(largest / self.most_sub_scale, F16.smallest)))
        ratios = self._by_block(steps) / F16.values_of(d)[..., None]
        sc = np.where(np.isfinite(ratios) & (ratios > 0), np.minimum(np.ceil(ratios), self.most_sub_scale), 1)
        return self._scales(d, sc.reshape(steps.shape))

    def random_scales(self, rng: np.random.Generator, shape: Shape, step: float) -> Bits:
        sc = self._random_sub_scales(rng, shape)
        d = step / (0.58 * self.most_sub_scale) * spread(rng, self._by_block(sc).shape[:-1])
        return self._scales(not_neutral(F16, d), sc)

    def exact_scales(self, rng: np.random.Generator, multiples: np.ndarray, unit: float) -> Bits:
        return self._scales(F16.codes_of(np.full(self._by_block(multiples).shape[:-1], unit)), multiples)

    def swept_scales(self, rng: np.random.Generator, codes: np.ndarray) -> Bits:
        return self._scales(codes[..., :: self._sub_blocks], self._random_sub_scales(rng, codes.shape))


class Q4K(SuperBlock):
    """d sc q - dmin m. Values are drawn and encoded around code 8, but decoded from the plain codes."""

    most_sub_scale = 63

    @property
    def multipliers(self) -> Table:
        return _BYTES

    def __init__(self, *args: Any, **traits: Any) -> None:
        super().__init__(*args, **traits)
        self.field_names = (*self.field_names, "m")

    def exact(self, rng: np.random.Generator, shape: Shape, levels: int, rms: float) -> Encoded:
        return super().exact(rng, shape, levels, rms * 0.85)  # the minimums supply the rest

    def pack(self, bits: Bits, shape: Shape) -> dict[str, Array]:
        both = np.concatenate([self._by_block(bits["sc"]), self._by_block(bits["m"])], -1)
        return super().pack({**bits, "sc": both}, shape)

    def unpack(self, encoded: Encoded, name: str) -> Array:
        if name not in ("sc", "m"):
            return super().unpack(encoded, name)
        both = super().unpack(encoded, "sc").reshape(-1, 2, self._sub_blocks)
        return contiguous(both[:, int(name == "m")]).reshape(self.steps_shape(encoded.shape))

    def steps(self, bits: Bits) -> tuple[Array, Array]:
        return self._scaled(bits["d"], bits["sc"]), self._scaled(bits["dmin"], bits["m"])

    def _scales(self, d: np.ndarray, sc: np.ndarray) -> Bits:
        """With dmin = 8 d and m = sc, code 8 is exactly zero."""
        return {"d": d, "dmin": F16.codes_of(8 * F16.values_of(d)), "sc": sc.astype(np.uint8), "m": sc.astype(np.uint8)}

    def _random_sub_scales(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.integers(0, 64, shape).astype(np.uint8)

    def random_scales(self, rng: np.random.Generator, shape: Shape, step: float) -> Bits:
        bits = super().random_scales(rng, shape, step * 0.65)  # independent minimums supply the rest of the rms
        dmin = F16.values_of(bits["d"]) * (6.5 + 2 * rng.random(bits["d"].shape))
        return bits | {"dmin": not_neutral(F16, dmin), "m": self._random_sub_scales(rng, shape)}

    def exact_scales(self, rng: np.random.Generator, multiples: np.ndarray, unit: float) -> Bits:
        bits = super().exact_scales(rng, multiples, unit)
        return bits | {"m": np.roll(self._by_block(bits["m"]), 1, -1).reshape(multiples.shape)}

    def swept_scales(self, rng: np.random.Generator, codes: np.ndarray) -> Bits:
        bits = super().swept_scales(rng, codes)
        return bits | {"dmin": bits["d"], "m": self._random_sub_scales(rng, codes.shape)}


_CENTRED_NIBBLES = Table(np.arange(16) - 8)

Q4_0 = GgufFormat("q4_0", 32, {"d": F16, "q": _nibbles(16, 16)}, _CENTRED_NIBBLES, zero_point=8, signed_steps=True)
Q8_0 = GgufFormat("q8_0", 32, {"d": F16, "q": _whole_bytes(32)}, _SIGNED_BYTES, I8)
# Up to this largest value, s cannot overflow.
Q8_1 = Q81("q8_1", 32, {"d": F16, "s": F16, "q": _whole_bytes(32)}, _SIGNED_BYTES, I8, largest=127 * 16.0)
Q4_K = Q4K(
    "q4_k",
    256,
    {"d": F16, "dmin": F16, "sc": Packing(12, _pack_sub_scales, _unpack_sub_scales), "q": _nibbles(128, 32)},
    _CENTRED_NIBBLES,
    step_group=32,
    zero_point=8,
    roundings=1,
    headroom=15 * 63,
    largest=7 * 63 * F16.largest / 8,
)
Q6_K = SuperBlock(
    "q6_k",
    256,
    {"q": Packing(192, _pack_six_bits, _unpack_six_bits), "sc": _whole_bytes(16), "d": F16},
    Table(np.arange(64) - 32),
    step_group=16,
    headroom=32 * 128,
    largest=31 * 127 * F16.largest,
)
GGUF_MXFP4 = GgufFormat(
    "gguf_mxfp4", 32, {"d": GGUF_E8M0, "q": _nibbles(16, 16)}, E2M1.table, E2M1, flushable_step=2.0**-125, levels=96
)
