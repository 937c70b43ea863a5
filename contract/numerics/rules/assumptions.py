"""Arithmetic that is looser than fp32, as declared or as the GPU has it, or that keeps its subnormals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ..formats.scalars import F32
from .bounds import TINY

FP32_SUM_BITS = 23
FP8_SUM_BITS = {"sm_89": 13}
"""The fraction bits that `mma` keeps when it adds products of FP8 operands, where that is fewer than fp32's."""
_APPROXIMATE = ("tanh", "sin", "cos")


@dataclass
class Usage:
    """What a formula did that a report should tell."""

    remarks: set[str] = field(default_factory=set)
    has_strict_sine: bool = False
    fewest_sum_bits: int = FP32_SUM_BITS
    """That the contract, or any stage of the reference, assumes."""


class Assumptions(NamedTuple):
    approximate_tanh: bool = False
    approximate_sin: bool = False
    sum_bits: int = FP32_SUM_BITS
    keeps_subnormals: bool = False
    arch: str = ""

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
    def narrow_fp8_terms(self) -> int:
        """How many FP8 products a tensor core aligns at once, if it may keep fewer bits of them than fp32 has."""
        if self.sums_can_be_exact and self.arch not in FP8_SUM_BITS:
            return 0
        return 16 if self.arch == "sm_89" else 32

    @property
    def sums_can_be_exact(self) -> bool:
        return self.sum_bits == FP32_SUM_BITS


_NONE = Assumptions()
_current = ContextVar("assumptions", default=_NONE)
_usage: ContextVar[Usage | None] = ContextVar("usage", default=None)


def assumed() -> Assumptions:
    return _current.get()


def usage() -> Usage:
    return _usage.get() or Usage()


def assumed_for_fp8() -> Assumptions:
    """For a matrix product of two FP8 operands."""
    current = assumed()
    bits = FP8_SUM_BITS.get(current.arch, FP32_SUM_BITS)
    if bits >= current.sum_bits:
        return current
    usage().remarks.add(f"sums of FP8 products are allowed to keep only {bits} bits, as mma does on {current.arch}")
    return current._replace(sum_bits=bits)


def _parse(assume: Mapping[str, object], base: Assumptions = _NONE) -> Assumptions:
    for key, value in assume.items():
        if key != "sum_bits" and key not in _APPROXIMATE:
            known = "`tanh: approx`, `sin: approx` and `sum_bits: N`"
            raise ValueError(f"unknown assumption {key!r}; the assumptions are {known}")
        if key in _APPROXIMATE and value != "approx":
            raise ValueError(f"`{key}` can only be assumed `approx`, not {value!r}")
    bits = assume.get("sum_bits", base.sum_bits)
    if not isinstance(bits, int) or not 7 <= bits <= FP32_SUM_BITS:
        raise ValueError(f"`sum_bits` is the fraction bits that a sum keeps, from 7 to {FP32_SUM_BITS}, not {bits!r}")
    return base._replace(
        approximate_tanh=base.approximate_tanh or "tanh" in assume,
        approximate_sin=base.approximate_sin or "sin" in assume or "cos" in assume,
        sum_bits=bits,
    )


def check_assumptions(assume: Mapping[str, object]) -> None:
    """Raises ValueError for an assumption that is unknown or has a bad value."""
    _parse(assume)


@contextmanager
def _in_force(assumptions: Assumptions, record: Usage) -> Iterator[None]:
    record.fewest_sum_bits = min(record.fewest_sum_bits, assumptions.sum_bits)
    tokens = _current.set(assumptions), _usage.set(record)
    try:
        yield
    finally:
        _current.reset(tokens[0])
        _usage.reset(tokens[1])


@contextmanager
def assuming(
    assume: Mapping[str, object], *, keeps_subnormals: bool = False, arch: str = "", record: Usage | None = None
) -> Iterator[None]:
    """Operations on intervals inside this block widen as these assumptions say."""
    base = Assumptions(keeps_subnormals=keeps_subnormals, arch=arch.rstrip("af"))
    with _in_force(_parse(assume, base), record or Usage()):
        yield


@contextmanager
def assume(**assumptions: object) -> Iterator[None]:
    """Loosens one stage of a reference, as a contract's `assume` does the whole: `with assume(sum_bits=13):`."""
    if not assumptions:
        raise ValueError("assume() needs an assumption, such as sum_bits=13")
    with _in_force(_parse(assumptions, assumed()), usage()):
        named = ", ".join(f"{key}={value}" for key, value in assumptions.items())
        usage().remarks.add(f"the reference assumes {named} in one of its stages")
        yield
