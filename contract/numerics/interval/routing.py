"""The product of each row with the experts that it is routed to."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from ..arrays import Array, module_of, moved, require_room, take_rows, to_host
from ..rules.bounds import Bounds
from ..rules.products import Lines, Sums, bound_sums, multiply_out, prepare
from .core import Interval, derived, lazy_of
from .lazy import Lazy, piece_size

MOST_PADDING = 1.3


class _Plan:
    """The (row, slot) pairs, sorted by expert. Pairs with id -1 come first."""

    def __init__(self, x_shape: tuple[int, ...], w_shape: tuple[int, ...], ids: Any) -> None:
        if isinstance(ids, Interval) or (ids := to_host(ids)).dtype.kind not in "iu":
            raise ValueError("routed_dot: ids must be an integer array")
        if len(w_shape) != 3 or x_shape[-1:] != w_shape[-1:] or x_shape[:-1] not in (ids.shape, ids.shape[:-1] or None):
            raise ValueError(
                "routed_dot takes x [rows, k] or [rows, slots, k], w [experts, n, k] and ids [rows, slots] or [rows], "
                f"not {x_shape}, {w_shape} and {ids.shape}"
            )
        if ids.size and not -1 <= ids.min() <= ids.max() < w_shape[0]:
            raise ValueError(f"routed_dot: ids run from {ids.min()} to {ids.max()}, but w has {w_shape[0]} experts")
        self.ids = ids.ravel().astype(np.int64)
        self.shape = (*ids.shape, w_shape[1])
        self.sources = np.arange(ids.size) // (1 if x_shape[:-1] == ids.shape else max(ids.shape[-1], 1))
        self.order = np.argsort(self.ids, kind="stable")
        self.experts = np.unique(self.ids[self.ids >= 0])
        self.starts = [*np.searchsorted(self.ids[self.order], self.experts).tolist(), ids.size]


def _routed_plain(x: Array, w: Array, plan: _Plan) -> Array:
    xp = module_of(x, w)
    require_room(plan.shape, xp)
    x = moved(x, xp).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y = xp.zeros((plan.ids.size, w.shape[1]), np.result_type(x.dtype, w.dtype))
    for i, expert in enumerate(plan.experts.tolist()):
        pairs = plan.order[plan.starts[i] : plan.starts[i + 1]]
        with np.errstate(all="ignore"):
            y[moved(pairs, xp)] = take_rows(x, plan.sources[pairs]) @ moved(w[expert], xp).T
    return y.reshape(plan.shape)


class _Stacks:
    """Runs of experts with about as many pairs each, padded to one count so that one batched product serves a run.

    The rows of all the stacks lie end to end, after a first row that stays zero for id -1.
    """

    def __init__(self, plan: _Plan, batch: int) -> None:
        counts = np.diff(plan.starts)
        self.batches = [
            list(_even_runs(counts, first, min(first + batch, len(counts)))) for first in range(0, len(counts), batch)
        ]
        widths = np.zeros_like(counts)
        for run in itertools.chain(*self.batches):
            widths[run] = counts[run].max()
        self.starts = np.cumsum([1, *widths]).tolist()
        routed = plan.order[plan.starts[0] :]
        self.places = np.zeros(plan.ids.size, np.int64)
        self.places[routed] = np.arange(plan.starts[0], plan.ids.size) + np.repeat(
            np.subtract(self.starts, plan.starts)[:-1], counts
        )
        self.sources = np.zeros(self.starts[-1], np.int64)  # padding repeats the first row of x, and is never read
        self.sources[self.places[routed]] = plan.sources[routed]


def _even_runs(counts: np.ndarray, first: int, end: int) -> Iterator[slice]:
    if counts[first:end].max() <= MOST_PADDING * counts[first:end].mean() + 1:
        yield slice(first, end)
    else:
        yield from _even_runs(counts, first, (first + end) // 2)
        yield from _even_runs(counts, (first + end) // 2, end)


def _routed_bounds(x: Bounds, w: Lazy, plan: _Plan) -> Bounds:
    xp = w.xp if w.xp is not np else x.xp
    _, n, k = w.shape
    require_room(plan.shape, xp)
    left, rows = prepare(x.to(xp))
    stacks = _Stacks(plan, batch=max(1, piece_size(xp) // max(n * k, 1)))
    sources = moved(stacks.sources, xp)
    stacked: list[Array] = [xp.zeros((len(sources), n)), xp.zeros((len(sources), n)), 0.0]
    # One line for each expert in use, and a last one of zeros for id -1.
    totals, worsts = xp.zeros((len(plan.experts) + 1, n)), 0.0
    quanta, headroom = [], 1.0

    for runs in stacks.batches:
        batch = slice(runs[0].start, runs[-1].stop)
        right, columns = prepare(w.piece(0, plan.experts[batch]).to(xp), count_nonzeros=False)
        totals[batch] = columns.total
        if type(columns.worst) is not float:
            worsts = xp.zeros(totals.shape) if type(worsts) is float else worsts
            worsts[batch] = columns.worst  # type: ignore[index]
        quanta.append(columns.quantum or 0.0)
        headroom = max(headroom, columns.headroom)

        for run in runs:
            lines = slice(stacks.starts[run.start], stacks.starts[run.stop])
            shape = (run.stop - run.start, (lines.stop - lines.start) // (run.stop - run.start))
            require_room((*shape, k), xp)
            gathered = left.map(methodcaller("take", sources[lines].reshape(shape), axis=0))
            matrices = right.map(itemgetter(slice(run.start - batch.start, run.stop - batch.start)))
            # The weights go on the left, because a batched product copies its right operand.
            for slot, array in enumerate(multiply_out(matrices, gathered)):
                if type(array) is not float:
                    if type(stacked[slot]) is float:
                        stacked[slot] = xp.zeros((len(sources), n))
                    stacked[slot][lines].reshape(*shape, n)[...] = array.swapaxes(1, 2)
        del right, matrices, gathered

    sums = Sums(*(array if type(array) is float else take_rows(array, stacks.places) for array in stacked))
    del stacked
    routed = plan.ids >= 0
    expert_lines = np.where(routed, np.searchsorted(plan.experts, plan.ids), len(plan.experts))
    columns = Lines(totals if headroom * rows.headroom > 1 else 0.0, float(k), worsts, min(quanta, default=0), headroom)
    rows = rows.map(lambda line: moved(np.where(routed, to_host(line)[plan.sources], 0.0)[:, None], xp))
    bounds = bound_sums(sums, rows, columns.map(partial(take_rows, index=expert_lines)))
    return bounds.map(lambda array: array.reshape(plan.shape))


def routed_dot(x: Any, w: Any, ids: Any) -> Any:
    """y[row, slot] = w[ids[row, slot]] @ x[row], or @ x[row, slot]. An id of -1 gives zeros.

    x is [rows, k] or [rows, slots, k], w is [experts, n, k], and ids is [rows, slots] or [rows].
    """
    plan = _Plan(tuple(x.shape), tuple(w.shape), ids)
    if not (isinstance(x, Interval) or isinstance(w, Interval)):
        return _routed_plain(x, w, plan)
    flat = derived(lazy_of(x)).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return derived(_routed_bounds(flat.bounds, lazy_of(w), plan), x, w)
