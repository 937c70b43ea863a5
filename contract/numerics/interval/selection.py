"""Choices of the highest scores, where rounding may decide a near-tie either way."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ..arrays import Shape
from .core import Interval, UnsupportedOperation, bounds_of_operand, implements


@dataclass(frozen=True, eq=False)
class TopK:
    """What a reference returns for an output of ids. It stands for every choice that the scores allow."""

    lo: np.ndarray  # of the scores, along the last axis
    hi: np.ndarray
    k: int
    ordered: bool
    shape: Shape

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperation("Computing with the ids from top_k", "Take the chosen scores from np.sort")

    __getitem__ = __array__

    def faults(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """For each way in which a choice can be wrong, the rows where these ids are."""
        ids = ids.reshape(*self.lo.shape[:-1], self.k)
        inside = np.clip(ids, 0, self.lo.shape[-1] - 1)
        chosen_lo, chosen_hi = (np.take_along_axis(end, inside, -1) for end in (self.lo, self.hi))
        left_out = self.lo.copy()
        np.put_along_axis(left_out, inside, -np.inf, -1)
        faults = {
            "an id is out of range": (inside != ids).any(-1),
            "an id is repeated": (np.diff(np.sort(ids), axis=-1) == 0).any(-1),
            "a higher score is left out": chosen_hi.min(-1) < left_out.max(-1),
        }
        if self.ordered:
            faults["the ids are not in falling order of score"] = (
                np.minimum.accumulate(chosen_hi, -1) < chosen_lo
            ).any(-1)
        return faults

    def best(self, row: tuple[int, ...]) -> list[int]:
        with np.errstate(invalid="ignore"):
            return np.argsort(-(self.lo[row] + self.hi[row]), kind="stable")[: self.k].tolist()


def top_k(scores: Any, k: int, ordered: bool = False) -> TopK:
    """The ids of the k highest scores along the last axis; highest first if `ordered`. A NaN may rank anywhere."""
    if not 1 <= k <= scores.shape[-1]:
        raise ValueError(f"top_k cannot choose {k} of {scores.shape[-1]} scores")
    bounds = bounds_of_operand(scores).loose().to(np)
    anywhere = np.isnan(bounds.lo) | bounds.flags
    lo, hi = np.where(anywhere, -np.inf, bounds.lo), np.where(anywhere, np.inf, bounds.hi)
    return TopK(lo, hi, k, ordered, (*lo.shape[:-1], k))


@implements(np.argmax, method="argmax")
def _argmax(a: Interval, axis: int | None = None, *, keepdims: bool = False) -> TopK:
    if axis not in (-1, a.ndim - 1) and a.ndim > 1:
        raise UnsupportedOperation("np.argmax along any axis but the last")
    best = top_k(a, 1)
    return best if keepdims else replace(best, shape=a.shape[:-1])


@implements(np.argmin, method="argmin")
def _argmin(a: Interval, axis: int | None = None, *, keepdims: bool = False) -> TopK:
    return _argmax(-a, axis, keepdims=keepdims)
