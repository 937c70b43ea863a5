"""Gate 2: a row's bytes depend on nothing but its inputs."""

from dataclasses import replace

import numpy as np

from contract.cases.case import Case
from contract.cases.inputs import Inputs, random_generator
from contract.cases.patterns import LADDER_RUNGS
from contract.cases.shapes import Shapes
from contract.cases.sizes import is_valid
from contract.cases.styles import activations
from contract.compile.nvrtc import CompileFailed
from contract.devices.device import Conditions
from contract.errors import Refused
from contract.gates.comparing import require_same, require_same_alone, rows_of
from contract.gates.elementwise import is_elementwise, sweep_cases
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.judging import scalars_in_formula
from contract.gates.streams import same_on_any_stream, stream_cases
from contract.gates.surroundings import arranged_cases, live_rows_keep_their_bits, padded_cases, same_in_any_arrangement
from contract.numerics import Encoded
from contract.spec.model import Dims, Kernel, Params
from contract.spec.tensors import ROWS

MOST_ROWS = 1025
BUSY_ROWS = 67
"""More than a usual tile, and prime."""
ROWS_AT_EACH_SMALL_COUNT = 12


def telling(kernel: Kernel, case: Case) -> Case:
    """The inputs on which a change in the order of a sum is most likely to reach an output."""
    return case.but(pattern="cancelling") if activations(kernel) else case


def _busy(shapes: Shapes, case: Case) -> Case:
    return shapes.with_rows(case, max(BUSY_ROWS, 2 * (shapes.kernel.rows.tile or 0) + 3))


def repeat_cases(shapes: Shapes) -> list[Case]:
    crowded = [_busy(shapes, case) for case in shapes.main] + shapes.options_at_many_rows
    cases = [*(telling(shapes.kernel, case) for case in [*shapes.declared, *crowded]), *shapes.everywhere]
    return cases + stream_cases(shapes)


def repeat(harness: Harness) -> bool:
    harness.may_compare = True
    if harness.case.twist and not harness.case.is_sanitized:
        return same_on_any_stream(harness)
    inputs = harness.inputs()
    first = harness.run(inputs)
    if harness.case.is_sanitized:
        return True  # a race is sighted in the run itself
    is_main = harness.case.pattern == "cancelling" or harness.case.origin == "shape"
    reruns = (8 if is_main else 2) if harness.device.is_gpu else (3 if is_main else 1)
    for schedule in range(1, reruns + 1):
        again = harness.run(inputs, Conditions(schedule=schedule))
        how = "beside a competing load" if harness.device.is_gpu else "with its blocks and warps in another order"
        require_same(harness, inputs, again, first, f"in a second run, {how}", "in the first")
    return True


def rows_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    if not kernel.has_row_outputs:
        return padded_cases(shapes)
    most = max(MOST_ROWS, 2 * (kernel.rows.tile or 0) + kernel.rows.step)
    beyond = [shapes.with_rows(case, max(most, case.rows + kernel.rows.step)) for case in shapes.declared]
    cases = [telling(kernel, case) for case in beyond]
    cases += [beyond[shapes.declared.index(shapes.first)], telling(kernel, _busy(shapes, shapes.ragged))]
    cases += [telling(kernel, case) for case in [*shapes.options_at_many_rows, *shapes.served]]
    return [case for case in [*cases, *shapes.odd_routings] if row_counts(kernel, case)] + padded_cases(shapes)


