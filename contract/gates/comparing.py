"""Compares the bytes of two runs, and puts the pattern of wrong elements into words and into a small picture."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.inputs import Inputs
from contract.gates.findings import Violation
from contract.gates.harness import USUAL, Harness
from contract.numerics import Encoded
from contract.numerics.arrays import to_host
from contract.numerics.formats.base import hex_bits
from contract.spec.tensors import Tensor, buffer_name

PICTURE_LINES, PICTURE_COLUMNS = 8, 64
MOST_PADDED = 1 << 27
UNORDERED_HINT = "if it holds positions, or is filled through an atomic counter, list it under `unordered`"


def require_same(harness: Harness, inputs: Inputs, got: Tensors, wanted: Tensors, here: str, there: str) -> None:
    """`inputs` are those of `got`. `here` and `there` tell the two runs apart in the message."""
    if not harness.may_compare:
        return
    for name, output in got.items():
        for part, bits in output.parts.items() if name not in harness.kernel.unordered else ():
            if harness.device.same_bytes(bits, wanted[name].parts[part]):
                continue
            wrong = to_host(bits) != to_host(wanted[name].parts[part])
            index = first_index(wrong)
            raise Violation(
                f"{element_in(inputs, name, index, part)} is {shown(output, part, index)} {here}, "
                f"and {shown(wanted[name], part, index)} {there}\n"
                + describe_pattern(wrong, harness.kernel.outputs[name], inputs)
                + f"\n{UNORDERED_HINT}" * (output.format.name in ("i32", "i64")),
                picture=draw_picture(wrong),
                is_comparison=True,
            )


def shown(output: Encoded, part: str, index: tuple[int, ...]) -> str:
    bits = to_host(output.parts[part][index]).reshape(1)
    if output.format.is_block:
        return hex_bits(bits[0])
    return f"{replace(output, shape=(1,), parts={'': bits}).decode()[0]:.9g} ({hex_bits(bits[0])})"


def require_same_alone(harness: Harness, inputs: Inputs, whole: Tensors, first: int, count: int) -> None:
    """Runs `count` rows by themselves, and compares them with the same rows of the whole run."""
    next(comparisons_alone(harness, inputs, whole, [slice(first, first + count)]))()


def comparisons_alone(
    harness: Harness, inputs: Inputs, whole: Tensors, windows: Sequence[slice]
) -> Iterator[Callable[[], None]]:
    """For each window of rows, a function that stands for `require_same_alone`."""

    def compare(rows: slice, part: Inputs, run: Callable[[], Tensors]) -> None:
        first, count = rows.start, rows.stop - rows.start
        got = part.rows_of(run(), slice(0, count))
        here = "when the row runs alone" if count == 1 else f"in a call of {count:,} rows"
        there = f"in a call of {inputs.rows:,} rows" + (f", where row 0 here is row {first:,}" if first else "")
        require_same(harness, part, got, inputs.rows_of(whole, rows), here, there)

    parts = [inputs.take(rows) for rows in windows]
    for each in zip(windows, parts, harness.runs([(part, USUAL) for part in parts]), strict=True):
        yield partial(compare, *each)


def filled(bits: np.ndarray, byte: int) -> np.ndarray:
    return np.full(bits.itemsize, byte, np.uint8).view(bits.dtype)


def first_index(wrong: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))


def element_name(buffer: str, index: tuple[int, ...]) -> str:
    return f"{buffer}[{', '.join(map(str, index))}]"


def element_in(inputs: Inputs, name: str, index: tuple[int, ...], part: str = "") -> str:
    """Of an output of these inputs. In a ragged kernel, with the lengths of its row."""
    tensor, batch = inputs.kernel.outputs[name], inputs.batch
    place = batch.located(tensor, index)
    row = place[0] // (1 if tensor.ragged or not batch.lengths else tensor.entries_per_row(inputs.values))
    lengths = ", ".join(f"{dim}={each[row]}" for dim, each in batch.lengths.items())
    return element_name(buffer_name(name, part), place) + (f" (a row of {lengths})" if lengths else "")


def _padded(wrong: np.ndarray, tensor: Tensor, inputs: Inputs) -> np.ndarray:
    shape = tensor.shape(inputs.values)
    if not tensor.ragged or math.prod(shape) > MOST_PADDED:
        return wrong
    padded = np.zeros(shape, bool)
    padded[np.arange(shape[1]) < inputs.batch.lengths[tensor.ragged][:, None]] = wrong
    return padded


def describe_pattern(wrong: np.ndarray, tensor: Tensor, inputs: Inputs) -> str:
    count, size = np.count_nonzero(wrong), wrong.size
    if count == size:
        return f"all {count:,} elements are wrong"
    wrong = _padded(wrong, tensor, inputs)
    facts = []
    for axis in range(wrong.ndim if wrong.shape == tensor.shape(inputs.values) else 0):
        hit = np.asarray(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        if axis == 0 and tensor.has_rows:
            facts.append(_rows_fact(np.asarray(hit.reshape(inputs.rows, -1).any(axis=1))))
        elif axis == wrong.ndim - 1:
            facts.append(_axis_fact(hit, "column", "columns"))
        else:
            facts.append(_axis_fact(hit, f"index of {tensor.dims[axis].text}", f"indices of {tensor.dims[axis].text}"))
    facts.append(_experts_fact(wrong, tensor, inputs))
    return "; ".join([f"{count:,} of {size:,} elements are wrong", *filter(None, facts)])


def draw_picture(wrong: np.ndarray) -> str:
    """The output as a matrix, its last dim across. A cell is # if all of it is wrong, + if some is, and . if none."""
    matrix = wrong.reshape(-1, wrong.shape[-1])
    tall, wide = math.ceil(len(matrix) / PICTURE_LINES), math.ceil(matrix.shape[1] / PICTURE_COLUMNS)
    starts, digits = np.arange(0, matrix.shape[1], wide), len(str(len(matrix)))
    lines = [
        f"map of {len(matrix):,} x {matrix.shape[1]:,}, {tall:,} x {wide:,} to a cell (# wrong, + partly, . right)"
    ]
    for top in range(0, len(matrix), tall):
        band = matrix[top : top + tall]
        some, every = np.logical_or.reduceat(band.any(0), starts), np.logical_and.reduceat(band.all(0), starts)
        lines.append(f"{top:>{digits}} " + "".join(np.where(every, "#", np.where(some, "+", "."))))
    return "\n".join(lines)


