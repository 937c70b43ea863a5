"""Sums along the last axis, in any order, rounding or truncating."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, module_of, on_device
from ..fusion import contiguous, fused
from .assumptions import assumed
from .bounds import INF, LARGEST, NAN, Bounds, U, down, keep_exact, made, never_finite, up

# What the terms of a sum make of it, mildest first. The weights are so far apart that a total names the worst.
MAY_BE_NONFINITE, UNBOUNDED, NONFINITE, IS_NAN = 1.0, 2.0**64, 2.0**128, 2.0**192
_KEPT_ONES = 1 << 16


def add_up(array: Array) -> Array:
    """The float64 sum along the last axis."""
    if not on_device(array):
        with np.errstate(all="ignore"):
            return array @ np.ones(array.shape[-1])
    # cuBLAS needs no compiling. Two columns keep CuPy from treating a lone row as a reduction of its own.
    *lead, size = array.shape
    xp = module_of(array)
    ones = _kept_ones(xp)[:size] if size <= _KEPT_ONES else xp.asarray(np.ones((size, 2)))
    return contiguous((contiguous(array).reshape(math.prod(lead), size) @ ones)[:, 0]).reshape(lead)


@functools.cache
def _kept_ones(xp: Any) -> Array:
    """Kept, because a copy to the device waits for all the work before it."""
    return xp.asarray(np.ones((_KEPT_ONES, 2)))


def severity(lo: Array, hi: Array, wild: Array) -> Array:
    mild = np.where((lo == -INF) | (hi == INF), UNBOUNDED, np.where(wild, MAY_BE_NONFINITE, 0.0))
    return np.where(never_finite(lo, hi), np.where(np.isnan(lo) & ~wild, IS_NAN, NONFINITE), mild)


def with_specials(lo: Array, hi: Array, overflows: Array, worst: Array) -> tuple[Array, Array, Array]:
    """An infinite sum may be NaN or either infinity: correct kernels split and offset their terms."""
    lost = worst >= NONFINITE
    return np.where(lost, NAN, lo), np.where(lost, NAN, hi), (overflows | (worst > 0)) & (worst < IS_NAN)


def sum_debt(value: Array, bulk: Array, count: Array) -> Array:
    return U * ((4 + np.sqrt(count)) * bulk + count * abs(value))


@fused
def _severity(lo: Array, hi: Array, wild: Array) -> Array:
    return severity(lo, hi, wild)


@fused
def is_nonzero(magnitude: Array) -> Array:
    return np.where(magnitude != 0, 1.0, 0.0)


@fused
def _sizes(lo: Array, hi: Array, bulk: Array) -> tuple[Array, Array, Array]:
    size_lo, size_hi = np.maximum(abs(lo), bulk), np.maximum(abs(hi), bulk)
    return size_lo, size_hi, np.where((size_lo != 0) | (size_hi != 0), 1.0, 0.0)


@fused
def _sum(
    lo: Array, hi: Array, size_lo: Array, size_hi: Array, count: Array, worst: Array, unit: float, underflow: float
) -> tuple[Array, Array, Array, Array]:
    # y - loss (S + |y|) rises with every term, so each end needs only the terms' own ends.
    loss, floor = (count + 4) * unit, count * underflow
    least = lo - loss * (size_lo + abs(lo)) - np.where(size_lo > 0, floor, 0.0)
    most = hi + loss * (size_hi + abs(hi)) + np.where(size_hi > 0, floor, 0.0)
    least = np.where(lo == size_lo, np.maximum(least, 0.0), least)
    most = np.where(hi == -size_hi, np.minimum(most, 0.0), most)
    overflows = np.maximum(size_lo, size_hi) * (1 + 2 * loss) > LARGEST
    return *with_specials(least, most, overflows, worst), count * (unit / U)


@fused
def _debt(value: Array, bulk: Array, count: Array, owed: Array) -> Array:
    return sum_debt(value, bulk, count) + owed


@fused
def _width(lo: Array, hi: Array) -> Array:
    return hi - lo


def _summed(a: Bounds, add: Callable[[Array], Array], count: Array | None = None) -> Bounds:
    x = a.loose()
    size_lo, size_hi, nonzero = _sizes(x.lo, x.hi, 0.0 if x.bulk is None else x.bulk)
    worst = 0.0 if x.tame else add(_severity(x.lo, x.hi, x.flags))
    lo, size_lo = add(x.lo), add(size_lo)
    hi, size_hi = (lo, size_lo) if x.is_point else (add(x.hi), add(size_hi))
    may_be_exact = count is None and assumed().sums_can_be_exact
    count = add(nonzero) if count is None else count
    *ends, terms = _sum(lo, hi, size_lo, size_hi, count, worst, assumed().sum_unit, assumed().sum_underflow)
    loose = made(*ends, terms=terms)
    if not (a.quantum and may_be_exact):
        return loose
    value, bulk = add(a.lo), add(a.magnitude)
    spread = 0.0 if a.is_point else add(_width(a.lo, a.hi))
    debt = _debt(value, bulk, count, 0.0 if a.debt is None else add(a.debt))
    return keep_exact(loose, value, spread, bulk, debt, a.quantum)


def total(a: Bounds) -> Bounds:
    return _summed(a, add_up)


def running_total(a: Bounds) -> Bounds:
    def running(array: Array) -> Array:
        with np.errstate(all="ignore"):
            return array.cumsum(-1)

    return _summed(a, running)


@fused
def _mean(lo: Array, hi: Array, divisor: float, floor: float) -> tuple[Array, Array]:
    # Each term may be divided first, and then flushed. A mean of squares stays at or above zero.
    least, most = down(lo / divisor, 6 * U) - floor, up(hi / divisor, 6 * U) + floor
    return np.where(lo >= 0, np.maximum(least, 0.0), least), np.where(hi <= 0, np.minimum(most, 0.0), most)


def mean(a: Bounds, lost_degrees: int = 0) -> Bounds:
    """Welford's update rounds at every element, zeros included, so a mean is never exact."""
    count = a.shape[-1]
    whole = _summed(a, add_up, np.float64(count))
    lo, hi = _mean(whole.lo, whole.hi, np.float64(count - lost_degrees), count * assumed().sum_underflow)
    return made(lo, hi, whole.wild, scaled_sum=True)
