"""Gate 4, `over_cap` and `wide`: the kernel holds with more rows than a grid axis takes, and at 64-bit offsets."""

import contextlib
import math

import numpy as np

from contract.cases.batch import Batch, Tensors
from contract.cases.case import Case
from contract.cases.edges import is_valid
from contract.cases.inputs import Inputs
from contract.cases.scale import WIDE_OFFSET, indexed_elements, over_cap_cases, wide_cases, with_other_row_lengths
from contract.cases.shapes import shapes_of
from contract.devices.failures import LaunchRefused, NeedsRealRun
from contract.errors import Refused
from contract.gates.comparing import require_same, require_same_alone
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares
from contract.gates.judging import array_module, hold_to_reference
from contract.gates.not_run import NotRun, Why
from contract.spec.targets import GRID_CAP

SLICE_ROUTED_ROWS = 30_011
"""Under 2^15, so that a 16-bit index cannot be wrong in the same way on both sides."""
MAX_EMULATED_STEPS = 40_000_000_000
SAMPLE_ROWS = 256


def over_cap(harness: Harness) -> bool:
    kernel, case = harness.kernel, harness.case
    for params in kernel.combinations:
        if is_valid(kernel, case.dims, params):
            with contextlib.suppress(Refused, NeedsRealRun):
                harness.launcher.dry_run({**case.dims, **params})
    inputs = harness.inputs()
    if not harness.device.is_gpu and case.batch in case.dims:
        _require_affordable(harness, inputs)
    whole = harness.run(inputs)
    slots = max(kernel.slots(case.values), 1)
    grids = [size for launch in harness.launches for size in launch.grid]
    is_past_the_cap = max([case.rows * slots, *grids]) > GRID_CAP
    if not kernel.has_row_outputs:
        if kernel.reference:
            hold_to_reference(kernel, inputs, whole, array_module(whole))
        return is_past_the_cap
    size = _valid_count(harness, min(SLICE_ROUTED_ROWS // slots, case.rows // 2))
    for first in range(0, case.rows, size):
        count = _valid_count(harness, min(size, case.rows - first))
        _require_sound(harness, inputs, whole, min(first, case.rows - count), count)
    cuts = [
        cut
        for each in {slots, 1}
        for cap in (GRID_CAP, GRID_CAP + 1)
        for cut in range(cap // each, case.rows, cap // each)
    ]
    _each_alone(harness, inputs, whole, [row for cut in sorted(cuts)[:16] for row in (cut - 1, cut, cut + 1)])
    return is_past_the_cap


def wide(harness: Harness) -> bool:
    if not harness.kernel.tensors[harness.case.focus].has_rows:
        return _wide_weights(harness)
    harness.case = case = _launchable(harness)
    inputs = harness.inputs()
    whole = harness.run(inputs)
    count = _valid_count(harness, min(SAMPLE_ROWS, case.rows // 2))
    firsts = {0, case.rows - count}
    for tensor in harness.kernel.tensors.values():
        if tensor.has_rows:
            for size in (math.prod(tensor.shape(case.values)), indexed_elements(tensor, case.values)):
                lines = range(WIDE_OFFSET // 2, size, WIDE_OFFSET // 2)
                firsts |= {max(0, min(line * case.rows // size - count // 2, case.rows - count)) for line in lines}
    for first in sorted(firsts):
        _require_sound(harness, inputs, whole, first, count)
    return True


def _require_sound(harness: Harness, inputs: Inputs, whole: Tensors, first: int, count: int) -> None:
    """Where the contract admits that a row's bytes vary, these rows are held to the reference instead."""
    kernel, rows = harness.kernel, slice(first, first + count)
    if harness.may_compare and kernel.promises("rows"):
        require_same_alone(harness, inputs, whole, first, count)
    elif kernel.reference and all(tensor.has_rows for tensor in kernel.outputs.values()):
        try:
            hold_to_reference(kernel, inputs.take(rows), inputs.rows_of(whole, rows), array_module(whole))
        except Violation as error:
            raise Violation(f"counting from row {first:,}: {error}", picture=error.picture) from None
    else:
        raise NotRun(Why.NOTHING_TO_COMPARE)


def _launchable(harness: Harness) -> Case:
    try:
        harness.executor.require_launchable(harness.case.values, is_large=True)
    except (LaunchRefused, Refused):
        for case in with_other_row_lengths(shapes_of(harness.kernel, harness.case.seed), harness.case):
            with contextlib.suppress(LaunchRefused, Refused):
                harness.executor.require_launchable(case.values, is_large=True)
                return case
        raise
    return harness.case


def _wide_weights(harness: Harness) -> bool:
    """The last experts are given the weights of the first, and the same rows are sent to each in turn."""
    kernel, route = harness.kernel, harness.kernel.route
    assert route is not None
    try:
        inputs = harness.inputs()
    except LaunchRefused as error:
        raise NotRun(Why.WEIGHTS_REFUSED, error) from None
    harness.state.maker.large.clear()  # they are about to be changed where they lie
    experts, slots = kernel.experts(inputs.values), kernel.slots(inputs.values)
    low = np.arange(math.prod(route.shape(inputs.values))) % slots
    high = low + experts - slots if experts >= 2 * slots else experts - 1 - low
    for name, tensor in kernel.inputs.items():
        layout = tensor.format.layout(inputs.tensors[name].shape)
        for part, bits in inputs.tensors[name].parts.items() if kernel.is_per_expert(tensor) else ():
            for source, target in zip(low[:slots], high[:slots], strict=True):
                if source < target and layout[part].follows_first_axis:
                    bits[int(target)] = bits[int(source)]
    first = kernel.first_expert(inputs.values)
    near, far = (
        inputs.but(**{route.name: route.format.encode(first + ids.reshape(route.shape(inputs.values)))})
        for ids in (low, high)
    )
    wanted = harness.run(near)
    require_same(harness, far, harness.run(far), wanted, "from the last experts", "from the same weights in the first")
    return True


def _valid_count(harness: Harness, rows: int) -> int:
    case, batch = harness.case, Batch(harness.kernel)
    dims = batch.nearest(case.dims, case.params, max(rows, 1))
    if dims is None or dims != batch.sized(case.dims, batch.size(dims)) or batch.size(dims) >= case.rows:
        raise NotRun(Why.NO_SMALLER_BATCH)
    return batch.size(dims)


def _each_alone(harness: Harness, inputs: Inputs, whole: Tensors, rows: list[int]) -> None:
    count = _valid_count(harness, 1)
    for row in sorted({min(row, inputs.rows - count) for row in rows}):
        with contextlib.suppress(Refused):
            _require_sound(harness, inputs, whole, row, count)


def _require_affordable(harness: Harness, inputs: Inputs) -> None:
    """Counts the emulator's steps rather than seconds, so that a busy machine checks the same cases."""
    costs = []
    counts = [_valid_count(harness, min(rows, inputs.rows // 2)) for rows in (SAMPLE_ROWS, 2 * SAMPLE_ROWS)]
    for count in counts:
        before = harness.device.steps
        harness.run(inputs.take(slice(0, count)))
        costs.append(harness.device.steps - before)
    per_row = (costs[1] - costs[0]) / max(counts[1] - counts[0], 1)
    if 2 * per_row * inputs.rows > MAX_EMULATED_STEPS:
        raise NotRun(Why.TOO_MUCH_WORK)


OVER_CAP = Check(
    "over_cap",
    4,
    over_cap_cases,
    over_cap,
    cost=12,
    compares=Compares.PARTLY,
    vacuous_because="none of its shapes passes 65,535",
)
WIDE = Check("wide", 4, wide_cases, wide, cost=14, compares=Compares.ONLY)
