"""Declared arithmetic that is looser than fp32, or that keeps its subnormals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..formats.scalars import F32
from .bounds import TINY

FP32_SUM_BITS = 23


class Assumptions(NamedTuple):
    approximate_tanh: bool = False
    sum_bits: int = FP32_SUM_BITS
    keeps_subnormals: bool = False

    @property
    def underflow(self) -> float:
        """The most that a result loses by being subnormal."""
        return F32.smallest if self.keeps_subnormals else TINY

    @property
    def sum_underflow(self) -> float:
        """The same for a term of a sum, which may keep fewer bits."""
        return min(self.underflow * 2.0 ** (FP32_SUM_BITS - self.sum_bits), TINY)

    @property
    def sum_unit(self) -> float:
        """The unit roundoff of a sum."""
        return 2.0 ** -(self.sum_bits + 1)

    @property
    def sums_can_be_exact(self) -> bool:
        return self.sum_bits == FP32_SUM_BITS


_NONE = Assumptions()
_current = ContextVar("assumptions", default=_NONE)


def assumed() -> Assumptions:
    return _current.get()


def _parse(assume: Mapping[str, object]) -> Assumptions:
    for key in assume:
        if key not in ("tanh", "sum_bits"):
            raise ValueError(f"unknown assumption {key!r}; the assumptions are `tanh: approx` and `sum_bits: N`")
    if assume.get("tanh", "approx") != "approx":
        raise ValueError(f"`tanh` can only be assumed `approx`, not {assume['tanh']!r}")
    bits = assume.get("sum_bits", FP32_SUM_BITS)
    if not isinstance(bits, int) or not 7 <= bits <= FP32_SUM_BITS:
        raise ValueError(f"`sum_bits` is the fraction bits that a sum keeps, from 7 to {FP32_SUM_BITS}, not {bits!r}")
    return Assumptions("tanh" in assume, bits)


def check_assumptions(assume: Mapping[str, object]) -> None:
    """Raises ValueError for an assumption that is unknown or has a bad value."""
    _parse(assume)


@contextmanager
def assuming(assume: Mapping[str, object], *, keeps_subnormals: bool = False) -> Iterator[None]:
    """Operations on intervals inside this block widen as these assumptions say."""
    token = _current.set(_parse(assume)._replace(keeps_subnormals=keeps_subnormals))
    try:
        yield
    finally:
        _current.reset(token)
