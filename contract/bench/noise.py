"""Tells a difference between two arms from noise."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

EVENT_RESOLUTION = 0.5
"""Microseconds, as CUDA documents it."""
LEAST_SHARE = 0.01
"""Each arm has its own outputs and scratch, and no number of rounds averages out where they lie."""


@dataclass(frozen=True)
class Difference:
    saved: float
    noise: float
    speedup: float

    @property
    def verdict(self) -> str:
        if abs(self.saved) <= self.noise:
            return "noise"
        return "faster" if self.saved > 0 else "slower"


def spread(runs: Sequence[float]) -> float:
    """The interquartile range, which one interrupted run does not move."""
    first, _, third = statistics.quantiles(runs, n=4, method="inclusive")
    return third - first


def difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    old, new = statistics.median(before), statistics.median(after)
    noise = max(spread(before) + spread(after), LEAST_SHARE * max(old, new), EVENT_RESOLUTION)
    return Difference(old - new, noise, old / new)
