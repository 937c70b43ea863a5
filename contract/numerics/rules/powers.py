"""x ** y, as products, as powf, and as __powf, which is exp2(y * log2(x)) and which fast math makes of powf."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..fusion import count_true, fused
from .arithmetic import absolute, multiply, square
from .bounds import INF, NAN, TINY, Bounds, U, down, flushed, result, up
from .functions import ONE, exp, exp2, log, reciprocal, sqrt


def power(a: Bounds, exponent: Bounds) -> Bounds:
    if a.number == 2 and exponent.origin == "whole":
        return exp2(exponent)
    number = exponent.number
    if number is None or 2 * number != int(2 * number):
        return _by_logarithm(a, exponent)
    products = _by_products(a, number)
    # __powf gives NaN for a negative base, so a kernel that takes one to a whole power does not use it.
    is_signed = number.is_integer() and count_true(_is_negative(a.hi))
    if number == 0 or (is_signed and number in (1, 2)):
        return products
    products = products.loose()
    loss, growth = (4 * U, 0.0) if is_signed else ((6 + 3 * abs(number)) * U, 6 * U)
    lo, hi = _widened(products.lo, products.hi, loss, growth, 0.0 if is_signed else TINY)
    return result(lo, hi, products.wild)


@fused
def _is_negative(hi: Array) -> Array:
    return hi < 0


@fused
def _widened(lo: Array, hi: Array, loss: float, growth: float, least: float) -> tuple[Array, Array]:
    # The relative error of the logarithm is an absolute one in the exponent.
    sizes = (np.maximum(abs(end), 1e-100) for end in (lo, hi))  # past the cap anyway, and log(0) is slow
    lo_loss, hi_loss = (loss + growth * np.minimum(abs(np.log(size)), 200.0) for size in sizes)
    return flushed(down(lo, lo_loss), up(hi, hi_loss), least)


def _by_products(a: Bounds, number: float) -> Bounds:
    if number < 0:
        return reciprocal(_by_products(a, -number))
    if number == 0:
        return ONE.map(lambda one: a.xp.broadcast_to(a.xp.asarray(one), a.shape))
    if number in (0.5, 1):
        return a if number == 1 else sqrt(a)
    if number % 2 == 0:
        return square(_by_products(a, number / 2))
    rest = number % 1 or 1.0
    return multiply(_by_products(a, number - rest), _by_products(a, rest))


def _by_logarithm(a: Bounds, exponent: Bounds) -> Bounds:
    is_whole = np.bool_((exponent.quantum or 0) >= 1)
    a, y = a.loose(), exponent.loose()
    size = exp(multiply(y, log(absolute(a))))
    lo, hi, wild = _with_special_cases(size.lo, size.hi, size.flags, a.lo, a.hi, y.lo, y.hi, is_whole)
    # The only points are then ones. A rotary table starts with one, which keeps its largest angles exact.
    lo, hi = _exact_at_zero(lo, hi, a.lo, a.hi, y.lo, y.hi)
    return replace(result(lo, hi, wild), quantum=0.5)


@fused
def _exact_at_zero(lo: Array, hi: Array, a_lo: Array, a_hi: Array, y_lo: Array, y_hi: Array) -> tuple[Array, Array]:
    """However a finite logarithm errs, zero times it is zero."""
    is_one = (y_lo == 0) & (y_hi == 0) & (a_lo >= TINY) & (a_hi < INF)
    return np.where(is_one, 1.0, lo), np.where(is_one, 1.0, hi)


@fused
def _with_special_cases(
    lo: Array, hi: Array, wild: Array, a_lo: Array, a_hi: Array, y_lo: Array, y_hi: Array, is_whole: Array
) -> tuple[Array, Array, Array]:
    """From the power of |a|. Where powf has a value and __powf has NaN, both pass unless the exponents are integers."""
    is_known = (y_lo == y_hi) & (np.floor(y_lo) == y_lo)
    is_odd = is_known & (np.floor(y_lo / 2) != y_lo / 2)
    may_be_whole = np.floor(y_hi) >= y_lo
    may_flip = (a_lo < 0) & (is_odd | (may_be_whole & ~is_known))
    least, most = np.where(may_flip, -hi, lo), np.where(is_odd & (a_hi < 0), -lo, hi)
    has_none = (a_hi < 0) & (a_lo > -INF) & ~may_be_whole
    least, most = np.where(has_none, NAN, least), np.where(has_none, NAN, most)
    # To powf, 1 ** y and x ** 0 are 1 whatever the other operand is.
    is_one = ((y_lo <= 0) & (y_hi >= 0)) | ((a_lo <= 1) & (a_hi >= 1)) | ((a_lo <= -1) & (a_hi >= -1) & wild)
    is_one = is_one & (wild | np.isnan(lo))
    least, most = np.where(is_one, np.fmin(least, 1.0), least), np.where(is_one, np.fmax(most, 1.0), most)
    return least, most, wild | is_one | ((a_lo < 0) & ~(is_whole & is_known))
