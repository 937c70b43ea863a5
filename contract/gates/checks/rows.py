"""Gate 2, `rows`: a row has the same bytes in a call of any size, and before any number of dead rows."""

from dataclasses import replace

import numpy as np

from contract.cases.batch import Batch, Tensors
from contract.cases.case import Case, Origin, Padding
from contract.cases.inputs import Inputs, random_generator
from contract.cases.key_cases import opposed_cases, with_every_length
from contract.cases.shapes import MOST_ROWS, Shapes
from contract.errors import Refused
from contract.gates.autotuning import TUNED_BY_BATCH, most_offered, taking
from contract.gates.comparing import comparisons_alone, require_same, require_same_alone
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.jobs import Check, CheckPart, Compares
from contract.launchers.tuning import USUAL_CHOICE, ConfigChoice, Pick
from contract.spec.model import Kernel

ROWS_AT_EACH_SMALL_COUNT = 12


def rows_cases(shapes: Shapes) -> list[Case]:
    dim = shapes.batch.dim
    if not shapes.kernel.has_row_outputs:
        return []
    most = max(MOST_ROWS, 2 * (dim.tile or 0) + dim.step)
    beyond = [shapes.with_rows(case, max(most, case.rows + dim.step)) for case in shapes.declared]
    cases = shapes.cancelling(beyond)
    cases += [beyond[shapes.declared.index(shapes.first)], *shapes.cancelling([shapes.busy(shapes.ragged)])]
    cases += shapes.cancelling([*shapes.options_at_many_rows, *shapes.served, *shapes.branches])
    cases += [*with_every_length(shapes), *opposed_cases(shapes)]
    return [case for case in [*cases, *shapes.odd_routings] if row_counts(shapes.kernel, case)]


def row_counts(kernel: Kernel, case: Case) -> list[int]:
    batch = Batch(kernel)
    dim, tile = batch.dim, batch.dim.tile or 1
    if case.is_large:
        marks = [1, 16, 256, case.rows // 2]
        counts = {-(-mark // dim.step) * dim.step for mark in marks}
    else:
        marks = [*(1 << power for power in range(11)), tile, 2 * tile, 3 * tile, dim.min]
        counts = {(mark // dim.step + side) * dim.step for mark in marks for side in (-1, 0, 1)}
        counts |= {batch.size(shape) for shape in kernel.shapes}
    return sorted(n for n in counts if 0 < n < case.rows and batch.allows(case, n))


def rows(harness: Harness) -> bool:
    case = harness.case
    counts = row_counts(harness.kernel, case)
    # A launcher that serves only small batches is compared up to the largest that it takes.
    while True:
        try:
            inputs = harness.inputs(case)
            whole = harness.run(inputs)
            break
        except Refused:
            if len(counts) < 2 or case.origin in (Origin.SHAPE, Origin.SERVED):
                raise
            case = case.resized(**{case.batch: counts.pop()})
    tuning, compared = harness.launcher.tuning, False
    keys = {pick.key for pick in tuning.picks}
    tuned_again: tuple[int, list[Pick]] | None = None
    windows, refused = _windows(case, inputs, counts), set()
    for window, compare in zip(windows, comparisons_alone(harness, inputs, whole, windows), strict=True):
        count, earlier = window.stop - window.start, len(tuning.picks)
        if count in refused:
            continue
        try:
            compare()
        except Refused:
            if not harness.kernel.ragged:  # where it is, only these rows may all be empty
                refused.add(count)
            continue
        compared = True
        if picks := [pick for pick in tuning.picks[earlier:] if pick.key not in keys]:
            tuned_again = count, picks
    if tuned_again and tuning.choice == USUAL_CHOICE:
        _require_same_when_tuned_again(harness, inputs, whole, *tuned_again)
    return compared


def _windows(case: Case, inputs: Inputs, counts: list[int]) -> list[slice]:
    rng, windows = random_generator(case.seed, case.id), []
    for count in counts:
        firsts = {*map(int, rng.integers(0, inputs.rows - count + 1, max(1, ROWS_AT_EACH_SMALL_COUNT // count)))}
        # How a long sequence is split often depends on the batch.
        firsts |= {min(int(each.argmax()), inputs.rows - count) for each in inputs.batch.lengths.values()}
        windows += [slice(first, first + count) for first in sorted(firsts)]
    return windows


def _require_same_when_tuned_again(
    harness: Harness, inputs: Inputs, whole: Tensors, count: int, picks: list[Pick]
) -> None:
    """At `count` rows these autotuners have another key, and so may pick any config."""
    kernels = frozenset(pick.kernel for pick in picks)
    harness.configs = replace(harness.configs, tuned_by_batch=kernels)
    for number in range(1, most_offered(picks)):
        try:
            with taking(harness, ConfigChoice(number, kernels)):
                require_same_alone(harness, inputs, whole, 0, count)
        except Violation as violation:
            violation.args = (f"{violation}\n{TUNED_BY_BATCH}",)
            raise


def padded_cases(shapes: Shapes) -> list[Case]:
    if not shapes.kernel.live:
        return []
    rows = max(35, 2 * (shapes.batch.dim.tile or 0) + 3)
    return [
        shapes.with_rows(case, rows).but(variation=Padding.DEAD_ROWS)
        for case in [*shapes.main, *shapes.options_at_many_rows]
    ]


def live_rows_keep_their_bits(harness: Harness) -> bool:
    """Outputs without rows are compared too: a dead row must not reach a maximum or a sum over the rows."""
    case, inputs = harness.case, harness.inputs()
    counts = {1, inputs.batch.dim.tile or 2, inputs.rows // 2, inputs.rows - 1}
    counts = {n for n in counts if 0 < n < inputs.rows and inputs.batch.allows(case, n)}
    floats = {name: each for name, each in inputs.tensors.items() if not each.format.is_integer}
    for count in sorted(counts):
        live = slice(0, count)
        alone = inputs.take(live)
        for byte in (0xFF, 0x7B):  # NaN, and a huge number for the maximum that would drop a NaN
            dead = inputs.batch.overwritten(floats, np.arange(inputs.rows) < count, byte)
            padded = harness.run(inputs.but(**dead), live=count)
            here = f"when {inputs.rows - count} dead rows of {byte:#x} bytes follow the {count} live ones"
            whole = {name: each for name, each in padded.items() if not harness.kernel.outputs[name].follows_batch}
            require_same(harness, alone, whole | inputs.rows_of(padded, live), harness.run(alone), here, "without them")
    return bool(counts)


PADDING = CheckPart(
    Padding, padded_cases, live_rows_keep_their_bits, "`live` promises that rows past the count change nothing"
)
ROWS = Check("rows", 2, rows_cases, rows, cost=13, compares=Compares.ONLY, parts=(PADDING,))
