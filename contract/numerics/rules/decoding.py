"""The bounds of a stored tensor: its values, and what a kernel may make of the odd ones."""

import numpy as np

from ..arrays import Array, require_room
from ..formats import Encoded
from ..formats.blocks import BlockFormat
from ..formats.gguf_package import GgufPackageFormat
from ..formats.scalars import F32
from ..fusion import count_true, fused
from .assumptions import assumed
from .bounds import INF, LARGEST, TINY, Bounds, U, constant, flushed, made


@fused
def _is_subnormal(values: Array) -> Array:
    return (values != 0) & (abs(values) < TINY)


@fused
def _flushed(values: Array) -> tuple[Array, Array]:
    return flushed(values, values)


@fused
def _is_odd(step: Array, offset: Array, least: float, most: float) -> Array:
    return ~(abs(step) * most + abs(offset) <= LARGEST) | ((step != 0) & (abs(step) < least))


@fused
def _odd_blocks(
    values: Array, step: Array, offset: Array, flushable: float, error: float, is_kept: Array
) -> tuple[Array, Array, Array]:
    is_tiny = (values != 0) & ((abs(step) < flushable) | (abs(values) < TINY))
    flushed_to = np.where(is_kept, values, 0.0)
    lo = np.where(is_tiny, np.minimum(values - error, flushed_to), values)
    hi = np.where(is_tiny, np.maximum(values + error, flushed_to), values)
    # A kernel that scales after the sum sees neither a weight's overflow nor the NaN of a zero code times Inf.
    return lo, hi, (abs(step) > LARGEST) | (abs(offset) == INF) | (abs(values) > LARGEST)


@fused
def _bulk(codes: Array, step: Array, offset: Array, zero_point: float) -> Array:
    return abs(step) * (codes + zero_point) + abs(offset)


def _block_bounds(encoded: Encoded, format: BlockFormat) -> Bounds:
    factors = format.factors(encoded)
    lo = hi = format.values(factors, factors.codes.shape)
    wild = bulk = None
    least = max(format.flushable_step, TINY * format.headroom)
    odd = count_true(_is_odd(factors.step, factors.offset, least, 2 * format.top + 1))
    if odd:
        subnormal_error = format.roundings * F32.smallest * format.headroom
        is_kept = np.bool_(assumed().keeps_subnormals)
        lo, hi, wild = _odd_blocks(lo, factors.step, factors.offset, format.flushable_step, subnormal_error, is_kept)
    if format.zero_point:
        bulk = _bulk(*factors, -float(format.multipliers.values[0]))
    slack = 0.0 if encoded.quantum else format.roundings * 2 * U
    traits = {"bulk": bulk, "slack": slack, "quantum": encoded.quantum, "headroom": float(format.headroom)}
    return made(lo, hi, wild, **traits, **({} if odd else {"tame": True})).map(lambda a: a.reshape(encoded.shape))


def _gguf_package_bounds(encoded: Encoded, format: GgufPackageFormat) -> Bounds:
    host = encoded.to_host()
    values, bulk = host.decode(), format.bulk(host)
    slack = 0.0 if encoded.quantum else format.roundings * 2 * U
    traits = {"bulk": bulk, "slack": slack, "quantum": encoded.quantum, "headroom": format.headroom / format.unit}
    return made(values, values, bulk == INF, **traits).to(encoded.xp)


def bounds_of(encoded: Encoded) -> Bounds:
    format = encoded.format
    if isinstance(format, GgufPackageFormat):
        return _gguf_package_bounds(encoded, format)
    if isinstance(format, BlockFormat):
        require_room(encoded.shape, encoded.xp)
        return _block_bounds(encoded, format)
    values = encoded.decode()
    if format.is_integer:
        return constant(values)
    if format.smallest < assumed().underflow and count_true(_is_subnormal(values)):
        return made(*_flushed(values), quantum=encoded.quantum)
    return made(values, values, quantum=encoded.quantum)
