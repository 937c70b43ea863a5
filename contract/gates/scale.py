"""Gate 4: the kernel still holds with more rows than a grid axis takes, at 64-bit offsets, and on every target."""

import contextlib
import math

import numpy as np

from contract.cases.case import Case
from contract.cases.inputs import Inputs
from contract.cases.scale import WIDE_OFFSET, indexed_elements, with_other_row_lengths
from contract.cases.shapes import Shapes, shapes_of
from contract.cases.sizes import is_valid, moved_to
from contract.compile import nvrtc
from contract.compile.nvrtc import CompileFailed
from contract.devices.failures import CannotRehearse, LaunchRefused
from contract.devices.limits import GRID_CAP
from contract.errors import Refused
from contract.gates.comparing import require_same, require_same_alone, rows_of
from contract.gates.findings import NotRun, Violation
from contract.gates.harness import Harness
from contract.gates.judging import array_module, hold_to_reference
from contract.launchers.execution import Tensors
from contract.launchers.kinds import kind_of
from contract.spec.targets import base_architecture
from contract.spec.tensors import ROWS

SLICE_ROUTED_ROWS = 30_011
"""Under 2^15, so that a 16-bit index cannot be wrong in the same way on both sides."""
MAX_EMULATED_STEPS = 40_000_000_000
SAMPLE_ROWS = 256


def over_cap(harness: Harness) -> bool:
    kernel, case = harness.kernel, harness.case
    for params in kernel.combinations:
        if is_valid(kernel, case.dims, params):
            with contextlib.suppress(Refused, CannotRehearse):
                harness.launcher.rehearse({**case.dims, **params})
    inputs = harness.inputs()
    if not harness.device.is_gpu and ROWS in case.dims:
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
    if harness.may_compare and "rows" not in kernel.known and "rows" not in kernel.waive:
        require_same_alone(harness, inputs, whole, first, count)
    elif kernel.reference and all(tensor.has_rows for tensor in kernel.outputs.values()):
        try:
            hold_to_reference(kernel, inputs.take(rows), rows_of(inputs, whole, rows), array_module(whole))
        except Violation as error:
            raise Violation(f"counting from row {first:,}: {error}", picture=error.picture) from None
    else:
        raise NotRun("a row's bytes vary with the row count, and there is no reference to hold them to")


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
        raise NotRun(f"the launch cannot take weights that large: {error}") from None
    harness.workshop.maker.large.clear()  # they are about to be changed where they lie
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
    case = harness.case
    dims = moved_to(harness.kernel, case.dims, case.params, ROWS, max(rows, 1))
    if dims is None or dims != {**case.dims, ROWS: dims[ROWS]} or dims[ROWS] >= case.rows:
        raise NotRun("no smaller row count is valid at their dims")
    return dims[ROWS]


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
        raise NotRun("they are too much work for a CPU; list more dims in `dims`, or give `over_cap` shorter rows")


def limits_cases(shapes: Shapes) -> list[Case]:
    """A launch needs no memory to be measured, so the largest shapes are tried with every option too."""
    kernel = shapes.kernel
    at_a_max = [case for case in shapes.edges if any(case.dims[name] == dim.max for name, dim in kernel.dims.items())]
    largest = [case.but(params=params) for case in [*shapes.served, *at_a_max] for params in kernel.combinations]
    return (
        shapes.everywhere + [case for case in largest if is_valid(kernel, case.dims, case.params)]
        if kind_of(kernel).sees_launches
        else []
    )


def limits(harness: Harness) -> bool:
    launcher, values = harness.launcher, harness.case.values
    targets = harness.kernel.targets or (harness.device.arch,)
    known = [target for target in targets if base_architecture(target) in nvrtc.architectures()]
    launcher.compile()
    problems = []
    for target in known:
        try:
            launcher.rehearse(values, target)
        except LaunchRefused as error:
            problems.append(str(error))
        except CompileFailed as error:
            problems.append(f"it does not compile for {target}:\n{error}")
    if problems:
        raise Violation("\n".join(dict.fromkeys(problems)))
    if unknown := [target for target in targets if target not in known]:
        raise NotRun("NVRTC {}.{} cannot compile for ".format(*nvrtc.version()) + ", ".join(unknown))
    return True
