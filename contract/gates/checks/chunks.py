"""Gate 2, `chunks`: a sequence fed in pieces, down to one step at a time, gives the bytes that it gives whole."""

import contextlib

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.case import Case
from contract.cases.inputs import Inputs, random_generator
from contract.cases.key_cases import longest_cases, opposed_cases
from contract.cases.pieces import Piece, Plan, cut, inputs_of, pieces_of, plans, sizes_along
from contract.cases.shapes import Shapes
from contract.errors import Refused
from contract.gates.comparing import require_same
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares
from contract.spec.model import Chunks

ROWS_TRIED_ALONE = 3


def chunks_cases(shapes: Shapes) -> list[Case]:
    chunks = shapes.kernel.chunks
    if chunks is None:
        return []
    # A shorter sequence is already a piece of the first one, and `rows` tries the other row counts.
    covered = {
        name: shapes.first.dims[name] for name in (chunks.along, shapes.kernel.batch) if name in shapes.first.dims
    }
    edges = [
        case
        for case in shapes.edges
        if case.dims[chunks.along] > covered[chunks.along] or covered.items() <= case.dims.items()
    ]
    options = [case for case in shapes.options if case.dims == shapes.ragged.dims]
    cases = [*shapes.main, *shapes.cancelling([shapes.ragged]), *edges, *longest_cases(shapes), *options]
    return [*cases, *opposed_cases(shapes), *shapes.branches, *shapes.served]


def same_in_chunks(harness: Harness) -> bool:
    """Rows drop out of the batch as they end. If that may change the others' bytes, each row runs alone."""
    chunks, inputs = harness.kernel.chunks, harness.inputs()
    assert chunks is not None
    calls = [inputs]
    if chunks.along in harness.kernel.ragged and not harness.kernel.promises("rows"):
        longest = np.argsort(-sizes_along(inputs, chunks.along), kind="stable")[:ROWS_TRIED_ALONE]
        calls = [inputs.take(slice(row, row + 1)) for row in longest.tolist()]
    rng, compared = random_generator(harness.case.seed, harness.case.id), False
    for whole in calls:
        ways = plans(whole, chunks, rng)
        try:
            wanted = harness.run(whole) if ways else {}
        except Refused:
            continue
        for how, plan in ways.items():
            with contextlib.suppress(Refused):
                compared |= _follow(harness, chunks, whole, wanted, plan, how)
    return compared


def _follow(harness: Harness, chunks: Chunks, whole: Inputs, wanted: Tensors, plan: Plan, how: str) -> bool:
    sizes = sizes_along(whole, chunks.along)
    states: Tensors = {}
    earlier, compared = None, False
    for piece in pieces_of(plan):
        part = inputs_of(whole, chunks, piece)
        if part is None:
            if chunks.states:
                return compared
            continue
        if earlier and chunks.states:
            part = part.but(**_rows(earlier[1], states, np.searchsorted(earlier[0].rows, piece.rows)))
        got = harness.run(part)
        states, earlier = {before: got[after] for before, after in chunks.states}, (piece, part)
        uncut = whole.take(piece.rows) if len(piece.rows) < whole.rows else whole
        theirs = _rows(whole, wanted, piece.rows)
        steps = cut(uncut, theirs, chunks.along, piece.starts, piece.ends)
        here = f"when the sequences are fed {how} ({_describe(chunks, piece)})"
        require_same(harness, part, {name: got[name] for name in steps}, steps, here, "when they are fed whole")
        ended = np.flatnonzero(piece.ends == sizes[piece.rows])
        if chunks.states and len(ended):
            last = {after: got[after] for _, after in chunks.states}
            finished = part.take(ended) if len(ended) < part.rows else part
            there = "after the whole sequence"
            require_same(
                harness, finished, _rows(part, last, ended), _rows(uncut, theirs, ended), f"{here}, at the end", there
            )
        compared |= bool(steps and len(piece.rows) and (piece.ends - piece.starts < sizes[piece.rows]).any())
        compared |= bool(chunks.states and piece.starts[ended].any())
    return compared


def _rows(inputs: Inputs, tensors: Tensors, rows: np.ndarray) -> Tensors:
    return tensors if len(rows) == inputs.rows else inputs.rows_of(tensors, rows)


def _describe(chunks: Chunks, piece: Piece) -> str:
    spans = [
        f"{start} to {end - 1} of row {row}"
        for row, start, end in zip(piece.rows, piece.starts, piece.ends, strict=True)
    ]
    return f"this call has {chunks.along} {', '.join(spans[:4])}{', ...' * (len(spans) > 4)}"


CHUNKS = Check(
    "chunks",
    2,
    chunks_cases,
    same_in_chunks,
    cost=11,
    compares=Compares.ONLY,
    vacuous_because="`dims` and `require` let no sequence be cut",
)
