"""The cases that carry the patterns of key_patterns.py, and those with enough rows for every length."""

import math

from contract.cases.case import Case, Origin, buffer_bytes
from contract.cases.key_patterns import FIRST_COLUMN, LAST_COLUMN, roles_of, rows_to_mark
from contract.cases.shapes import MANY_ROWS, MAX_HOST_EDGE_BYTES, Shapes

MOST_MARKED_ROWS = 32
LONE_ROWS = 8
MOST_DRAWN_ELEMENTS = 1 << 27
"""These patterns are drawn whole on the host, also for a large case."""


def equal_weight_cases(shapes: Shapes) -> list[Case]:
    """Every key is marked in some row, at each size of the sequence and with each option."""
    roles = roles_of(shapes.kernel)
    if roles is None:
        return []
    by_length = {(case.dims[roles.dim], repr(case.params)): case for case in reversed(_bases(shapes))}
    full = [_with_every_key(shapes, case) for case in reversed(by_length.values())]
    mixed = [case for case in shapes.everywhere if not case.is_large] + with_every_length(shapes)
    return _drawable(shapes, [case.but(pattern="marked") for case in [*mixed, *full]])


def scored_cases(shapes: Shapes) -> list[Case]:
    """Unequal weights, which show a wrong key or a wrong scale."""
    roles = roles_of(shapes.kernel)
    if roles is None:
        return with_every_length(shapes)
    bases = [_with_every_key(shapes, case) for case in [*shapes.main, *longest_cases(shapes), *shapes.served]]
    bases += shapes.options_at_many_rows
    marked = [case.but(pattern="marked", focus=name) for case in bases for name in roles.keys]
    return with_every_length(shapes) + _drawable(shapes, marked)


def peaked_cases(shapes: Shapes) -> list[Case]:
    roles = roles_of(shapes.kernel)
    if roles is None or len(roles.keys) + len(roles.queries) < 3:
        return []
    many = with_every_length(shapes)[:2] or [*shapes.main, *longest_cases(shapes)[:1]]
    cases = [case.but(pattern="dominant") for case in [*many, *shapes.options_at_many_rows]]
    cases += [
        case.but(pattern=way) for case in [shapes.ragged, *longest_cases(shapes)[:1]] for way in ("rising", "falling")
    ]
    return _drawable(shapes, [case.but(focus=name) for case in cases for name in roles.keys])


def lone_nonfinite_cases(shapes: Shapes) -> list[Case]:
    """With many NaNs in a sequence, nearly every query sees one, and a masked key that leaks cannot show."""
    roles = roles_of(shapes.kernel)
    if roles is None:
        return []
    many = shapes.with_rows(shapes.ragged, max(shapes.ragged.rows, MANY_ROWS + 4))
    full = shapes.with_rows(shapes.ragged, LONE_ROWS).but(has_full_rows=bool(shapes.kernel.ragged))
    cases = [many, *shapes.options_at_many_rows, full.but(variant=FIRST_COLUMN), full.but(variant=LAST_COLUMN)]
    return _drawable(shapes, [case.but(pattern="lone-nonfinite", focus=name) for case in cases for name in roles.keys])


def opposed_cases(shapes: Shapes) -> list[Case]:
    """For the checks that compare bytes: the order of a sum along the sequence reaches the outputs."""
    roles = roles_of(shapes.kernel)
    bases = [shapes.ragged, *longest_cases(shapes)[:1]]
    cases = [case.but(pattern="opposed", focus=name) for case in bases for name in (roles.keys[-2:] if roles else ())]
    return _drawable(shapes, [case for case in cases if not case.is_large])


def with_every_length(shapes: Shapes) -> list[Case]:
    bases = [shapes.ragged, *longest_cases(shapes)] if shapes.kernel.ragged else []
    return [shapes.with_rows(case, max(case.rows, MANY_ROWS + 4)) for case in bases if not case.is_large]


def longest_cases(shapes: Shapes) -> list[Case]:
    """The sequence at its greatest size that a host can take."""
    kernel, roles = shapes.kernel, roles_of(shapes.kernel)
    name = roles.dim if roles else kernel.chunks.along if kernel.chunks else next(iter(kernel.ragged), None)
    small = [case for case in [*shapes.declared, *shapes.edges] if not case.is_large]
    return [max(small, key=lambda case: case.dims[name])] if name else []


def _bases(shapes: Shapes) -> list[Case]:
    """A window or a split may be an option that only a long sequence reaches."""
    longest = [case.but(params=params) for case in longest_cases(shapes) for params in shapes.kernel.combinations]
    return [*shapes.everywhere, *(case for case in longest if shapes.batch.allows(case, case.rows))]


def _with_every_key(shapes: Shapes, case: Case) -> Case:
    kernel = shapes.kernel
    sized = shapes.with_rows(case, min(rows_to_mark(kernel, case), MOST_MARKED_ROWS))
    fits = buffer_bytes(kernel, sized.values) <= MAX_HOST_EDGE_BYTES and case.origin is not Origin.SERVED
    fits = fits and not shapes.has_too_many_scores(sized)
    return sized.but(has_full_rows=bool(kernel.ragged), origin=Origin.EDGE if fits else Origin.LARGE_EDGE)


def _drawable(shapes: Shapes, cases: list[Case]) -> list[Case]:
    inputs = shapes.kernel.inputs.values()
    return [
        case
        for case in cases
        if not case.is_large or max(math.prod(each.shape(case.values)) for each in inputs) <= MOST_DRAWN_ELEMENTS
    ]
