"""einsum, and the products that are cases of it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..rules import products
from .core import FUNCTIONS, Interval, UnsupportedOperation, derived, implements, lazy_of
from .lazy import piece_size
from .reductions import total

Labels = list[Hashable]
_BAND = 128  # pieces of a large matrix keep whole tiles of a block format together


class _Operand(NamedTuple):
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

    def summed_except(self, needed: Labels) -> "_Operand":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        return _Operand(total(self.array, axes), [label for label in self.labels if label in needed]) if axes else self


def _in_pieces(a: _Operand, b: _Operand, needed: Labels) -> _Operand | None:
    """The product, a few slices of a large operand at a time."""
    for large, other in ((a, b), (b, a)):
        lazy = large.array.lazy
        if not lazy.is_large or (label := large.labels[lazy.axis]) not in needed:
            continue
        size = lazy.shape[lazy.axis]
        step = max(1, piece_size(lazy.xp) * size // large.array.size)
        step -= step % _BAND if step > _BAND else 0

        def cut(operand: _Operand, index: slice, label: Hashable = label) -> _Operand:
            if label not in operand.labels:
                return operand
            piece = operand.array.lazy.piece(operand.labels.index(label), index)
            return _Operand(derived(piece, operand.array), operand.labels)

        spans = [slice(start, start + step) for start in range(0, size, step)]
        parts = [_pair(cut(other, span), cut(large, span), needed) for span in spans]
        joined = FUNCTIONS[np.concatenate]([part.array for part in parts], parts[0].labels.index(label))
        return _Operand(joined, parts[0].labels)
    return None


def _pair(a: _Operand, b: _Operand, needed: Labels) -> _Operand:
    a, b = a.summed_except(needed + b.labels), b.summed_except(needed + a.labels)
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    batch = [label for label in a.labels if label in b.labels and label in needed]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    labels = batch + rows + columns
    if not summed:
        return _Operand(a.spread(labels) * b.spread(labels), labels)
    if (pieced := _in_pieces(a, b, needed)) is not None:
        return pieced
    lead = [batch] if batch else []
    product = products.matmul(a.arranged(*lead, rows, summed).bounds, b.arranged(*lead, columns, summed).bounds)
    sizes = dict(zip(a.labels + b.labels, a.array.shape + b.array.shape, strict=True))
    return _Operand(derived(product, a.array, b.array).reshape([sizes[label] for label in labels]), labels)


def _contract(arrays: Sequence[Any], inputs: Sequence[Labels], output: Labels, name: str) -> Interval:
    operands = [_Operand(derived(lazy_of(array), array), labels) for array, labels in zip(arrays, inputs, strict=True)]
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
            operands[i] = _Operand(operand.array.reshape([sizes[label] for label in kept]), kept)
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
