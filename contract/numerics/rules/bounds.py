"""The values that a correct fp32 kernel may hold for each element of an array.

An element may be any value from lo to hi, in the extended reals. NaN ends leave no such value. Where `wild` is set,
it may also be NaN or either infinity. So NaN ends alone mean NaN, and with `wild` they mean anything non-finite.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array, Shape, module_of, moved, on_device
from ..formats.scalars import E4M3, E5M2, F32, Float, nearest
from ..fusion import count_true, fused

U = 2.0**-24
TINY = 2.0**-126  # the least normal fp32 value
LARGEST = F32.largest
INF, NAN = math.inf, math.nan

# Below this quantum, a kernel's intermediate values may be subnormal, so nothing counts as exact.
LEAST_QUANTUM = 2.0**-100
_ZERO_QUANTUM = 2.0**100


@dataclass(frozen=True, eq=False)
class Bounds:
    lo: Array
    hi: Array  # the same object as lo for an array of points
    wild: Array | None = None
    tame: bool = True  # every end is known to be within fp32's range, and nothing is wild
    quantum: float | None = None  # a power of two that divides every element that is a point
    debt: Array | None = None  # what an exact result would have lost, had its inputs been scaled first
    bulk: Array | None = None  # the magnitudes that cancel to give the value, or the size at which it is aligned
    terms: Array | float = 0.0  # additions behind the value, any of which may also carry a later addend
    slack: float = 0.0  # relative rounding error of decoding, which a matmul's own margin covers
    headroom: float = 1.0  # how far block scales let a kernel's products be from the decoded ones
    origin: str = ""  # "exp" or "1+exp", to recognise a sigmoid; "whole" or "2^n" where the formula ensures that
    scaled_sum: bool = False  # a sum times factors, which a kernel may have applied to each term
    is_fp8: bool = False  # FP8 values, perhaps times scales that a kernel applies after its matrix product
    is_plain: bool = False  # from a plain array of floats, whose quantum is worked out only if a product needs it

    @property
    def shape(self) -> Shape:
        return self.lo.shape

    @property
    def xp(self) -> Any:
        return module_of(self.lo)

    @property
    def is_point(self) -> bool:
        return self.lo is self.hi

    @property
    def flags(self) -> Array:
        return np.False_ if self.wild is None else self.wild

    @property
    def owed(self) -> Array:
        return 0.0 if self.debt is None else self.debt

    @property
    def magnitude(self) -> Array:
        return _magnitude(self.lo, self.hi) if self.bulk is None else self.bulk

    @property
    def number(self) -> float | None:
        """The value, if this is one exactly known host scalar."""
        plain = self.is_point and self.tame and self.debt is None and not self.slack
        return float(self.lo) if plain and self.shape == () and not on_device(self.lo) else None

    @property
    def is_sum(self) -> bool:
        return self.scaled_sum or type(self.terms) is not float or self.terms > 0

    def map(self, move: Callable[[Array], Array]) -> "Bounds":
        """Rearranges the elements."""

        def moved_if_held(array: Any) -> Any:
            return array if array is None or type(array) is float else _as_array(move(array))

        lo = moved_if_held(self.lo)
        others = {name: moved_if_held(getattr(self, name)) for name in ("wild", "debt", "bulk", "terms")}
        return Bounds(**vars(self) | others | {"lo": lo, "hi": lo if self.is_point else moved_if_held(self.hi)})

    def to(self, xp: Any) -> "Bounds":
        return self if self.xp is xp else self.map(lambda array: moved(array, xp))

    def decoded(self) -> "Bounds":
        """With the rounding of decoding taken in."""
        if not self.slack:
            return self
        lo, hi = _widen(self.lo, self.hi, self.magnitude, self.slack)
        return replace(self, lo=_as_array(lo), hi=_as_array(hi), slack=0.0)

    def paid(self) -> "Bounds":
        """With any debt taken in, as an inexact operation needs it."""
        if self.debt is None:
            return self
        lo, hi = _widen(self.lo, self.hi, self.debt, 1.0)
        return replace(self, lo=_as_array(lo), hi=_as_array(hi), debt=None, bulk=None, quantum=None)

    def loose(self) -> "Bounds":
        return self.decoded().paid()


def _as_array(value: Any) -> Array:
    return value if on_device(value) else np.asarray(value)


def down(x: Array, relative: Array) -> Array:
    return np.minimum(x * (1 - relative), x * (1 + relative))


def up(x: Array, relative: Array) -> Array:
    return np.maximum(x * (1 - relative), x * (1 + relative))


def flushed(lo: Array, hi: Array, least: float = TINY) -> tuple[Array, Array]:
    """What is smaller than `least` may become zero."""
    return np.where((lo > 0) & (lo < least), 0.0, lo), np.where((hi < 0) & (hi > -least), 0.0, hi)


def never_finite(lo: Array, hi: Array) -> Array:
    return ~((lo < INF) & (hi > -INF))


@fused
def _magnitude(lo: Array, hi: Array) -> Array:
    return np.maximum(abs(lo), abs(hi))


@fused
def _widen(lo: Array, hi: Array, amount: Array, factor: float) -> tuple[Array, Array]:
    finite = np.where(amount < INF, amount * factor, 0.0)
    return lo - finite, hi + finite


@fused
def _out_of_range(lo: Array, hi: Array) -> Array:
    return ~((lo >= -LARGEST) & (hi <= LARGEST))


@fused
def _overflow(lo: Array, hi: Array) -> tuple[Array, Array]:
    # Only the outer end becomes infinite: a kernel that orders the work otherwise may not overflow at all.
    return np.where(lo < -LARGEST, -INF, lo), np.where(hi > LARGEST, INF, hi)


def in_range(lo: Array, hi: Array) -> bool:
    if on_device(lo):
        return not count_true(_out_of_range(lo, hi))
    return bool(
        np.minimum.reduce(lo, None, initial=0) >= -LARGEST and np.maximum.reduce(hi, None, initial=0) <= LARGEST
    )


def made(lo: Array, hi: Array, wild: Array | None = None, **traits: Any) -> Bounds:
    """Bounds with these ends. Arrays among the traits need only broadcast to their shape."""
    is_point = lo is hi
    lo, xp = _as_array(lo), module_of(lo)
    traits["wild"] = wild if wild is not None and count_true(wild) else None
    for name in ("wild", "debt", "bulk", "terms"):
        if traits.get(name) is not None and type(traits[name]) is not float:
            array = xp.asarray(traits[name])
            traits[name] = array if array.shape == lo.shape else xp.broadcast_to(array, lo.shape)
    if "tame" not in traits:
        traits["tame"] = traits["wild"] is None and in_range(lo, hi)
    return Bounds(lo, lo if is_point else _as_array(hi), **traits)


def result(lo: Array, hi: Array, wild: Array | None = None, **traits: Any) -> Bounds:
    """As made(), for the result of an fp32 operation, which may overflow."""
    bounds = made(lo, hi, wild, **traits)
    if bounds.tame:
        return bounds
    lo, hi = _overflow(lo, hi)
    return replace(bounds, lo=_as_array(lo), hi=_as_array(hi))


@fused
def _constant(values: Array) -> tuple[Array, Array]:
    relative = np.where(nearest(values, F32.epsilon, F32.smallest) == values, 0.0, U)
    subnormal = np.where((relative > 0) & (abs(values) < TINY), F32.smallest, 0.0)
    return flushed(down(values, relative) - subnormal, up(values, relative) + subnormal)


def constant(value: Any) -> Bounds:
    """A number or plain array from the formula, which the kernel holds in fp32."""
    array = _as_array(value)
    if array.dtype.kind == "c" or array.dtype.kind in "OSU":
        raise TypeError(f"a formula works on real numbers, not on {type(value).__name__} of {array.dtype}")
    quantum = 1.0 if array.dtype.kind in "iub" else None
    values = array.astype(np.float64, copy=not on_device(array))
    lo, hi = _constant(values)
    if count_true(lo < hi):
        return result(lo, hi)
    if values.shape == () and math.isfinite(number := float(values)):
        numerator, denominator = number.as_integer_ratio()
        quantum = (numerator & -numerator) / denominator or _ZERO_QUANTUM
    return made(values, values, quantum=quantum, is_plain=quantum is None)


def quantum_of(values: np.ndarray) -> float | None:
    """The greatest power of two that divides them all."""
    if not np.isfinite(values).all():
        return None
    fractions, exponents = np.frexp(values[values != 0])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min(initial=_ZERO_QUANTUM))


@fused
def _is_below(lo: Array, hi: Array, least_normal: float) -> Array:
    return (abs(lo) < least_normal) & (abs(hi) < least_normal) & ((lo != 0) | (hi != 0))


@fused
def _aligned_size(lo: Array, hi: Array, is_subnormal: Array, least_normal: float) -> Array:
    return np.where(is_subnormal, least_normal, np.maximum(abs(lo), abs(hi)))


def held_in(a: Bounds, kind: Float) -> Bounds:
    """Values of this type. A tensor core aligns a subnormal's product as if it were the least normal value's."""
    least_normal = kind.smallest / kind.epsilon
    if least_normal <= TINY:  # such subnormals are fp32's own, and the rules for underflow cover them
        return a
    is_subnormal = _is_below(a.lo, a.hi, least_normal)
    bulk = _as_array(_aligned_size(a.lo, a.hi, is_subnormal, least_normal)) if count_true(is_subnormal) else None
    return replace(a, bulk=bulk, is_fp8=kind in (E4M3, E5M2))


def common_quantum(operands: Sequence[Bounds]) -> float | None:
    quanta = [operand.quantum for operand in operands if operand.quantum]
    return min(quanta) if len(quanta) == len(operands) else None


def whole_origin(operands: Sequence[Bounds]) -> str:
    """The origin of a sum of, or a choice among, these. Data that merely happens to be whole does not count."""
    others = [operand.number for operand in operands if operand.origin != "whole"]
    are_whole = all(number is not None and number.is_integer() for number in others)
    return "whole" if are_whole and len(others) < len(operands) else ""


def combine(operands: Sequence[Bounds], gather: Callable[[list[Array]], Array]) -> Bounds:
    """Bounds whose every element is an element of one operand, as `gather` chooses."""
    xp = module_of(*(operand.lo for operand in operands))
    if len({operand.slack for operand in operands}) > 1:
        operands = [operand.decoded() for operand in operands]

    def gathered(read: Callable[[Bounds], Array]) -> Array:
        return gather([xp.broadcast_to(xp.asarray(read(operand)), operand.shape) for operand in operands])

    def gathered_if_held(name: str, read: Callable[[Bounds], Array]) -> Array | None:
        return gathered(read) if any(getattr(operand, name) is not None for operand in operands) else None

    lo = gathered(lambda operand: operand.lo)
    terms = [operand.terms for operand in operands]
    return made(
        lo,
        lo if all(operand.is_point for operand in operands) else gathered(lambda operand: operand.hi),
        gathered_if_held("wild", lambda operand: operand.flags),
        tame=all(operand.tame for operand in operands),
        quantum=common_quantum(operands),
        debt=gathered_if_held("debt", lambda operand: operand.owed),
        bulk=gathered_if_held("bulk", lambda operand: operand.magnitude),
        terms=max(terms) if all(type(count) is float for count in terms) else gathered(lambda operand: operand.terms),
        slack=operands[0].slack,
        scaled_sum=any(operand.scaled_sum for operand in operands),
        headroom=max(operand.headroom for operand in operands),
        is_fp8=any(operand.is_fp8 for operand in operands),
    )


@fused
def _is_exact(spread: Array, bulk: Array, limit: float, wild: Array) -> Array:
    return (spread == 0) & (bulk < limit) & ~wild


@fused
def _is_held(spread: Array, value: Array, wild: Array) -> Array:
    return (spread == 0) & (nearest(value, F32.epsilon, F32.smallest) == value) & (abs(value) < LARGEST) & ~wild


@fused
def _overlay(exact: Array, value: Array, debt: Array, lo: Array, hi: Array) -> tuple[Array, Array, Array]:
    return np.where(exact, value, lo), np.where(exact, value, hi), np.where(exact, debt, 0.0)


def keep_exact(
    loose: Bounds, value: Array, spread: Array, bulk: Array, debt: Array, quantum: float, is_product: bool = False
) -> Bounds:
    """Narrows `loose` to `value` where the operands have no spread and fp32 holds every partial result exactly."""
    if quantum < LEAST_QUANTUM:
        return loose
    if is_product:  # it has no partial results
        exact = _is_held(spread, value, loose.flags)
    else:
        exact = _is_exact(spread, bulk, min(quantum / U, LARGEST), loose.flags)
    found = count_true(exact)
    if not found:
        return loose
    traits = {"quantum": quantum, "bulk": bulk, "terms": loose.terms, "headroom": loose.headroom}
    traits |= {"origin": loose.origin, "scaled_sum": loose.scaled_sum, "is_fp8": loose.is_fp8}
    if found == math.prod(loose.shape):
        return made(value, value, debt=debt, tame=True, **traits)
    lo, hi, debt = _overlay(exact, value, debt, loose.lo, loose.hi)
    return made(lo, hi, loose.wild, debt=debt, tame=loose.tame, **traits)
