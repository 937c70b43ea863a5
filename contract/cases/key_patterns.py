"""Inputs that show every key of a long sequence. Random ones average a lost key away.

The checker does not know which input is which. It takes those along the longest sequence for keys and values, and
those with their last dim, but not that sequence, for queries. A pattern with a focus is tried on each in turn.

marked      A column of the values is zero but for a few keys, so each key decides much of one output. With no focus the
            queries are zero: all weights are equal, and their sum is exact. Rows and heads mark different keys.
dominant    A few keys, at the ends and on either side of each boundary, carry all the weight.
rising      Scores grow along the sequence, so the maximum keeps changing. `falling` is the reverse.
opposed     Equal keys have large values of opposite signs, so an output is mostly the rounding of its own sum.
lone-nonfinite  One element of a sequence is NaN or infinite, so the queries that do not see its key must stay finite.
"""

import ast
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from contract.cases.case import Case
from contract.cases.lengths import boundaries, starts_of
from contract.cases.patterns import free_inputs
from contract.numerics import Encoded, normal
from contract.spec.functions import reached_statements
from contract.spec.model import Dim, Kernel
from contract.spec.tensors import Tensor

KEY_PATTERNS = ("marked", "dominant", "rising", "falling", "opposed", "lone-nonfinite")
ANY_COLUMN, FIRST_COLUMN, LAST_COLUMN = range(3)
"""The variants of `lone-nonfinite`."""
KEYS_IN_A_COLUMN = 16
"""One of them then decides more of an output than rounding to bf16 hides."""
DOMINANT_SCORE, SCORE_STEPS = 24, 12
_PAIR_DISTANCE = 37


@dataclass(frozen=True)
class Roles:
    dim: str
    keys: tuple[str, ...]
    """And values."""
    queries: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def roles_of(kernel: Kernel) -> Roles | None:
    floats = [each for each in free_inputs(kernel) if not each.format.is_integer and not each.format.is_block]
    if (dim := _sequence_dim(kernel, floats)) is None:
        return None
    along = [each for each in floats if dim in [inner.text for inner in each.dims[:-1]]]
    others = [each for each in floats if each not in along and each.has_rows == any(key.has_rows for key in along)]
    # A scale for each key has another last dim, and must not be marked as well.
    widths = {each.dims[-1] for each in (*others, *kernel.outputs.values())}
    keys = [each for each in along if each.dims[-1] in widths and len(each.dims) == max(len(key.dims) for key in along)]
    queries = [each.name for each in others if any(each.dims[-1] == key.dims[-1] for key in keys)]
    return Roles(dim, tuple(each.name for each in keys), tuple(queries)) if keys else None


def _sequence_dim(kernel: Kernel, floats: list[Tensor]) -> str | None:
    if kernel.chunks and kernel.chunks.context:
        return kernel.chunks.context
    counts = Counter(dim.text for each in floats for dim in each.dims[:-1] if dim.text in kernel.shapes[0])
    names = list(kernel.ragged)
    if not names and _calls_attention(kernel):
        names = [name for name, count in counts.items() if count > 1 and name != kernel.batch]
    longest = {name: kernel.dims.get(name, Dim()).max or kernel.shapes[0][name] for name in names}
    return max(names, key=lambda name: (min(counts[name], 2), longest[name]), default=None)


@functools.lru_cache(maxsize=256)
def _calls_attention(kernel: Kernel) -> bool:
    """Its file may also hold the references of other kernels."""
    reference = kernel.reference
    reached = reached_statements([reference.file.read_bytes()], {reference.name}) if reference else []
    return any(re.search(r"\battention\(", ast.unparse(statement)) for statement in reached)


def score_count(kernel: Kernel, case: Case) -> int:
    """Attention's work, which the size of its tensors does not show. It is 0 for any other kernel."""
    roles = roles_of(kernel)
    if roles is None or len(roles.keys) + len(roles.queries) < 3 or not _calls_attention(kernel):
        return 0
    results = [each for name, each in kernel.outputs.items() if name not in kernel.inputs]
    return max((math.prod(each.shape(case.values)[:-1]) for each in results), default=0) * case.dims[roles.dim]


def rows_to_mark(kernel: Kernel, case: Case) -> int:
    """How many full rows it takes to mark every key."""
    roles = roles_of(kernel)
    assert roles is not None
    length, needs = case.dims[roles.dim], []
    for name in roles.keys:
        shape = kernel.inputs[name].shape(case.values | {kernel.batch: 1})
        needs.append(math.ceil(_turns(length, shape[-1]) * length * shape[-1] / max(math.prod(shape), 1)))
    return max(needs)


def _turns(length: int, width: int) -> int:
    return math.ceil(length / (width * KEYS_IN_A_COLUMN))