def routed_ids(tensor: Tensor, inputs: Inputs) -> np.ndarray | None:
    """The expert of each routed row, flat, if the tensor's leading dims are those of the routing input."""
    route = inputs.kernel.route
    if route is None or tensor.has_rows != route.has_rows:
        return None
    shape, count = tensor.shape(inputs.values), math.prod(route.shape(inputs.values))
    texts = [dim.text for dim in route.dims]
    leading = [dim.text for dim in tensor.dims[: len(texts)]]
    is_flat = tensor.dims[0].names == route.names and shape[0] == count
    if leading != texts and not is_flat:
        return None
    return to_host(inputs.tensors[route.name].to_host().decode()).ravel()


def _rows_fact(hit: np.ndarray) -> str | None:
    if hit.all():
        return "every row" if len(hit) > 1 else None
    share = f"{np.count_nonzero(hit):,} of {len(hit):,} rows ({hit.mean():.1%})"
    return f"{share}, {fact}" if (fact := _axis_fact(hit, "row", "rows")) else share


def _axis_fact(hit: np.ndarray, one: str, many: str) -> str | None:
    at = np.flatnonzero(hit)
    if len(at) == len(hit):
        return None
    if len(at) == 1:
        return {0: f"only the first {one}", len(hit) - 1: f"only the last {one}"}.get(at[0], f"only {one} {at[0]:,}")
    gaps = np.unique(np.diff(at))
    if gaps[-1] == 1:
        return f"only the last {len(at):,} {many}" if hit[-1] else f"only {many} {at[0]:,} to {at[-1]:,}"
    if len(gaps) == 1 and len(at) > 3:
        return f"only {many} {at[0]:,}, {at[1]:,}, {at[2]:,} ... {at[-1]:,}"
    if len(at) <= 4:
        return f"only {many} {', '.join(map(str, at))}"
    return f"only among {many} {at[0]:,} to {at[-1]:,}" if at[-1] - at[0] < len(hit) * 0.6 else None


def _experts_fact(wrong: np.ndarray, tensor: Tensor, inputs: Inputs) -> str | None:
    ids = routed_ids(tensor, inputs)
    if ids is None or not len(ids) or wrong.size % len(ids):
        return None
    by_pair = wrong.reshape(len(ids), -1)
    hit = by_pair.any(axis=1)
    experts = np.unique(ids[hit])
    if len(experts) == len(np.unique(ids)) or len(experts) > 4:
        return None
    names = f"expert{'s' if len(experts) > 1 else ''} {', '.join(map(str, experts))}"
    return f"all of {names}" if by_pair[np.isin(ids, experts)].mean() > 0.99 else f"only in {names}"
