"""Declared arithmetic that is looser than fp32."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

FP32_SUM_BITS = 23


class Assumptions(NamedTuple):
    approximate_tanh: bool = False
    sum_bits: int = FP32_SUM_BITS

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
def assuming(assume: Mapping[str, object]) -> Iterator[None]:
    """Operations on intervals inside this block widen as these assumptions say."""
    token = _current.set(_parse(assume))
    try:
        yield
    finally:
        _current.reset(token)
