"""The product of each row with the experts that it is routed to."""

import math
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from ..arrays import Array, module_of, moved, require_room, take_rows, to_host
from ..rules.bounds import Bounds
from ..rules.products import Lines, Sums, bound_sums, multiply_out, prepare
from .core import Interval, derived, lazy_of
from .lazy import Lazy, piece_size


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


def _routed_bounds(x: Bounds, w: Lazy, plan: _Plan) -> Bounds:
    xp = w.xp if w.xp is not np else x.xp
    (_, n, k), pairs = w.shape, plan.ids.size
    require_room(plan.shape, xp)
    left, rows = prepare(x.to(xp))
    sorted_sums: list[Array] = [xp.zeros((pairs, n)), xp.zeros((pairs, n)), 0.0]
    # One line for each expert in use, and a last one of zeros for id -1.
    totals, worsts = xp.zeros((len(plan.experts) + 1, n)), 0.0
    quanta, headroom = [], 1.0

    sources = moved(plan.sources[plan.order], xp)
    batch = max(1, piece_size(xp) // max(n * k, 1))
    for first in range(0, len(plan.experts), batch):
        experts = plan.experts[first : first + batch]
        right, columns = prepare(w.piece(0, experts).to(xp), count_nonzeros=False)
        totals[first : first + len(experts)] = columns.total
        if type(columns.worst) is not float:
            worsts = xp.zeros(totals.shape) if type(worsts) is float else worsts
            worsts[first : first + len(experts)] = columns.worst  # type: ignore[index]
        quanta.append(columns.quantum or 0.0)
        headroom = max(headroom, columns.headroom)

        starts = plan.starts[first : first + len(experts) + 1]
        require_room((starts[-1] - starts[0], k), xp)
        gathered = left.map(methodcaller("take", sources[starts[0] : starts[-1]], axis=0))
        for i in range(len(experts)):
            local = slice(starts[i] - starts[0], starts[i + 1] - starts[0])
            for slot, array in enumerate(multiply_out(gathered.map(itemgetter(local)), right.map(itemgetter(i)))):
                if type(array) is not float:
                    if type(sorted_sums[slot]) is float:
                        sorted_sums[slot] = xp.zeros((pairs, n))
                    sorted_sums[slot][starts[i] : starts[i + 1]] = array

    places = np.argsort(plan.order)
    sums = Sums(*(array if type(array) is float else take_rows(array, places) for array in sorted_sums))
    del sorted_sums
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