def row_counts(kernel: Kernel, case: Case) -> list[int]:
    dim, tile = kernel.rows, kernel.rows.tile or 1
    if case.is_large:
        marks = [1, 16, 256, case.rows // 2]
        counts = {-(-mark // dim.step) * dim.step for mark in marks}
    else:
        marks = [*(1 << power for power in range(11)), tile, 2 * tile, 3 * tile, dim.min]
        counts = {(mark // dim.step + side) * dim.step for mark in marks for side in (-1, 0, 1)}
        counts |= {shape[ROWS] for shape in kernel.shapes}
    return sorted(n for n in counts if 0 < n < case.rows and is_valid(kernel, {**case.dims, ROWS: n}, case.params))


def rows(harness: Harness) -> bool:
    case = harness.case
    if case.twist:
        return live_rows_keep_their_bits(harness)
    counts = row_counts(harness.kernel, case)
    # A launcher that serves only small batches is compared up to the largest that it takes.
    while True:
        try:
            inputs = harness.inputs(case)
            whole = harness.run(inputs)
            break
        except Refused:
            if len(counts) < 2 or case.origin in ("shape", "served"):
                raise
            case = case.resized(rows=counts.pop())
    rng, compared = random_generator(case.seed, case.id), False
    for count in counts:
        windows = max(1, ROWS_AT_EACH_SMALL_COUNT // count)
        for first in sorted({*map(int, rng.integers(0, inputs.rows - count + 1, windows))}):
            try:
                require_same_alone(harness, inputs, whole, first, count)
            except Refused:
                break
            compared = True
    return compared


def permute_cases(shapes: Shapes) -> list[Case]:
    if not shapes.kernel.has_row_outputs:
        return arranged_cases(shapes)
    cases = [_busy(shapes, case) for case in shapes.main] + shapes.options_at_many_rows
    cases = [*(telling(shapes.kernel, case) for case in cases), cases[0], *shapes.declared]
    return [case for case in [*cases, *shapes.odd_routings] if case.rows > 1] + arranged_cases(shapes)


def permute(harness: Harness) -> bool:
    if harness.case.twist:
        return same_in_any_arrangement(harness)
    if harness.case.rows < 2:
        return False
    inputs, case = harness.inputs(), harness.case
    before = harness.run(inputs)
    rng, places = random_generator(case.seed, case.id), np.arange(inputs.rows)
    for order in (np.roll(places, 1), rng.random(inputs.rows).argsort(kind="stable")):
        moved = inputs.take(order)
        got = rows_of(moved, harness.run(moved), places)
        require_same(harness, moved, got, rows_of(inputs, before, order), "after the rows change places", "before")
    for pattern, neighbours in (("dense", "other"), ("huge", "huge"), ("nonfinite", "NaN and infinite")):
        routing = "skewed" if pattern == "dense" else "even"
        others = harness.inputs(case.but(pattern=pattern, routing=routing, seed=case.seed + 1))
        # Non-finite values are planted in every other row, and those must be among the ones that come in.
        is_kept = (places % 2 == 0) if pattern == "nonfinite" else rng.random(inputs.rows) < 0.5
        is_kept[0], is_kept[1] = True, False
        kept, mixed = places[is_kept], _mixed(inputs, others, is_kept)
        got, wanted = rows_of(mixed, harness.run(mixed), kept), rows_of(inputs, before, kept)
        here = f"beside {neighbours} rows (only the unchanged rows are counted)"
        require_same(harness, mixed.take(kept), got, wanted, here, "beside its first neighbours")
    return True


def _mixed(inputs: Inputs, others: Inputs, is_kept: np.ndarray) -> Inputs:
    def mix(name: str, mine: Encoded) -> Encoded:
        layout, parts = mine.format.layout(mine.shape), dict(mine.parts)
        for part, bits in mine.parts.items():
            if layout[part].follows_first_axis:
                theirs = others.tensors[name].parts[part].reshape(inputs.rows, -1)
                parts[part] = np.where(is_kept[:, None], bits.reshape(inputs.rows, -1), theirs).reshape(bits.shape)
        return replace(mine, parts=parts, quantum=None)

    return inputs.but(**{n: mix(n, t) for n, t in inputs.tensors.items() if inputs.kernel.inputs[n].has_rows})


def same_as_cases(shapes: Shapes) -> list[Case]:
    kernel, other = shapes.kernel, shapes.kernel.same_as
    if other is None:
        return []
    crowded = [_busy(shapes, case) for case in shapes.main]
    cases = [*shapes.everywhere, *(telling(kernel, case) for case in [*crowded, *shapes.everywhere])]
    cases += [shapes.with_rows(shapes.first, MOST_ROWS), *(case.but(routing="skewed") for case in crowded)]
    if activations(kernel):
        cases += [shapes.with_rows(case, 2 * LADDER_RUNGS).but(pattern="extreme") for case in shapes.main]
    cases += sweep_cases(shapes)
    # With nothing to compare, one case stays, to say that the check is vacuous.
    return [case for case in cases if _is_shared(kernel, other, case)] or [shapes.first]


def _is_shared(kernel: Kernel, other: Kernel, case: Case) -> bool:
    """A dim that the partner does not list is only ever given a size that one of the two declares."""
    dims, params = _as_partner(other, case)
    fixed = other.shapes[0].keys() - other.dims.keys() - {ROWS}
    declared = (*kernel.shapes, *kernel.served, *other.shapes, *other.served)
    is_declared = any(all(shape.get(name, dims[name]) == dims[name] for name in fixed) for shape in declared)
    return is_declared and is_valid(other, dims, params)


def _differ_by_design(kernel: Kernel, other: Kernel, case: Case) -> bool:
    """Whether the formula takes an option whose value here the partner does not offer."""
    options = [
        name for name in scalars_in_formula(kernel) if len(kernel.params.get(name, ())) > 1 and name in other.params
    ]
    return any(case.params[name] not in other.params[name] for name in options)


def _as_partner(other: Kernel, case: Case) -> tuple[Dims, Params]:
    """A param carries over only where the partner offers that value: one such as `form` tells the two apart."""
    shared = {name: value for name, value in case.params.items() if value in other.params.get(name, ())}
    return {**other.shapes[0], **case.dims}, {**other.defaults, **shared}


def same_as(harness: Harness) -> bool:
    other, inputs = harness.kernel.same_as, harness.inputs()
    assert other is not None
    if not _is_shared(harness.kernel, other, harness.case):
        return False
    if _differ_by_design(harness.kernel, other, harness.case):
        return False
    if harness.case.pattern == "every" and not is_elementwise(harness):
        return False
    got = harness.run(inputs)
    dims, params = _as_partner(other, harness.case)
    partner, values = Harness(harness.workshop, other, harness.case), {**dims, **params}
    try:
        theirs = partner.run(replace(inputs, kernel=other, values=values))
    except CompileFailed:
        raise Violation(f"{other.name}, which this kernel must equal, does not compile") from None
    wanted = theirs if got.keys() <= theirs.keys() else dict(zip(got, theirs.values(), strict=True))
    require_same(harness, inputs, got, wanted, "here", f"in {other.name}")
    return harness.launcher.identity(inputs.values) != partner.launcher.identity(values)
