"""einsum, the products that are cases of it, and the product of each row with the experts that it is routed to."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, module_of, moved, require_room, room_factor_of, take_rows, to_host
from ..rules import products
from ..rules.bounds import Bounds
from ..rules.products import Lines, Sums, bound_sums, multiply_out, prepare
from .core import FUNCTIONS, Interval, UnsupportedOperation, derived, implements, lazy_of
from .lazy import Lazy, piece_size
from .reductions import total

Labels = list[Hashable]
_BAND = 128  # pieces of a large matrix keep whole tiles of a block format together


class _EinsumOperand(NamedTuple):
    array: Interval
    labels: Labels

    def arranged(self, *groups: Labels) -> Interval:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.array.shape, strict=True))
        ordered = self.array.transpose([self.labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes.get(label, 1) for label in group) for group in groups])

    def spread(self, labels: Labels) -> Interval:
        """With one axis for each label, of size one where it lacks the label."""
        return self.arranged(*([label] if label in self.labels else [] for label in labels))

    def summed_except(self, needed: Labels) -> "_EinsumOperand":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        return (
            _EinsumOperand(total(self.array, axes), [label for label in self.labels if label in needed])
            if axes
            else self
        )


def _in_pieces(a: _EinsumOperand, b: _EinsumOperand, needed: Labels) -> _EinsumOperand | None:
    """The product, a few slices of a large operand at a time."""
    for large, other in ((a, b), (b, a)):
        lazy = large.array.lazy
        if not lazy.is_large or (label := large.labels[lazy.axis]) not in needed:
            continue
        size = lazy.shape[lazy.axis]
        step = max(1, piece_size(lazy.xp) * size // large.array.size)
        step -= step % _BAND if step > _BAND else 0

        def cut(operand: _EinsumOperand, index: slice, label: Hashable = label) -> _EinsumOperand:
            if label not in operand.labels:
                return operand
            piece = operand.array.lazy.piece(operand.labels.index(label), index)
            return _EinsumOperand(derived(piece, operand.array), operand.labels)

        spans = [slice(start, start + step) for start in range(0, size, step)]
        parts = [_pair(cut(other, span), cut(large, span), needed) for span in spans]
        joined = FUNCTIONS[np.concatenate]([part.array for part in parts], parts[0].labels.index(label))
        return _EinsumOperand(joined, parts[0].labels)
    return None


def _pair(a: _EinsumOperand, b: _EinsumOperand, needed: Labels) -> _EinsumOperand:
    a, b = a.summed_except(needed + b.labels), b.summed_except(needed + a.labels)
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    labels = batch + rows + columns
    if not summed:
        return _EinsumOperand(a.spread(labels) * b.spread(labels), labels)
    if (pieced := _in_pieces(a, b, needed)) is not None:
        return pieced
    lead = [batch] if batch else []
    product = products.matmul(a.arranged(*lead, rows, summed).bounds, b.arranged(*lead, columns, summed).bounds)
    sizes = dict(zip(a.labels + b.labels, a.array.shape + b.array.shape, strict=True))
    return _EinsumOperand(derived(product, a.array, b.array).reshape([sizes[label] for label in labels]), labels)


def _contract(arrays: Sequence[Any], inputs: Sequence[Labels], output: Labels, name: str) -> Interval:
    operands = [
        _EinsumOperand(derived(lazy_of(array), array), labels) for array, labels in zip(arrays, inputs, strict=True)
    ]
    sizes: dict[Hashable, int] = {}
    for array, labels in operands:
        if len(set(labels)) != len(labels):
            raise UnsupportedOperation(f"{name} with a repeated subscript in one operand", "Use np.diagonal")
        for label, size in zip(labels, array.shape, strict=True):
            known = sizes.setdefault(label, size)
            if size != known and (1 not in (size, known) or (name != "np.einsum" and label not in output)):
                raise ValueError(f"{name}: shapes {', '.join(str(x.array.shape) for x in operands)} do not match")
            sizes[label] = size if known == 1 else known
    # An axis that broadcasts is dropped, so that a weight is never copied for each row.
    for i, operand in enumerate(operands):
        kept = [label for label, size in zip(operand.labels, operand.array.shape, strict=True) if size == sizes[label]]
        if kept != operand.labels:
            operands[i] = _EinsumOperand(operand.array.reshape([sizes[label] for label in kept]), kept)
    current = operands[0]
    for i, operand in enumerate(operands[1:], 2):
        current = _pair(current, operand, output + [label for later in operands[i:] for label in later.labels])
    return current.summed_except(output).spread(output)


def _batch(count: int) -> Labels:
    return list(range(-count, 0))


@implements(np.einsum)
def _einsum(subscripts: str, *arrays: Any, optimize: Any = False) -> Interval:
    if not isinstance(subscripts, str):
        raise UnsupportedOperation("np.einsum with lists for subscripts", "Give them as a string")
    # NumPy checks the subscripts and the ranks.
    np.einsum(subscripts, *(np.zeros((1,) * np.ndim(array)) for array in arrays))

    def parse(term: str, broadcast: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *_batch(broadcast if dots else 0), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    broadcast = [np.ndim(array) - len(term.replace("...", "")) for array, term in zip(arrays, terms, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return _contract(arrays, list(map(parse, terms, broadcast)), parse(right, max(broadcast)), "np.einsum")


@implements(np.matmul)
def _matmul(a: Any, b: Any) -> Interval:
    a_rank, b_rank = np.ndim(a), np.ndim(b)
    if not (a_rank and b_rank):
        raise ValueError("matmul needs operands with at least one axis")
    rows, columns = ["m"][: a_rank - 1], ["n"][: b_rank - 1]
    inputs = [[*_batch(a_rank - 2), *rows, "k"], [*_batch(b_rank - 2), "k", *columns]]
    return _contract((a, b), inputs, [*_batch(max(a_rank, b_rank) - 2), *rows, *columns], "matmul")


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Interval:
    a_axes, b_axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left: Labels = [("a", axis) for axis in range(np.ndim(a))]
    right: Labels = [("b", axis) for axis in range(np.ndim(b))]
    for a_axis, b_axis in zip(a_axes, b_axes, strict=True):
        right[b_axis] = left[a_axis]
    output = [label for label in left + right if (label in left) != (label in right)]
    return _contract((a, b), [left, right], output, "np.tensordot")


@implements(np.dot, method="dot")
def _dot(a: Any, b: Any) -> Interval:
    return _tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))) if np.ndim(a) and np.ndim(b) else a * b


FUNCTIONS[np.inner] = lambda a, b: _tensordot(a, b, (-1, -1))
FUNCTIONS[np.outer] = lambda a, b: np.ravel(a)[:, None] * np.ravel(b)
FUNCTIONS[np.vecdot] = lambda a, b: _einsum("...k,...k->...", a, b)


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
    if (room := room_factor_of(xp)) > 1:
        with suppress(MemoryError):  # a piece of a view may need a larger piece of the weights behind it
            return _routed_in_pieces(x, w, plan, xp, room * piece_size(xp))
    return _routed_in_pieces(x, w, plan, xp, piece_size(xp))


def _routed_in_pieces(x: Bounds, w: Lazy, plan: _Plan, xp: Any, piece: int) -> Bounds:
    _, n, k = w.shape
    require_room(plan.shape, xp)
    left, rows = prepare(x.to(xp))
    stacks = _Stacks(plan, batch=max(1, piece // max(n * k, 1)))
    sources = moved(stacks.sources, xp)
    stacked: list[Array] = [xp.zeros((len(sources), n)), xp.zeros((len(sources), n)), 0.0]
    # One line for each expert in use, and a last one of zeros for id -1.
    totals, worsts = xp.zeros((len(plan.experts) + 1, n)), 0.0
    quanta, headroom, is_fp8 = [], 1.0, False

    for runs in stacks.batches:
        batch = slice(runs[0].start, runs[-1].stop)
        right, columns = prepare(w.piece(0, plan.experts[batch]).to(xp), count_nonzeros=False)
        totals[batch] = columns.total
        if type(columns.worst) is not float:
            worsts = xp.zeros(totals.shape) if type(worsts) is float else worsts
            worsts[batch] = columns.worst  # type: ignore[index]
        quanta.append(columns.quantum or 0.0)
        headroom, is_fp8 = max(headroom, columns.headroom), columns.is_fp8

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
    totals = totals if headroom * rows.headroom > 1 else 0.0
    columns = Lines(totals, float(k), worsts, min(quanta, default=0), headroom, is_fp8)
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