def takes_key_pattern(kernel: Kernel, tensor: Tensor) -> bool:
    roles = roles_of(kernel)
    return roles is not None and tensor.name in (*roles.keys, *roles.queries)


def draw_key_pattern(
    kernel: Kernel,
    tensor: Tensor,
    case: Case,
    lengths: np.ndarray | None,
    rng: np.random.Generator,
    shape: tuple[int, ...],
) -> Encoded:
    """`lengths` are those of a ragged tensor."""
    roles, values = roles_of(kernel), normal(rng, shape)
    assert roles is not None
    if tensor.name in roles.queries:
        factor = 1.5 if case.pattern == "opposed" or case.focus else 0
        is_signed = case.pattern in ("marked", "opposed")
        return tensor.format.encode(values * factor + 0.0 if is_signed else np.abs(values))
    is_focus, edges = case.focus in ("", tensor.name), boundaries(kernel, case.values, roles.dim)
    for number, keys in enumerate(_sequences(tensor, roles.dim, values, lengths), case.variant):
        # With positive queries and the usual scale, this much on each element of a key adds 1 to its score.
        unit = 1 / (0.8 * math.sqrt(shape[-1]))
        if case.pattern == "opposed":
            _oppose(keys, is_focus, min(64, tensor.format.largest / 4))
        elif is_focus and case.pattern == "marked":
            _mark(rng, keys, number)
        elif is_focus and case.pattern == "dominant":
            for rank, place in enumerate(_places(len(keys), edges, number)):
                keys[place] = (DOMINANT_SCORE + rank) * unit
        elif is_focus and case.pattern == "lone-nonfinite":
            place, column = _lone_element(rng, keys.shape, edges, number - case.variant, case.variant)
            keys[place, column] = (np.nan, np.inf, np.nan, -np.inf, np.nan)[number % 5]
        elif is_focus:
            steps = np.arange(len(keys)) * SCORE_STEPS // len(keys) * (1 + number % 8) * unit
            keys += steps[:, None] if case.pattern == "rising" else -steps[:, None]
    return tensor.format.encode(values)


def _sequences(tensor: Tensor, dim: str, values: np.ndarray, lengths: np.ndarray | None) -> Iterator[np.ndarray]:
    """A view, of keys by columns, for each row and head."""
    if lengths is None:
        rows = [np.moveaxis(values, [each.text for each in tensor.dims].index(dim), 0)]
    else:
        rows = [values[start:end] for start, end in itertools.pairwise(starts_of(lengths))]
    for row in rows:
        for head in np.ndindex(row.shape[1:-1]) if row.size else ():
            yield row[(slice(None), *head)]


def _mark(rng: np.random.Generator, keys: np.ndarray, number: int) -> None:
    length, width = keys.shape
    lap, turns = np.arange(length) // width, _turns(length, width)
    places = np.union1d(np.flatnonzero(lap % turns == number % turns), [0, length - 1])
    keys[...] = 0
    keys[places, (places + lap[places]) % width] = 1 + rng.integers(0, 4, len(places)) / 4


def _places(length: int, edges: list[int], number: int) -> list[int]:
    """One to three. A window's edge is counted from the end."""
    marks = [times * edge for edge in edges for times in (1, 2, (length - 1) // edge)]
    marks += [length - edge for edge in edges] + [1 << power for power in range(5, length.bit_length())]
    places = [length - 1, 0, *(mark + side for mark in marks for side in (-1, 0))]
    places = list(dict.fromkeys(place for place in places if 0 <= place < length))
    return [places[(number * (1 + turn) + turn) % len(places)] for turn in range(1 + number % 3)]


def _lone_element(
    rng: np.random.Generator, shape: tuple[int, ...], edges: list[int], number: int, variant: int
) -> tuple[int, int]:
    """A causal mask parts the queries at the last keys, so most sequences count back from their end."""
    length, width = shape
    if variant != ANY_COLUMN:
        return (-1 - number) % length, 0 if variant == FIRST_COLUMN else width - 1
    place = _places(length, edges, number // 2)[0] if number % 2 else (-1 - number // 2) % length
    return place, int(rng.integers(0, width))


def _oppose(keys: np.ndarray, is_values: bool, size: float) -> None:
    """In the first half of the sequence, which most queries see whole."""
    half = len(keys) // 2
    distance = min(_PAIR_DISTANCE, half // 2)
    firsts = np.flatnonzero(np.arange(half - distance) // max(distance, 1) % 2 == 0) if distance else np.arange(0)
    paired = keys[firsts] * (size if is_values else 1)
    keys *= 2.0**-8 if is_values else 1
    keys[firsts], keys[firsts + distance] = paired, -paired if is_values else paired
